"""Fixtures for ingesting small cohorts from files through the catalog datasets."""

import numpy as np
import pandas as pd
from kedro.io import DataCatalog

from omicweave.datasets import Layers, Table
from omicweave.models.linear.estimators import Ridge
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters
from omicweave.preprocessing.ingestion.cohort import (
    add_fold_filters,
    add_splits,
    assemble_cohort,
    finalize_cohort,
)
from omicweave.settings import CONFIG_LOADER_ARGS, CONFIG_LOADER_CLASS
from reference.genotype_files import SUBJECT_IDS

GENES = ["APOE", "APP", "BIN1", "TP53"]
OUTCOME_PARAMETERS = {"column": "status", "positive": ["case"], "negative": ["control"]}


def build_cohort_and_splits(*args, folds=5, repeats=1, fold_column=None, seed=0):
    """Run the steps of the ingestion pipeline; `args` are those of `assemble_cohort`."""
    state = add_splits(assemble_cohort(*args, fold_column), folds, repeats, fold_column, seed)
    return finalize_cohort(add_fold_filters(state))


def make_clinical_table(ids=SUBJECT_IDS):
    rng = np.random.default_rng(0)
    columns = {
        "status": np.resize(["case", "control"], len(ids)),
        "age": rng.integers(60, 90, len(ids)),
        "sex": rng.choice(["F", "M"], len(ids)),
    }
    return pd.DataFrame(columns, pd.Index(ids, name="patient"))


def make_expression_table(ids=SUBJECT_IDS, genes=GENES):
    values = np.random.default_rng(1).normal(0, 2, (len(ids), len(genes))).round(3)
    return pd.DataFrame(values, pd.Index(ids, name="sample"), genes)


def make_mutation_table(**carriers):
    rows = [(gene, SUBJECT_IDS[i]) for gene, subjects in carriers.items() for i in subjects]
    return pd.DataFrame(rows, columns=["Hugo_Symbol", "Tumor_Sample_Barcode"])


def to_filepath(data, path):
    if isinstance(data, pd.DataFrame):
        data.to_csv(path)
        return str(path)
    return data if isinstance(data, list | dict) else str(data)


def ingest_tables(
    directory,
    layers=None,
    subjects=None,
    *,
    study=None,
    ingestion_parameters=None,
    gene_names=None,
    **fold_options,
):
    """Ingest tables, each a data frame, a path, or a (table, catalog keys) pair."""

    def make_entry(table, name):
        data, keys = table if isinstance(table, tuple) else (table, {})
        return {"filepath": to_filepath(data, directory / f"{name}.csv")} | keys

    layers = {"rna": make_expression_table()} if layers is None else layers
    members = {name: {"role": "gene"} | make_entry(table, name) for name, table in layers.items()}
    return build_cohort_and_splits(
        Table(
            **make_entry(make_clinical_table() if subjects is None else subjects, "clinical")
        ).load(),
        Layers(members=members).load(),
        StudyParameters(**{"outcome": OUTCOME_PARAMETERS} | (study or {})),
        IngestionParameters(**ingestion_parameters or {}),
        gene_names,
        **fold_options,
    )


def load_configuration(env):
    return CONFIG_LOADER_CLASS("conf", env, **CONFIG_LOADER_ARGS)


def ingest_environment(env, prefix=""):
    """Ingest the catalog entries with `prefix` of the Kedro environment `env`."""
    config = load_configuration(env)
    entries = (f"{prefix}subjects", f"{prefix}layers", "gene_names")
    inputs = {name: config["catalog"][name] for name in entries}
    subjects, layers, gene_names = map(DataCatalog.from_config(inputs).load, inputs)
    parameters = config["parameters"]
    study = parameters["replication"].study if prefix else parameters["study"]
    column = parameters["evaluation"].fold_column
    return build_cohort_and_splits(
        subjects, layers, study, parameters["ingestion"], gene_names, fold_column=column
    )


def layer_to_frame(cohort, name="rna"):
    layer = cohort.layers[name]
    return pd.DataFrame(layer.read(), cohort.subjects, layer.features.index)


def predict_with_ridge(cohort, split):
    return Ridge().fit(cohort.take(split.train)).predict_proba(cohort.take(split.test))


def assert_layer_equal(cohort, expected, name="rna"):
    actual = layer_to_frame(cohort, name)
    assert list(actual.index) == list(expected.index)
    assert list(actual.columns) == list(expected.columns)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def count_dropped(ingestion_summary, reason):
    return ingestion_summary.dropped["count"][
        ingestion_summary.dropped["reason"].str.contains(reason)
    ].sum()
