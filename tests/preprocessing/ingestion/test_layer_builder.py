"""Ingestion of measurement and mutation tables."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kedro.io import DataCatalog, DatasetError
from scipy import sparse

from omicweave.core.errors import UserError
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.parameters import catalog_options
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters
from omicweave.preprocessing.ingestion.cohort import build_cohort, cohort_from_frames
from reference.genotype_files import SUBJECT_IDS
from tests.preprocessing.ingestion.helpers import (
    GENES,
    assert_layer_equal,
    count_dropped,
    ingest_tables,
    layer_to_frame,
    make_clinical_table,
    make_expression_table,
)


def get_feature_genes(cohort, name="rna"):
    return cohort.layers[name].features["gene"].to_dict()


@pytest.mark.parametrize("kind", ["tsv.gz", "xlsx", "parquet"])
@pytest.mark.parametrize("transpose", [False, True])
def test_orientation_detection_with_annotations(tmp_path, kind, transpose):
    if transpose:
        frame = make_expression_table().T.assign(EntrezID=[348, 351, 274, 7157], biotype="coding")
    else:
        frame = make_expression_table().assign(batch=2, note="fine")
    path = tmp_path / f"rna.{kind}"
    write = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}
    write.get(kind, lambda path: frame.to_csv(path, sep="\t"))(path)
    assert_layer_equal(ingest_tables(tmp_path, {"rna": path})[0], make_expression_table())


@pytest.mark.filterwarnings("ignore")
def test_hdf5_formats(tmp_path):
    import anndata
    import mudata

    rna, protein = (
        anndata.AnnData(make_expression_table()),
        anndata.AnnData(make_expression_table()[:30] * 2),
    )
    rna.layers["halved"] = sparse.csr_matrix(rna.X / 2)
    rna.write_h5ad(tmp_path / "rna.h5ad")
    mudata.MuData({"rna": rna, "protein": protein}).write(tmp_path / "all.h5mu")
    layers = {
        "rna": tmp_path / "all.h5mu",
        "protein": tmp_path / "all.h5mu",
        "halved": (tmp_path / "rna.h5ad", {"matrix": "halved"}),
    }
    cohort = ingest_tables(tmp_path, layers)[0]
    assert_layer_equal(cohort, make_expression_table())
    assert_layer_equal(cohort, make_expression_table() / 2, "halved")
    assert_layer_equal(cohort, (make_expression_table()[:30] * 2).reindex(SUBJECT_IDS), "protein")
    with pytest.raises(UserError, match="modality='mrna' not found; choose"):
        ingest_tables(tmp_path, {"mrna": tmp_path / "all.h5mu"})
    with pytest.raises(UserError, match="`where` and `order_by` require a table"):
        ingest_tables(tmp_path, {"rna": (tmp_path / "rna.h5ad", {"where": {"tissue": "brain"}})})


def test_kedro_dataset_as_source(tmp_path):
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        make_clinical_table().to_sql("clinical", database)
        make_expression_table().to_sql("rna", database)

    def make_sql_entry(table):
        return {"type": "pandas.SQLTableDataset", "table_name": table, "credentials": "db"}

    members = {
        "nested": {"filepath": make_sql_entry("rna"), "role": "gene"},
        "named": {"dataset": make_sql_entry("rna"), "role": "gene"},
        "mixed": make_sql_entry("rna") | {"role": "gene"},
    }
    entries = {
        "subjects": make_sql_entry("clinical"),
        "layers": {"type": "omicweave.datasets.Layers", "members": members},
    }
    catalog = DataCatalog.from_config(entries, {"db": {"con": f"sqlite:///{tmp_path}/study.db"}})
    study = StudyParameters(outcome="status")
    cohort, _ = build_cohort(
        catalog.load("subjects"), catalog.load("layers"), study, IngestionParameters()
    )
    assert cohort.outcome.classes == ("control", "case")
    for name in members:
        assert_layer_equal(cohort, make_expression_table(), name)
    absent = make_sql_entry("absent") | {"credentials": {"con": f"sqlite:///{tmp_path}/study.db"}}
    with pytest.raises(UserError, match=r"Catalog entry 'rna'.*absent"):
        ingest_tables(tmp_path, {"rna": absent})


def test_data_frames_without_kedro():
    layers = {
        "rna": (make_expression_table().T, "gene"),
        "few": (make_expression_table(), {"role": "gene", "columns": "AP*"}),
    }
    cohort = cohort_from_frames(
        make_clinical_table(), layers, outcome="status", covariates=["age", "sex"]
    )
    assert_layer_equal(cohort, make_expression_table())
    assert_layer_equal(cohort, make_expression_table()[["APOE", "APP"]], "few")
    assert list(cohort.covariates["age"]) == list(make_clinical_table()["age"])


@pytest.mark.parametrize("path_type", [str, Path])
def test_files_without_kedro(tmp_path, path_type):
    make_clinical_table().to_csv(tmp_path / "clinical.csv")
    make_expression_table().to_csv(tmp_path / "rna.csv")
    layers = {"rna": (path_type(tmp_path / "rna.csv"), "gene")}
    cohort = cohort_from_frames(path_type(tmp_path / "clinical.csv"), layers, covariates=["age"])
    assert_layer_equal(cohort, make_expression_table())
    assert list(cohort.covariates["age"]) == list(make_clinical_table()["age"])


def test_multi_file_concatenation(tmp_path):
    parts = {
        "a1": make_expression_table()[:15].assign(X1=1.5),
        "a2": make_expression_table()[15:].T,
    }
    parts["a1"]["batch"] = parts["a2"].loc["total"] = 1
    parts |= {
        "b1": make_expression_table()[GENES[:2]],
        "b2": make_expression_table()[GENES[2:]][::-1],
    }
    for name, frame in parts.items():
        frame.to_csv(tmp_path / f"{name}.csv")
    layers = {"a": [str(tmp_path / "a1.csv"), str(tmp_path / "a2.csv")], "b": tmp_path / "b*.csv"}
    cohort, _, ingestion_summary = ingest_tables(tmp_path, layers)
    assert_layer_equal(cohort, make_expression_table(), "a")
    assert_layer_equal(cohort, make_expression_table(), "b")
    assert count_dropped(ingestion_summary, "missing from some files") == 1
    assert list(ingestion_summary.layers["features_read"]) == [6, 4]


@pytest.mark.parametrize("transpose", [False, True])
def test_duplicate_feature_error_names_feature(tmp_path, transpose):
    rna = make_expression_table(genes=["APOE", "APP", "APOE"])
    table = rna.T if transpose else rna
    with pytest.raises(UserError, match=r"^rna.csv: duplicate features 'APOE';"):
        ingest_tables(tmp_path, {"rna": table})
    cohort = ingest_tables(tmp_path, {"rna": (table, {"repeated_features": "mean"})})[0]
    np.testing.assert_allclose(layer_to_frame(cohort)["APOE"], rna["APOE"].mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("transpose", [False, True])
def test_single_feature_layer(tmp_path, transpose):
    rna = make_expression_table()[["APOE"]]
    assert_layer_equal(ingest_tables(tmp_path, {"rna": rna.T if transpose else rna})[0], rna)


def test_missing_value_handling(tmp_path):
    rna = make_expression_table().assign(EMPTY=np.nan)
    rna.iloc[0], rna.iloc[1, 0] = np.nan, -999
    cohort, _, ingestion_summary = ingest_tables(tmp_path, {"rna": (rna, {"missing": -999})})
    assert_layer_equal(cohort, rna[GENES][1:].replace(-999, np.nan))
    assert any("'EMPTY'" in text for text in ingestion_summary.warnings)


@pytest.mark.parametrize("cell", ["inf", "1e99", "high"])
@pytest.mark.parametrize("transpose", [False, True])
def test_invalid_cell_error_names_location(tmp_path, cell, transpose):
    rna = make_expression_table().astype(str)
    rna.loc["S005", "BIN1"] = cell
    with pytest.raises(UserError, match=r"^rna.csv, (?=.*'S005')(?=.*'BIN1')"):
        ingest_tables(tmp_path, {"rna": rna.T if transpose else rna})


def test_log_transform_applies_to_counts_only(tmp_path):
    counts = np.exp(make_expression_table() + 4).round()
    layers = {"rna": counts, "logs": make_expression_table() + 9, "raw": (counts, {"log": False})}
    cohort = ingest_tables(tmp_path, layers | {"volume": (counts, {"role": "phenotype"})})[0]
    assert_layer_equal(cohort, np.log2(counts + 1))
    assert_layer_equal(cohort, make_expression_table() + 9, "logs")
    assert_layer_equal(cohort, counts, "raw")
    assert_layer_equal(cohort, counts, "volume")
    with pytest.raises(UserError, match="negative values"):
        ingest_tables(tmp_path, {"rna": (make_expression_table(), {"log": True})})


def test_outcome_column_is_excluded_from_layers(tmp_path):
    table = make_expression_table().assign(score=np.arange(40) / 3)
    assert_layer_equal(
        ingest_tables(tmp_path, {"rna": table}, table, study={"outcome": "score"})[0],
        make_expression_table(),
    )


def test_date_like_gene_names_warn(tmp_path):
    rna = make_expression_table(genes=["1-Mar", "2-Sep", "Sep-04", "1-Mar", "44621", "APOE"]).T
    cohort, _, ingestion_summary = ingest_tables(tmp_path, {"rna": rna})
    assert sorted(get_feature_genes(cohort).values()) == ["", "", "", "", "", "APOE"]
    (warning,) = ingestion_summary.warnings
    assert all(text in warning for text in ("5 gene names", "'1-Mar'", "'2-Sep'", "'Sep-04'"))


def test_versioned_ensembl_ids(tmp_path):
    genes = ["ENSG00000130203.10", "AC012345.1", "ENSG00000182378.14", "ENSG00000182378.14_PAR_Y"]
    cohort, _, ingestion_summary = ingest_tables(
        tmp_path, {"rna": make_expression_table(genes=genes).T}
    )
    assert sorted(get_feature_genes(cohort).values()) == [
        "AC012345.1",
        "ENSG00000130203",
        "ENSG00000182378",
    ]
    assert "ENSG00000182378.14_PAR_Y" in ingestion_summary.warnings[0]
    assert ingestion_summary.layers[["features_read", "features_kept"]].to_numpy().tolist() == [
        [4, 3]
    ]


def test_protein_to_gene_mapping(tmp_path):
    (tmp_path / "genes.csv").write_text("feature,gene\nAkt,AKT1 AKT2\nAkt,PKB\n")
    expected = {
        "APP_2": "APP", "tau_PHF1_s404": "MAPT", "Akt": "AKT1 AKT2", "APOE|P02649": "APOE",
        "NA|P05067": "APP", "P05067;P10636": "APP MAPT", "HLA_DRA": "HLA-DRA", "TF_1": "TF",
        "NP_000032": "NP_000032",
    }  # fmt: skip
    resolver = GeneSymbolResolver({"TAU": "MAPT", "P10636": "MAPT", "P05067": "APP", "PKB": "AKT1"})
    resolver.symbols.update({"NP": "PNP", "APP-2": "XPNPEP2", "HLA-DRA": "HLA-DRA", "TF": "TF"})
    keys = {"role": "protein", "genes": str(tmp_path / "genes.csv")}
    cohort = ingest_tables(
        tmp_path, {"srm": (make_expression_table(genes=list(expected)), keys)}, gene_names=resolver
    )[0]
    assert get_feature_genes(cohort, "srm") == expected


def test_mutation_table_excludes_totals(tmp_path):
    maf = pd.DataFrame(
        {"Hugo_Symbol": "VHL"}, pd.Index([*SUBJECT_IDS, "Total"], name="Tumor_Sample_Barcode")
    )
    ingestion_summary = ingest_tables(tmp_path, {"dna": (maf, {"role": "variant"})})[2]
    assert ingestion_summary.layers["samples_read"].item() == len(SUBJECT_IDS)
    assert count_dropped(ingestion_summary, "summary total") == 1


def test_mutation_table(tmp_path):
    rows = [("VHL", "Missense_Mutation", name) for name in [*SUBJECT_IDS[:10], "S001"]]
    rows += [("TTN", "Silent", name) for name in SUBJECT_IDS[5:20]] + [
        ("BAP1", "Splice_Site", "S001")
    ]
    rows += [("MLL3", "Nonsense_Mutation", "S002"), ("KMT2C", "In_Frame_Del", "S003")]
    maf = pd.DataFrame(
        rows, columns=["Hugo_Symbol", "Variant_Classification", "Tumor_Sample_Barcode"]
    )
    (tmp_path / "m.maf").write_text("#version 2.4\n" + maf.to_csv(sep="\t", index=False))
    layers = {"dna": (tmp_path / "m.maf", {"role": "variant"}), "rna": make_expression_table()}
    resolver = GeneSymbolResolver({"MLL3": "KMT2C"})
    cohort = ingest_tables(
        tmp_path, layers, ingestion_parameters={"min_mutation_rate": 0.1}, gene_names=resolver
    )[0]
    expected = pd.DataFrame(0.0, SUBJECT_IDS[:20], ["KMT2C", "VHL"])
    expected.iloc[1:3, 0] = expected.iloc[:10, 1] = 1
    assert_layer_equal(cohort, expected.reindex(SUBJECT_IDS), "dna")
    assert get_feature_genes(cohort, "dna") == {"KMT2C": "KMT2C", "VHL": "VHL"}


def test_catalog_keys_are_documented():
    page = (Path(__file__).parents[3] / "docs" / "cohorts.md").read_text("utf-8")
    documented_keys = "".join(
        row.split("|")[0] for row in page.split("## Catalog keys")[1].split("\n|")
    )
    option_classes = (
        catalog_options.SubjectOptions,
        catalog_options.JoinedTableOptions,
        catalog_options.SampleTableOptions,
        catalog_options.LayerOptions,
    )
    assert [
        key
        for option_class in option_classes
        for key in option_class.model_fields
        if f"`{key}`" not in documented_keys
    ] == []


def test_invalid_keys_are_reported_for_all_layers(tmp_path):
    layers = {
        "a": (make_expression_table(), {"colums": ["APOE"]}),
        "b": (make_expression_table(), {"role": "rna"}),
    }
    with pytest.raises(
        DatasetError, match=r"'a'.*did you mean `columns`.*'b'.*`role`.*'phenotype'"
    ):
        ingest_tables(tmp_path, layers)
