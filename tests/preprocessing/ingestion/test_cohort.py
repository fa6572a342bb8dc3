import pandas as pd

from omicweave.datasets import Layers
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.preprocessing.ingestion.cohort import build_prediction_cohort
from reference.genotype_files import SUBJECT_IDS
from tests.preprocessing.ingestion.helpers import (
    ingest_tables,
    layer_to_frame,
    make_expression_table,
    to_filepath,
)


def read_prediction_cohort(training_cohort, path, role, subjects=None, columns=None):
    layers = Layers(members={"x": {"filepath": str(path), "role": role}}).load()
    features = {"x": training_cohort.layers["x"].features}
    return build_prediction_cohort(subjects, layers, features, columns or {})[0]


def test_single_subject_uses_training_schema(tmp_path):
    counts = make_expression_table(genes=["ENSG00000130203.9", "App"]).abs().round() * 100
    training_cohort = ingest_tables(tmp_path, {"x": counts})[0]
    single_subject = pd.DataFrame({"N1": [3, 7]}, ["ENSG00000130203.10", "APP"])
    path = to_filepath(single_subject, tmp_path / "new.csv")
    assert layer_to_frame(read_prediction_cohort(training_cohort, path, "gene"), "x").to_dict(
        "index"
    ) == {"N1": {"App": 3, "ENSG00000130203.9": 2}}
    subjects = pd.DataFrame({"id": ["n1", "n2"], "sex": ["f", "other"], "age": ["90+", "NA"]})
    cohort = read_prediction_cohort(
        training_cohort, path, "gene", subjects, {"sex": ["F", "M"], "age": None, "bmi": None}
    )
    assert list(cohort.layers["x"].observed_mask) == [True, False]
    assert cohort.covariates.iloc[0].to_dict() == {"sex": "F", "age": 90}
    assert cohort.covariates.iloc[1].isna().all()


def test_unlisted_gene_is_not_mutated(tmp_path):
    def write_maf(genes, samples):
        table = pd.DataFrame({"Hugo_Symbol": genes, "Tumor_Sample_Barcode": samples})
        return to_filepath(table, tmp_path / f"{len(samples)}.maf")

    layers = {"x": (write_maf(["TP53", "MLL3"] * 20, SUBJECT_IDS), {"role": "variant"})}
    training_cohort = ingest_tables(
        tmp_path, layers, gene_names=GeneSymbolResolver({"MLL3": "KMT2C"})
    )[0]
    cohort = read_prediction_cohort(
        training_cohort, write_maf(["MLL3", "TTN", "KMT2C"], ["a", "b", "c"]), "variant"
    )
    assert layer_to_frame(cohort, "x").to_dict("list") == {"KMT2C": [1, 0, 1], "TP53": [0, 0, 0]}
