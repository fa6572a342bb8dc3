"""Benchmark of prediction for new subjects, with swapped alleles at half of the SNPs."""

import logging
from functools import cache

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import Benchmark
from omicweave.models.trees.estimators import FOREST_TREE_COUNT
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.parameters.simulation import Simulation
from omicweave.predict import predict_subjects
from omicweave.simulate import simulate_study

SUBJECT_COUNT = 500
NETWORK_COUNT = 5


def convert_to_frame(cohort):
    tables = [
        pd.DataFrame(layer.read(), columns=name + ":" + layer.features.index)
        for name, layer in cohort.layers.items()
    ]
    covariates = pd.get_dummies(cohort.covariates, dtype=np.float32).reset_index(drop=True)
    return pd.concat([*tables, covariates.astype(np.float32)], axis=1)


@cache
def fit_models():
    """Fit Weave and a comparable scikit-learn ensemble of linear models, trees and five MLPs."""
    study = simulate_study(Simulation(subjects=400, variants=2000, new_subjects=SUBJECT_COUNT))
    cohort = study.discovery.to_cohort()
    estimators = [
        LogisticRegression(alpha=1 / 0.003),
        LogisticRegression(alpha=20, l1_ratio=1, solver="newton-cd"),
        RandomForestClassifier(FOREST_TREE_COUNT, min_samples_leaf=3, random_state=0),
        GradientBoostingClassifier(max_depth=2, max_features="sqrt", random_state=0),
        *(
            MLPClassifier((64, 16), early_stopping=True, random_state=k)
            for k in range(NETWORK_COUNT)
        ),
    ]
    ensemble = VotingClassifier(
        [(str(k), estimator) for k, estimator in enumerate(estimators)], voting="soft"
    )
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), ensemble)
    pipeline.fit(convert_to_frame(cohort), cohort.target.values)
    return study, Weave(study.prior()).fit(cohort), pipeline


def iter_benchmarks(scale):
    logging.getLogger("omicweave").setLevel(logging.ERROR)
    study, model, pipeline = fit_models()
    new_cohort = study.new.to_cohort().take(np.tile(np.arange(SUBJECT_COUNT), scale))
    frame = convert_to_frame(new_cohort)
    training_alleles, new_alleles = (
        cohort.layers["dna"].features["counted_allele"] for cohort in (study.discovery, new_cohort)
    )

    def run_omicweave():
        result = predict_subjects(model, new_cohort, PredictionParameters(main_features=0))
        return result.subjects["predicted"]

    def run_peer():
        table = frame.reindex(columns=pipeline.feature_names_in_)
        swap_mask = table.columns.isin(
            "dna:" + training_alleles.index[training_alleles != new_alleles]
        )
        values = table.to_numpy(copy=True)
        values[:, swap_mask] = 2 - values[:, swap_mask]
        return pipeline.predict_proba(pd.DataFrame(values, columns=table.columns))[:, 1]

    def check_agreement(predictions, peer_predictions):
        aucs = [
            roc_auc_score(new_cohort.target.values, scores)
            for scores in (predictions, peer_predictions)
        ]
        assert aucs[0] > aucs[1] - 0.02, aucs

    size = f"{len(new_cohort):,} subjects x {frame.shape[1]:,} features"
    yield Benchmark(
        "prediction",
        size,
        run_omicweave,
        "pandas and a scikit-learn ensemble",
        run_peer,
        check_agreement=check_agreement,
    )
