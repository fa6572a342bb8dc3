"""Prediction, ancestry projection, replication and eQTL links treat alleles alike."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.alleles import ALLELE_COLUMNS, match_variants
from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.storage import store
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.preprocessing.alignment.feature_matching import FeatureMatch
from omicweave.preprocessing.alignment.replication_cohort import HarmonizedCohort
from omicweave.preprocessing.ingestion.folds import make_folds
from omicweave.preprocessing.ingestion.principal_components import compute_principal_components
from omicweave.preprocessing.priors.regulation import RegulatoryMap
from omicweave.preprocessing.schema import CohortSchema, LayerSchema
from reference.genotype_files import make_snp_table, write_genotypes
from tests.preprocessing.ingestion.helpers import ingest_tables

SNPS = pd.DataFrame(
    [
        ("T/A", "A/T", True, "strand ambiguous"),
        ("A/G", "A/G", False, "matched"),
        ("A/G", "G/A", True, "alleles swapped"),
        ("A/G", "T/C", False, "strand flipped"),
        ("A/G", "C/T", True, "strand flipped"),
        ("C/G", "C/G", False, "strand ambiguous"),
        ("A/G", "A/C", False, "other alleles"),
    ],
    columns=["training", "new", "is_swapped", "status"],
)
CALLS = np.random.default_rng(0).binomial(2, 0.3, (60, len(SNPS))).astype(np.float32)
CALLS[3, 1:5] = np.nan


def make_layer(calls, alleles):
    features = alleles.str.split("/", expand=True).set_axis(ALLELE_COLUMNS, axis="columns")
    features = features.assign(gene="", chromosome="1", position=features.index + 1)
    return Layer.from_array(calls, "variant", features.rename(index="rs{}".format))


TRAINING = make_layer(CALLS, SNPS["training"])
NEW = make_layer(np.where(SNPS["is_swapped"], 2 - CALLS, CALLS), SNPS["new"])
EQTLS = NEW.features.rename(columns={"counted_allele": "effect_allele"}).assign(
    variant="", build="", gene="APOE", significant=True
)


def match_features(policy):
    parameters = PredictionParameters(ambiguous_variants=policy)
    return FeatureMatch.from_layer(LayerSchema.fit(TRAINING), NEW, parameters)


@pytest.mark.parametrize(("policy", "unusable"), [("keep", [6]), ("drop", [0, 5, 6])])
def test_prediction_restores_training_counts(policy, unusable):
    match, expected = match_features(policy), CALLS.copy()
    expected[:, unusable] = np.nan
    assert match.status.tolist() == SNPS["status"].tolist()
    np.testing.assert_array_equal(match.read_aligned_values(NEW), expected)


@pytest.mark.parametrize(("policy", "usable"), [("keep", np.s_[:6]), ("drop", np.s_[1:5])])
def test_ancestry_projection_uses_training_alleles(policy, usable):
    weights = np.random.default_rng(1).normal(size=(len(SNPS), 2))
    loadings = pd.DataFrame(weights, TRAINING.features.index, ["PC1", "PC2"])
    layer = match_features(policy).align_layer(NEW)
    layer = replace(layer, features=layer.features.assign(frequency=0.3))
    expected = np.nan_to_num((CALLS - 0.6) / np.sqrt(0.42))[:, usable] @ weights[usable]
    np.testing.assert_allclose(compute_principal_components(layer, loadings), expected, atol=1e-5)


def test_replication_restores_discovery_counts(caplog):
    subjects = pd.RangeIndex(len(CALLS)).astype(str)
    outcome = Outcome("continuous", np.arange(len(CALLS), dtype=float))
    cohorts = [Cohort(subjects, {"dna": layer}, outcome) for layer in (TRAINING, NEW)]
    layer = HarmonizedCohort.from_cohorts(*cohorts, rescale=True).cohort.layers["dna"]
    np.testing.assert_array_equal(layer.read(), CALLS[:, :6])
    assert "strand cannot be checked: 'rs0', 'rs5'" in caplog.text
    assert "were flipped: 'rs3', 'rs4'" in caplog.text


def test_reference_effect_signs():
    matches = match_variants(TRAINING, EQTLS)
    assert matches["feature"].tolist() == TRAINING.features.index[:6].tolist()
    np.testing.assert_array_equal(matches["sign"], [np.nan, 1, -1, 1, -1, np.nan])


def test_prior_links_eqtls_on_either_strand():
    links = RegulatoryMap(5000, eqtls=EQTLS).link_variants_to_genes("dna", TRAINING)
    assert links["feature"].tolist() == TRAINING.features.index[:6].tolist()


def test_annotation_named_pc1_is_not_a_loading(tmp_path):
    calls = np.random.default_rng(0).binomial(2, 0.4, (40, 20)) * 1.0
    path = write_genotypes(tmp_path / "g.bed", calls, make_snp_table(20))
    cohort = ingest_tables(tmp_path, {"dna": (path, {"role": "variant"})})[0]
    layer = cohort.layers["dna"]
    layer = replace(layer, features=layer.features.assign(PC1=1.0))
    store.save(replace(cohort, layers={"dna": layer}), tmp_path / "saved")
    cohort = store.load(tmp_path / "saved")
    assert cohort.layers["dna"].features["PC1"].eq(1).all()
    assert not CohortSchema.fit(cohort).ancestry_variants
    assert all(split.principal_components is None for split in make_folds(cohort))
