"""Helpers that train on a simulated study and score modified copies of its files."""

from dataclasses import replace

import numpy as np

from omicweave.datasets import Layers, Table
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.parameters.models import WeaveParameters
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters
from omicweave.predict import predict_subjects, read_new_subjects
from omicweave.preprocessing.ingestion.cohort import build_cohort

LAYER_FILES = {
    "dna": ("genotypes.bed", "variant"),
    "rna": ("rna.tsv", "gene"),
    "protein": ("protein.csv", "protein"),
}


def make_layer_entries(directory, **overrides):
    """Return catalog members. An override is a replacement path, or None to omit the layer."""
    paths = {name: directory / file for name, (file, _) in LAYER_FILES.items()} | overrides
    return {
        n: {"filepath": str(path), "role": LAYER_FILES[n][1]} for n, path in paths.items() if path
    }


def load_inputs(directory, **overrides):
    subjects = Table(filepath=str(directory / "clinical.csv")).load()
    return subjects, Layers(members=make_layer_entries(directory, **overrides)).load()


def build_training_cohort(directory, components=0, **overrides):
    outcome = {"column": "diagnosis", "positive": ["case"]}
    study = StudyParameters(
        outcome=outcome, covariates=["age", "sex"], exposures=["bmi", "smoking"]
    )
    ingestion = IngestionParameters(principal_components=components)
    return build_cohort(*load_inputs(directory, **overrides), study, ingestion)[0]


def fit_fast_weave(cohort, **parameters):
    return Weave(None, WeaveParameters(**{"inner_folds": 2, "network": None} | parameters)).fit(
        cohort
    )


def score_directory(model, directory, parameters=None, **overrides):
    subjects, layers = load_inputs(directory, **overrides)
    cohort = read_new_subjects([model.schema_], layers, subjects)
    return predict_subjects(model, cohort, PredictionParameters(**parameters or {}))


def replace_layer(cohort, name, values=None, features=None):
    layer = cohort.layers[name]
    changed = layer.from_array(
        layer.read() if values is None else values,
        layer.role,
        layer.features if features is None else features,
    )
    return replace(cohort, layers=cohort.layers | {name: changed})


def assert_same_scores(actual, expected):
    np.testing.assert_allclose(
        actual.subjects["predicted"], expected.subjects["predicted"], atol=2e-6
    )
