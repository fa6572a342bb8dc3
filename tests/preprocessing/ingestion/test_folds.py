"""Per-fold preprocessing depends on the fold's training subjects only."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

import omicweave as ow
from omicweave.core.errors import UserError
from omicweave.core.genotype_decoding import decode_centered_genotypes
from omicweave.core.storage import store
from omicweave.models.neural.transfuse import pretrain_modules
from omicweave.parameters.neural import FinetuningParameters, PretrainingParameters
from omicweave.parameters.preprocessing import IngestionParameters
from omicweave.preprocessing.scaling import LayerScaler
from reference.genotype_files import SUBJECT_IDS, make_snp_table, write_genotypes
from tests.preprocessing.ingestion.helpers import (
    ingest_tables,
    layer_to_frame,
    make_clinical_table,
    make_expression_table,
    make_mutation_table,
    predict_with_ridge,
)


@pytest.mark.parametrize("kind", ["bed", "raw"])
def test_fold_matches_training_only_ingestion(tmp_path, kind):
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, np.resize([0.05, 0.5, 0.95], 90), (40, 90)) * 1.0
    calls[rng.random(calls.shape) < 0.06] = np.nan
    path = write_genotypes(tmp_path / f"g.{kind}", calls, make_snp_table(90))
    layers = {"dna": (path, {"role": "variant"})}
    parameters = {"min_allele_frequency": 0.05, "principal_components": 2}
    store.save(
        ingest_tables(tmp_path, layers, ingestion_parameters=parameters, folds=3)[:2],
        tmp_path / "saved",
    )
    cohort, splits = store.load(tmp_path / "saved")
    for split in splits:
        training, _ = split.split_cohort(cohort)
        training_only = ingest_tables(
            tmp_path,
            layers,
            make_clinical_table().iloc[split.train],
            ingestion_parameters=parameters,
            folds=3,
        )[0]
        actual, expected = training.layers["dna"], training_only.layers["dna"]
        assert len(split.feature_selections["dna"].swapped_variants)
        assert len(actual.features.index.difference(cohort.layers["dna"].features.index))
        pd.testing.assert_frame_equal(
            actual.features, expected.features, check_dtype=False, check_like=True, atol=1e-4
        )
        assert actual.features.index.equals(expected.features.index)
        pd.testing.assert_frame_equal(actual.loadings, expected.loadings, atol=1e-4)
        np.testing.assert_array_equal(actual.read(), expected.read())
        np.testing.assert_array_equal(
            *(decode_centered_genotypes(x, np.s_[:])[0] for x in (actual, expected))
        )
        np.testing.assert_allclose(training.covariates, training_only.covariates, atol=1e-3)


def test_dosage_scaling_uses_fold_alleles(tmp_path):
    dosages = np.random.default_rng(0).uniform(0, 2, (40, 30)).round(2)
    header = "FID IID PAT MAT SEX PHENOTYPE " + " ".join(f"rs{j}_A(/G)" for j in range(30))
    rows = [f"0 {SUBJECT_IDS[i]} 0 0 1 -9 " + " ".join(map(str, dosages[i])) for i in range(40)]
    (tmp_path / "g.raw").write_text("\n".join([header, *rows]))
    cohort, splits, _ = ingest_tables(tmp_path, {"dna": (tmp_path / "g.raw", {"role": "variant"})})
    layer = splits[0].split_cohort(cohort)[0].layers["dna"]
    no_covariates = np.empty((len(layer.rows), 0))
    scaled = LayerScaler.fit(layer, no_covariates).transform(layer, no_covariates)
    assert len(splits[0].feature_selections["dna"].swapped_variants)
    np.testing.assert_allclose(scaled, zscore(layer.read()), atol=1e-4)


def test_fold_only_gene_is_not_biomarker():
    layers = {
        "dna": (
            make_mutation_table(TTN=range(40), VHL=range(0, 18, 2), APP=range(0, 30, 3)),
            "variant",
        )
    }
    parameters = IngestionParameters(min_mutation_rate=0.25)
    cohort = ow.cohort_from_frames(
        make_clinical_table(), layers, ingestion=parameters, outcome="status"
    )
    results = ow.compare(cohort, {"ridge": ow.Ridge()})
    assert "VHL" in set(pd.concat(results.runs["ridge"].get_fold_importances())["feature"])
    assert list(results.biomarkers()["feature"]) == ["APP"]


def test_fold_drops_fully_filtered_layer(tmp_path):
    layers = {
        "dna": (make_mutation_table(APP=range(4)), {"role": "variant"}),
        "scan": (make_expression_table(), {"role": "phenotype"}),
    }
    layers["dna"][0].loc[4] = "TP53", SUBJECT_IDS[0]
    table = make_clinical_table().assign(fold=np.arange(40) // 10)
    cohort, splits, _ = ingest_tables(tmp_path, layers, table, fold_column="fold")
    prior = ow.build_prior(cohort, pd.DataFrame([("APP", "TP53")]), splits=splits)
    assert [list(split.apply_to_cohort(cohort).layers) for split in splits[:2]] == [
        ["scan"],
        ["dna", "scan"],
    ]
    assert [prior.get_for_split(split).nodes.empty for split in splits[:2]] == [True, False]


def test_compare_reuses_pretrained_graph():
    table = make_mutation_table(TTN=range(40), VHL=range(0, 18, 2), APP=range(0, 30, 3))
    parameters = IngestionParameters(min_mutation_rate=0.25)
    cohort = ow.cohort_from_frames(
        make_clinical_table(), {"dna": (table, "variant")}, ingestion=parameters, outcome="status"
    )
    prior = ow.build_prior(cohort, pd.DataFrame([("APP", "VHL"), ("APP", "TTN")]))
    [modules] = pretrain_modules([cohort], prior, PretrainingParameters(epochs=1))
    transfuse = ow.TransFuse(prior, finetuning=FinetuningParameters(epochs=1), pretrained=modules)
    assert len(ow.compare(cohort, {"transfuse": transfuse}).predictions) == len(cohort)


TRAIN_COUNT = 24
SPLIT_LABELS = np.where(np.arange(40) < TRAIN_COUNT, "train", "test")


def ingest_fixed_split(directory, perturb):
    """Ingest a fixed split; `perturb` changes all filter inputs of all but one test subject."""
    perturbed_rows = np.s_[TRAIN_COUNT:-1]
    calls = np.random.default_rng(0).binomial(2, 0.4, (40, 60)) * 1.0
    calls[:, 0] = 0
    rna, counts = (
        make_expression_table().abs().assign(LATE=np.nan),
        (make_expression_table().abs() * 300).round(),
    )
    genes = np.resize(["TP53", "VHL", "VHL"], 40).astype(object)
    table = make_clinical_table().assign(set=SPLIT_LABELS)
    if perturb:
        calls[perturbed_rows], calls[perturbed_rows, 1:4] = 2, np.nan
        rna[perturbed_rows], counts[perturbed_rows], genes[perturbed_rows] = 5000.5, 1, "TTN"
        table.loc[SUBJECT_IDS[perturbed_rows], ["status", "age", "sex"]] = ["", 20, "other"]
    maf = pd.DataFrame({"Hugo_Symbol": genes, "Tumor_Sample_Barcode": SUBJECT_IDS})
    layers = {
        "dna": (
            write_genotypes(directory / f"{perturb}.bed", calls, make_snp_table(60)),
            {"role": "variant"},
        ),
        "mutations": (maf, {"role": "variant"}),
        "rna": rna,
        "counts": counts,
    }
    options = {
        "study": {"covariates": ["age", "sex"]},
        "ingestion_parameters": {"principal_components": 2},
    }
    cohort, (split,), _ = ingest_tables(directory, layers, table, fold_column="set", **options)
    return cohort, split


def test_fit_is_independent_of_test_subjects(tmp_path):
    original, split = ingest_fixed_split(tmp_path, False)
    perturbed, perturbed_split = ingest_fixed_split(tmp_path, True)
    assert list(split.train) == list(perturbed_split.train) == list(range(TRAIN_COUNT))
    for name, layer in original.layers.items():
        pd.testing.assert_frame_equal(layer.features, perturbed.layers[name].features)
        assert layer_to_frame(original, name)[:TRAIN_COUNT].equals(
            layer_to_frame(perturbed, name)[:TRAIN_COUNT]
        )
    np.testing.assert_allclose(
        predict_with_ridge(original, split)[-1],
        predict_with_ridge(perturbed, perturbed_split)[-1],
        atol=1e-6,
    )


def test_fixed_split_requires_both_labels(tmp_path):
    table = make_clinical_table().assign(
        set=np.where(SPLIT_LABELS == "test", "training", SPLIT_LABELS)
    )
    with pytest.raises(UserError, match="only `train` and `test`"):
        ingest_tables(tmp_path, subjects=table, fold_column="set")
