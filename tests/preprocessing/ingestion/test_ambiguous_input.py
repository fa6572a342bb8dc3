"""Ambiguous input is either parsed correctly or raises `UserError`."""

import numpy as np
import pandas as pd
import pytest

from omicweave.core.errors import UserError
from reference.genotype_files import SUBJECT_IDS
from tests.preprocessing.ingestion.helpers import (
    assert_layer_equal,
    ingest_tables,
    make_clinical_table,
    make_expression_table,
)


@pytest.mark.parametrize(
    ("role", "code"), [("gene", -9), ("gene", -999), ("gene", 999), ("phenotype", -4)]
)
def test_undeclared_missing_code_raises(tmp_path, role, code):
    table = make_expression_table().abs()
    table.iloc[3, 1] = code

    def read_cohort(**keys):
        return ingest_tables(tmp_path, {"rna": (table, {"role": role} | keys)})[0]

    with pytest.raises(UserError, match=rf"^rna.csv, feature 'APP': {code} is a likely missing"):
        read_cohort()
    assert_layer_equal(read_cohort(missing=[]), table)
    assert_layer_equal(read_cohort(missing=[code]), table.replace(code, np.nan))


def test_in_range_codes_are_accepted(tmp_path):
    ratios = make_expression_table() * 3
    counts = (make_expression_table().abs() * 5).round().assign(ZZZ=5000)
    ratios.iloc[:2, 0], counts.iloc[0, 0] = [-9, -6.5], 99
    table = make_clinical_table().assign(
        change=np.arange(40) - 20, status=np.resize([-1, 0, 1], 40)
    )
    table.iloc[0, 1] = 99
    study = {"outcome": "change", "covariates": ["age", "status"]}
    cohort = ingest_tables(tmp_path, {"rna": ratios, "counts": counts}, table, study=study)[0]
    assert_layer_equal(cohort, ratios)
    assert_layer_equal(cohort, np.log2(counts + 1), "counts")
    assert list(cohort.outcome.values) == list(table["change"])
    np.testing.assert_array_equal(cohort.covariates, table[["age", "status"]])


def test_missing_codes_per_column(tmp_path):
    table = make_clinical_table().assign(
        school=np.resize([8, 12, 99], 40), units=np.resize([0, 7, 99], 40)
    )
    table.iloc[0, 1] = 99
    study = {"covariates": ["age", "school", "units"]}
    with pytest.raises(UserError, match="column 'school': 99 is a likely missing"):
        ingest_tables(tmp_path, subjects=table, study=study)
    keys = {"missing": {"School": 99, "units": []}}
    cohort = ingest_tables(tmp_path, subjects=(table, keys), study=study)[0]
    expected = table[study["covariates"]].replace({"school": {99: np.nan}})
    np.testing.assert_array_equal(cohort.covariates, expected)


def test_continuous_outcome_ignore_option(tmp_path):
    table = make_clinical_table().assign(mmse=["refused", -9, *range(38)])
    outcome = {"column": "mmse", "kind": "continuous", "ignore": ["refused", -9]}
    cohort = ingest_tables(tmp_path, subjects=table, study={"outcome": outcome})[0]
    np.testing.assert_array_equal(cohort.outcome.values, [np.nan, np.nan, *range(38)])


def test_log_inference_rejects_non_count_data(tmp_path):
    log_values = make_expression_table() + 9
    percentages = (make_expression_table().abs() * 40).clip(upper=100)
    log_values.iloc[0, 0] = 812.5
    cohort = ingest_tables(tmp_path, {"rna": log_values, "percent": percentages})[0]
    assert_layer_equal(cohort, log_values)
    assert_layer_equal(cohort, percentages, "percent")


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("name", ["Total", "Mean", "Grand Total"])
def test_totals_are_excluded(tmp_path, transpose, name):
    log_values = make_expression_table() + 30
    table = log_values.assign(**{name: log_values.sum(axis=1)})
    table.loc[name] = table.sum()
    subjects = make_clinical_table([*SUBJECT_IDS, name])
    cohort, _, ingestion_summary = ingest_tables(
        tmp_path, {"rna": table.T if transpose else table}, subjects
    )
    assert_layer_equal(cohort, log_values)
    assert f"'{name}' treated as annotations or totals" in ingestion_summary.warnings[0]
    selected = ingest_tables(
        tmp_path, {"rna": (table.T if transpose else table, {"columns": name, "log": False})}
    )
    assert_layer_equal(selected[0], table.loc[SUBJECT_IDS, [name]])


def test_feature_named_x_is_retained(tmp_path):
    table = make_expression_table().assign(X=np.arange(40))[["X", "APOE"]]
    assert_layer_equal(ingest_tables(tmp_path, {"rna": table})[0], table[["APOE", "X"]])


def test_id_mismatch_has_no_row_number_fallback(tmp_path):
    subjects = make_clinical_table([str(i) for i in range(1, 41)])
    with pytest.raises(UserError, match=r"0 of its IDs .*'S001'"):
        ingest_tables(tmp_path, {"rna": make_expression_table().reset_index()}, subjects)


@pytest.mark.parametrize("first_line", ["Details,Values", ",Values"])
def test_two_row_header_with_single_feature(tmp_path, first_line):
    rna, path = make_expression_table()[["APOE"]], tmp_path / "one.csv"
    path.write_text(f"{first_line}\n{rna.to_csv()}")
    with pytest.raises(UserError, match="expected 1 header row, got 2; set `skip`"):
        ingest_tables(tmp_path, {"rna": path})
    assert_layer_equal(ingest_tables(tmp_path, {"rna": (path, {"skip": 1})})[0], rna)


def test_numeric_like_labels_are_preserved(tmp_path):
    table = make_clinical_table().assign(
        cdr=np.resize([0, 0.5, 1], 40), band=np.resize(["<65", ">=65"], 40)
    )
    table.to_csv(path := tmp_path / "people.csv", sep=";", decimal=",")
    study = {"outcome": {"column": "cdr", "positive": [0.5, 1]}, "covariates": "band"}
    cohort = ingest_tables(tmp_path, subjects=path, study=study)[0]
    assert list(cohort.outcome.values) == list(table["cdr"] > 0)
    assert list(cohort.covariates["band"]) == list(table["band"])


def test_subject_concatenation_normalizes_headers(tmp_path):
    make_clinical_table()[:20].to_csv(tmp_path / "site1.csv")
    make_clinical_table()[20:].rename(columns=str.upper).to_csv(tmp_path / "site2.csv")
    pattern = tmp_path / "site*.csv"
    cohort = ingest_tables(tmp_path, subjects=pattern, study={"covariates": "age"})[0]
    assert list(cohort.covariates["age"]) == list(make_clinical_table()["age"])


def test_feature_concatenation_with_partial_symbols(tmp_path):
    pd.DataFrame({"symbol": ["APOE"]}, ["p1"]).join(make_expression_table(genes=["p1"]).T).to_csv(
        tmp_path / "r1.csv"
    )
    make_expression_table(genes=["APP"]).to_csv(tmp_path / "r2.csv")
    layer = ingest_tables(tmp_path, {"rna": tmp_path / "r*.csv"})[0].layers["rna"]
    assert layer.features["gene"].to_dict() == {"APP": "APP", "p1": "APOE"}


@pytest.mark.parametrize("cause", ["a negative value", "one more large value"])
def test_fold_dependent_scale_raises(tmp_path, cause):
    table = make_expression_table().abs().round()
    table.iloc[:11, 0] = 5000  # just over a quarter of the 40 subjects
    if cause == "a negative value":
        table.iloc[:, 0], table.iloc[0, 1] = 5000, -2
    with pytest.raises(UserError, match=r"Layer 'rna': .* in some folds.* set `log: true`"):
        ingest_tables(tmp_path, {"rna": table})
    assert_layer_equal(ingest_tables(tmp_path, {"rna": (table, {"log": False})})[0], table)
