"""Test subjects do not leak into the fit of any method."""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest

from omicweave.association import study
from omicweave.evaluation import cross_validation
from omicweave.evaluation.metrics import score_predictions
from omicweave.models.linear.estimators import Lasso, Ridge
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.parameters.methods import BUILTIN_METHODS
from omicweave.parameters.models import TuningParameters
from omicweave.preprocessing.priors.graph_builder import build_prior
from reference.genotype_files import make_snp_table, write_genotypes
from tests.evaluation.helpers import make_single_layer_cohort, make_splits
from tests.evaluation.predictors import CUSTOM_ESTIMATORS, make_all_predictors
from tests.preprocessing.ingestion.helpers import (
    ingest_tables,
    make_clinical_table,
    make_expression_table,
)

IDS = [f"S{i:03d}" for i in range(120)]
FOLDS = np.arange(120) // 40
ALTERED = np.s_[:20]
"""Half of the first fold's test subjects."""
GENES = [f"G{j}" for j in range(20)]


def ingest_study(directory, altered):
    """If `altered`, move features across each ingestion threshold, in both directions."""
    rng = np.random.default_rng(0)
    table = make_clinical_table(IDS).assign(fold=FOLDS, dose=rng.normal(size=120).round(2))
    is_case = (table["status"] == "case").to_numpy()
    calls = rng.binomial(2, 0.3, (120, 30)) * 1.0
    calls[:, :2] = 0
    calls[40:42, 1], calls[ALTERED, 1] = 1, 1  # just above the frequency threshold in training
    calls[:, 2] = np.where(is_case, 2, 0)
    calls[40:46, 2] = 0  # allele frequency just below 0.5
    mutated = rng.random((120, 20)) < 0.2
    mutated[:, 0], mutated[:, 1:3] = True, False
    mutated[[40, 42], 2], mutated[ALTERED, 2] = True, True
    rna, protein = make_expression_table(IDS, GENES), make_expression_table(IDS, GENES[:8]) ** 2 / 9
    rna["G3"], rna["G4"] = np.nan, rna["G4"] + 4 * is_case
    rna.loc[IDS[20:40], "LATE"] = 1.5  # so that no fold is batched with the full cohort
    if altered:
        calls[ALTERED], calls[ALTERED, 1], calls[ALTERED, 3] = 2, 0, np.nan
        mutated[ALTERED, 1], mutated[ALTERED, 2] = True, False
        rna[ALTERED], protein[ALTERED] = -50.5, 9.5
        table.loc[IDS[ALTERED], "status"] = np.where(is_case[ALTERED], "control", "case")
        table.loc[IDS[ALTERED], ["age", "dose"]] = 20, 7
    subject, gene = np.nonzero(mutated)
    maf = {"Hugo_Symbol": np.take(GENES, gene), "Tumor_Sample_Barcode": np.take(IDS, subject)}
    snps = make_snp_table(30)
    snps.assign(gene=np.resize(GENES, 30))[["name", "gene"]].to_csv(
        directory / "g.csv", index=False
    )
    options = {"role": "variant", "genes": str(directory / "g.csv")}
    layers = {
        "on_disk": (write_genotypes(directory / "a.bed", calls, snps, IDS), options),
        "in_memory": (write_genotypes(directory / "b.raw", calls[:, :9], snps[:9], IDS), options),
        "mutations": (pd.DataFrame(maf), {"role": "variant"}),
        "rna": rna,
        "protein": (protein.drop(IDS[3::4]), {"role": "protein"}),
    }
    design = {"covariates": ["age"], "exposures": ["dose"]}
    ingestion = {"principal_components": 2}
    cohort, splits, _ = ingest_tables(
        directory, layers, table, study=design, ingestion_parameters=ingestion, fold_column="fold"
    )
    interactions = pd.DataFrame({"one": [*GENES, "LATE"], "other": np.resize(GENES[5:8], 21)})
    return cohort, splits[:2], build_prior(cohort, interactions, splits=splits)


@pytest.fixture(scope="module")
def paired_inputs(tmp_path_factory):
    return [ingest_study(tmp_path_factory.mktemp("study"), altered) for altered in (False, True)]


@pytest.fixture(scope="module")
def paired_runs(paired_inputs):
    """Return model hashes and runs for the original and the altered study.

    The second fold trains on the altered subjects. It uses the first fold's features, so that both
    networks are batched together in both studies: batch size affects floating-point rounding.
    """
    predict_fold, results = cross_validation._predict_test_fold, []
    for cohort, (fold_0, fold_1), prior in paired_inputs:
        hashes, splits = {}, [fold_0, replace(fold_1, feature_selections=fold_0.feature_selections)]

        def record_model_hash(fit, split, predictor, cohort, hashes=hashes):
            hashes[fit.method, split.fold] = joblib.hash(predictor)
            return predict_fold(fit, split, predictor, cohort)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cross_validation, "_predict_test_fold", record_model_hash)
            runs = cross_validation.cross_validate(
                make_all_predictors(cohort, splits, prior), cohort, splits
            )
        results.append((hashes, runs))
    return results


def test_altered_subjects_change_cohort_level_filters(paired_inputs):
    (original, _, prior), (altered, _, altered_prior) = paired_inputs
    changed = {
        name: set(layer.features.index) ^ set(altered.layers[name].features.index)
        for name, layer in original.layers.items()
    }
    assert changed["on_disk"] == changed["in_memory"] == {"rs1", "rs2", "rs4"}
    assert (changed["mutations"], changed["rna"]) == ({"G1", "G2"}, {"G3"})
    alleles = [
        c.layers["on_disk"].features.loc["rs3", "counted_allele"] for c in (original, altered)
    ]
    assert alleles == ["T", "G"]
    assert not prior.nodes.equals(altered_prior.nodes)


@pytest.mark.parametrize("method", [*BUILTIN_METHODS, *CUSTOM_ESTIMATORS])
def test_fit_is_invariant_to_test_subjects(paired_runs, method):
    (hashes, runs), (altered_hashes, altered_runs) = paired_runs
    assert hashes[method, 0] == altered_hashes[method, 0]
    assert hashes[method, 1] != altered_hashes[method, 1]
    expected, actual = runs[method].folds[0].predicted, altered_runs[method].folds[0].predicted
    np.testing.assert_allclose(expected[20:], actual[20:], atol=1e-6)


def test_directions_refer_to_cohort_counted_allele(paired_runs):
    tables = [runs["ridge"].folds[0].importances for _, runs in paired_runs]
    directions = [table.query("feature == 'rs3'")["direction"].tolist() for table in tables]
    assert directions == [[1, 1], [-1, -1]]


def test_associations_are_invariant_to_test_subjects(paired_inputs):
    before, after = (
        study.fit_association_methods(cohort, splits[0], MACBxDPParameters(ablations=()), 0, "cpu")
        for cohort, splits, _ in paired_inputs
    )
    assert before.fits == after.fits and before.associations != after.associations
    assert any(row[4] == "rs3" for row in before.selections)
    flipped = [(*row[:-1], -row[-1] if row[4] == "rs3" else row[-1]) for row in before.selections]
    assert flipped == after.selections


@pytest.mark.parametrize("method", [Lasso, Ridge])
def test_screening_null_features_gives_chance_auc(method):
    aucs = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        cohort = make_single_layer_cohort(
            rng.standard_normal((100, 5000)), rng.permutation(100) < 50
        )
        predictors = {"screened": method(TuningParameters(max_features=50, inner_folds=3))}
        run = cross_validation.cross_validate(predictors, cohort, make_splits(cohort))["screened"]
        aucs += [
            score_predictions(cohort.target.take(f.split.test), f.predicted)["auc"]
            for f in run.folds
        ]
    assert 0.42 < np.mean(aucs) < 0.58
