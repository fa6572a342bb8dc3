"""Matching of samples to subjects, and parsing of subject table columns."""

import numpy as np
import pandas as pd
import pytest

from omicweave.core.errors import UserError
from omicweave.preprocessing.ingestion import subject_table
from omicweave.preprocessing.ingestion.ingestion_summary import format_ingestion_summary
from reference.genotype_files import SUBJECT_IDS, make_snp_table, write_genotypes
from tests.preprocessing.ingestion.helpers import (
    assert_layer_equal,
    count_dropped,
    ingest_tables,
    layer_to_frame,
    make_clinical_table,
    make_expression_table,
)


def test_permutation_invariance(tmp_path):
    def ingest_permuted(shuffle):
        layers = {
            "rna": shuffle(make_expression_table(), 1),
            "protein": shuffle(make_expression_table()[:25].T, 2),
        }
        return ingest_tables(
            tmp_path, layers, shuffle(make_clinical_table(), 3), study={"covariates": ["age"]}
        )

    ordered, folds, _ = ingest_permuted(lambda frame, _: frame)
    shuffled, shuffled_folds, _ = ingest_permuted(
        lambda frame, seed: frame.sample(frac=1, random_state=seed).iloc[:, ::-1]
    )
    assert_layer_equal(shuffled, make_expression_table())
    assert layer_to_frame(shuffled, "protein").equals(layer_to_frame(ordered, "protein"))
    assert shuffled.covariates.equals(ordered.covariates)
    assert list(shuffled.outcome.values) == list(make_clinical_table()["status"] == "case")
    assert [list(split.test) for split in folds] == [list(split.test) for split in shuffled_folds]


@pytest.mark.parametrize("transpose", [False, True])
def test_id_mismatch_requires_id_pattern(tmp_path, transpose):
    rna = make_expression_table().rename("{}-01A".format)
    rna = rna.T if transpose else rna
    with pytest.raises(
        UserError, match=r"^rna.csv: 0 of its IDs .* 40 subjects .*S001-01A.*'S001'"
    ):
        ingest_tables(tmp_path, {"rna": rna, "protein": make_expression_table()})
    assert_layer_equal(
        ingest_tables(tmp_path, {"rna": (rna, {"id_pattern": r"^(S\d+)-"})})[0],
        make_expression_table(),
    )


@pytest.mark.parametrize(
    ("subject_format", "sample_format"),
    [
        ("S{:03d}", " s{:03d} "),
        ("{:05d}", "{}"),
        ("{}", "{}.0"),
        ("{}-A", "X{}.A"),
        ("{}", "{}"),
        ("S_{}", "S_{0}_S_{0}"),
    ],
)
@pytest.mark.parametrize("transpose", [False, True])
def test_fuzzy_id_matching(tmp_path, subject_format, sample_format, transpose):
    ids = [subject_format.format(i) for i in range(1, 41)]
    rna = make_expression_table([sample_format.format(i) for i in range(1, 41)])[::-1]
    assert_layer_equal(
        ingest_tables(tmp_path, {"rna": rna.T if transpose else rna}, make_clinical_table(ids))[0],
        make_expression_table(ids),
    )


def test_ambiguous_fuzzy_match_is_rejected(tmp_path):
    ids = ["07", "7", *SUBJECT_IDS[2:]]
    cohort = ingest_tables(
        tmp_path,
        {"rna": make_expression_table(["007", "7", *SUBJECT_IDS[2:]])},
        make_clinical_table(ids),
    )[0]
    assert list(cohort.subjects) == ids[1:]


def test_row_numbers_are_not_matched_as_ids(tmp_path):
    ids = [str(i) for i in range(1, 41)]
    rna = make_expression_table(ids)[::-1].reset_index().rename(lambda row: row + 1)
    assert_layer_equal(
        ingest_tables(tmp_path, {"rna": rna}, make_clinical_table(ids).reset_index())[0],
        make_expression_table(ids),
    )


def test_tcga_barcodes_select_primary_tumour(tmp_path):
    patients = [f"tcga-aa-{i:04d}" for i in range(40)]
    tumours = make_expression_table([f"{name.upper()}-01A-11R" for name in patients])[:-1]
    excluded = make_expression_table(["TCGA.AA.0000.11", "TCGA-AA-0001-06A", "TCGA-AA-0039-11A"])
    cohort, _, ingestion_summary = ingest_tables(
        tmp_path, {"rna": pd.concat([excluded + 1, tumours])}, make_clinical_table(patients)
    )
    assert_layer_equal(cohort, make_expression_table(patients)[:-1])
    assert count_dropped(ingestion_summary, "normal tissue") == 3


@pytest.mark.parametrize(("rule", "shift"), [("first", 0), ("last", 2), ("mean", 1)])
def test_replicates_require_option(tmp_path, rule, shift):
    rna = pd.concat([make_expression_table(), make_expression_table().loc[["S007"]] + 2])
    with pytest.raises(UserError, match=r"^rna.csv: duplicate IDs.*'S007'"):
        ingest_tables(tmp_path, {"rna": rna})
    expected = make_expression_table()
    expected.loc["S007"] += shift
    assert_layer_equal(ingest_tables(tmp_path, {"rna": (rna, {"replicates": rule})})[0], expected)


def test_duplicate_iid_raises(tmp_path):
    path = write_genotypes(
        tmp_path / "g.bed", np.ones((40, 2)), make_snp_table(2), [*SUBJECT_IDS[:39], "S001"]
    )
    with pytest.raises(UserError, match=r"^g.bed: duplicate IDs.*'S001'"):
        ingest_tables(tmp_path, {"dna": (path, {"role": "variant"})})


def make_visit_table(baseline_date, followup_date):
    return pd.concat(
        [
            make_clinical_table().assign(visit="m12", date=followup_date, age=99),
            make_clinical_table().assign(visit="bl", date=baseline_date),
        ]
    )


@pytest.mark.parametrize(
    "dates",
    [("2020-02-03", "2021-01-13"), ("03.02.2020", "13.01.2021"), ("3 Feb 2020", "13 Jan 2021"),
     ("2/3/2020", "1/13/2021"), (43864, 44209)],
)  # fmt: skip
def test_visit_selection(tmp_path, dates):
    with pytest.raises(UserError, match=r"duplicate IDs, such as 'S001'.*where: \{visit"):
        ingest_tables(tmp_path, subjects=make_visit_table(*dates))
    for keys in ({"where": {"visit": "BL"}}, {"replicates": "first", "order_by": "date"}):
        cohort = ingest_tables(
            tmp_path, subjects=(make_visit_table(*dates), keys), study={"covariates": "age"}
        )[0]
        assert list(cohort.covariates["age"]) == list(make_clinical_table()["age"])


def test_ambiguous_date_order_raises(tmp_path):
    keys = {"replicates": "first", "order_by": "date"}
    with pytest.raises(UserError, match="day or the month first"):
        ingest_tables(tmp_path, subjects=(make_visit_table("03/02/2020", "02/03/2020"), keys))


def test_covariate_parsing(tmp_path):
    table = make_clinical_table().astype(str).assign(site=np.resize([1, 2, 3], 40))
    table.iloc[:4, 1] = ["90+", "-9", "999", "."]
    table.iloc[:2, 2] = ["m ", "NA"]
    study = {"covariates": ["Age", "sex", "site"], "categorical": ["site"]}
    cohort, _, ingestion_summary = ingest_tables(
        tmp_path, subjects=(table, {"missing": [-9, 999]}), study=study
    )
    np.testing.assert_array_equal(cohort.covariates["Age"][:4], [90, np.nan, np.nan, np.nan])
    assert list(cohort.covariates["sex"].cat.categories) == ["F", "M"]
    assert list(cohort.covariates["sex"].cat.codes[:2]) == [1, -1]
    assert list(cohort.covariates["site"].cat.categories) == ["1", "2", "3"]
    assert "'m' treated as other spellings of 'F', 'M'" in ingestion_summary.warnings[0]
    with_fewer_codes = ingest_tables(tmp_path, subjects=(table, {"missing": [999]}), study=study)[0]
    np.testing.assert_array_equal(with_fewer_codes.covariates["Age"][1:3], [-9, np.nan])


def test_errors_are_aggregated(tmp_path):
    table = (
        pd.concat([make_clinical_table(), make_clinical_table()[:1]])
        .astype(str)
        .assign(seen="2020-01-31")
    )
    table.iloc[5, 1] = "about 70"
    layers = {
        "rna": make_expression_table().rename("x{}".format),
        "protein": tmp_path / "absent.csv",
    }
    study = {"covariates": ["age", "seen", "status"], "exposures": ["sexx"]}
    with pytest.raises(UserError) as raised:
        ingest_tables(tmp_path, layers, table, study=study, folds=30)
    heading, *lines = str(raised.value).splitlines()
    assert heading == "The cohort has 8 problems:"
    causes = [
        "duplicate IDs", "no such file", "0 of its IDs", "'about 70' is not a number",
        "dates cannot", "is the outcome", "did you mean 'sex'", "at most 20 folds",
    ]  # fmt: skip
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 8


def test_summary_counts_subjects_without_ids(tmp_path):
    layers = {
        "rna": make_expression_table([*SUBJECT_IDS[:30], "other"]),
        "protein": make_expression_table(SUBJECT_IDS[20:37]),
    }
    results = cohort, _, ingestion_summary = ingest_tables(tmp_path, layers)
    assert (
        ingestion_summary.subject_row_count
        == len(cohort) + count_dropped(ingestion_summary, "missing from all layers")
        == 40
    )
    assert ingestion_summary.layers.set_index("layer")["subjects_used"].to_dict() == {
        "protein": 17,
        "rna": 30,
    }
    assert count_dropped(ingestion_summary, "not in the subject table") == 1
    text = format_ingestion_summary(*results)
    assert "37 subjects, 10 with all layers and 27 with some" in text
    assert ["protein+rna", "10", "10", "5", "5"] in [line.split() for line in text.splitlines()]
    assert "S0" not in text + str(vars(ingestion_summary))


def test_max_subjects_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(subject_table, "MAX_SUBJECTS", 39)
    with pytest.raises(UserError, match="expected at most 39 subjects, got 40"):
        ingest_tables(tmp_path)
