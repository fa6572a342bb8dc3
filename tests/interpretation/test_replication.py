from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from omicweave.core.errors import UserError
from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped
from omicweave.evaluation.metrics import score_predictions
from omicweave.interpretation.biomarkers import find_biomarkers
from omicweave.interpretation.marginal import MarginalTester
from omicweave.interpretation.overlap import (
    run_hypergeometric_overlap_test,
    run_permutation_overlap_test,
)
from omicweave.interpretation.replication import run_replication
from omicweave.models.linear.estimators import Ridge
from omicweave.models.neural.transfuse import pretrain_modules
from omicweave.parameters.interpretation import InterpretationParameters, ReplicationParameters
from omicweave.preprocessing.alignment.replication_cohort import HarmonizedCohort
from tests.evaluation.helpers import make_single_layer_cohort
from tests.interpretation.helpers import permute_outcome, sample_block_correlated_features
from tests.models.helpers import make_fast_networks
from tests.toy import make_toy_cohort, make_toy_prior

DISCOVERY = make_toy_cohort(500)
REPLICATION = make_toy_cohort(200, missing=0.1, seed=1)
REPLICATION = replace(REPLICATION, subjects="other" + REPLICATION.subjects)


def simulate_platform_change(cohort):
    """Swap half of the alleles, rescale and reorder transcripts, and name proteins by gene."""
    dna, rna, protein = (cohort.layers[name] for name in ("dna", "rna", "protein"))
    calls, snps = dna.read(), dna.features.copy()
    calls[:, ::2] = 2 - calls[:, ::2]
    snps.loc[snps.index[::2], ["counted_allele", "other_allele"]] = ["G", "A"]
    genes = protein.features.set_index("gene", drop=False).rename_axis(None)
    layers = {
        "dna": Layer.from_array(calls, "variant", snps),
        "rna": Layer.from_array(3 * rna.read() + 7, "gene", rna.features).select_features(
            np.s_[:0:-1]
        ),
        "protein": Layer.from_array(protein.read(), "protein", genes),
    }
    return replace(cohort, layers=layers)


@pytest.fixture(scope="module")
def discovery_results():
    transfuse = make_fast_networks(make_toy_prior(), epochs=15)["transfuse"]
    (modules,) = pretrain_modules([DISCOVERY], make_toy_prior(), transfuse.pretraining, 0, "cpu")
    models = {
        "weave": Ridge().fit(DISCOVERY),
        "transfuse": transfuse.set_params(pretrained=modules).fit(DISCOVERY),
    }
    importances = {
        name: [model.compute_feature_importances(DISCOVERY)] for name, model in models.items()
    }
    return models, find_biomarkers(importances, DISCOVERY, InterpretationParameters(resamples=1))


def run_toy_replication(discovery_results, replication, folds=2):
    parameters = ReplicationParameters(folds=folds), InterpretationParameters()
    return run_replication(DISCOVERY, replication, *discovery_results, *parameters)


def test_markers_replicate_across_platforms(discovery_results):
    result = run_toy_replication(discovery_results, simulate_platform_change(REPLICATION))
    matching = result.feature_matching.set_index("layer")
    assert matching.loc["protein", "by_gene"] == 10 and matching.loc["rna", "unmatched"] == 1
    aucs = result.scores.query("metric == 'auc' and subjects == 'all'").set_index(["method", "use"])
    predictions = discovery_results[0]["weave"].predict_outcome(REPLICATION)
    expected_auc = score_predictions(REPLICATION.target, predictions)["auc"]
    assert aucs.loc[("weave", "unchanged"), "mean"] == pytest.approx(expected_auc, abs=0.01)
    assert len(aucs) == 3 and (aucs["low"] > 0.55).all()
    replicated = set(result.markers.query("replicated")["feature"])
    assert replicated == {"dna0", "protein0", "protein1", "rna2", "rna3"}
    protein = result.overlap.set_index(["layer", "ranking"]).loc["protein", "association"]
    assert protein["p_value"] == pytest.approx(1 / 45, abs=0.015)


def test_permuted_outcome_does_not_replicate(discovery_results):
    result = run_toy_replication(discovery_results, permute_outcome(REPLICATION, 0))
    assert not result.markers["replicated"].any()
    assert (result.overlap["p_value"] > 0.02).all()
    assert (result.scores.query("metric == 'auc'")["low"] < 0.5).all()


def test_skipped_steps_are_reported_in_notes(discovery_results):
    models, markers = discovery_results
    replication = replace(DISCOVERY, layers={"rna": DISCOVERY.layers["rna"]}).take(np.arange(25))
    models = models | {"weave": Skipped("Disabled.")}
    notes = " ".join(run_toy_replication((models, markers), replication, 15).notes)
    for expected in (
        "IDs occur in both",
        "dna, protein",
        "Disabled.",
        "too small",
        "could not be tested",
    ):
        assert expected in notes


def test_peptides_are_matched_by_gene():
    def make_peptide_cohort(cohort, names, genes):
        features = pd.DataFrame({"gene": genes}, names)
        values = cohort.layers["protein"].read(np.s_[: len(names)])
        return replace(cohort, layers={"protein": Layer.from_array(values, "protein", features)})

    discovery = make_peptide_cohort(DISCOVERY, ["a1", "a2", "b1", "c1"], ["A", "A", "B", "C"])
    replication = make_peptide_cohort(REPLICATION, ["b1", "a7", "a8"], ["B", "A", "A"])
    harmonized = HarmonizedCohort.from_cohorts(discovery, replication, rescale=False)
    values = replication.layers["protein"].take(replication.layers["protein"].observed_mask).read()
    expected = np.column_stack([values[:, 1:].mean(axis=1)] * 2 + [values[:, 0]])
    np.testing.assert_allclose(harmonized.cohort.layers["protein"].read(), expected, atol=1e-6)
    assert harmonized.feature_matching.iloc[0].tolist() == ["protein", 4, 1, 2, 1]
    assert len(set(harmonized.source_indices["protein"])) == 2


@pytest.mark.parametrize(
    ("replication", "message"),
    [
        (replace(REPLICATION, layers={"mrna": REPLICATION.layers["rna"]}), "no gene layer 'mrna'"),
        (make_toy_cohort(kind="continuous"), "binary with the classes .*continuous"),
        (
            replace(REPLICATION, outcome=replace(REPLICATION.target, classes=("case", "control"))),
            "expected the positive class 'case', got 'control'",
        ),
        (REPLICATION.take(np.arange(5)), "requires at least 10"),
        (
            replace(REPLICATION, layers={"rna": Layer.from_array(np.eye(200), "gene")}),
            "no feature matches",
        ),
    ],
)
def test_incompatible_cohort_is_rejected(discovery_results, replication, message):
    with pytest.raises(UserError, match=message):
        run_toy_replication(discovery_results, replication)


def test_overlap_null_accounts_for_pretraining():
    clumps = pd.Series(np.arange(200), [f"x{j}" for j in range(200)])
    scores = 200.0 - clumps
    shifted_scores = pd.Series(np.roll(scores, 5), clumps.index)
    independent = run_hypergeometric_overlap_test(clumps, scores, shifted_scores, top_k=10)
    assert (independent["shared"], independent["expected"]) == (5, pytest.approx(0.5))
    assert independent["p_value"] == pytest.approx(stats.hypergeom.sf(4, 200, 10, 10))
    pretrained = run_hypergeometric_overlap_test(
        clumps, scores, shifted_scores, top_k=10, null_scores=[shifted_scores] * 3
    )
    assert pretrained["expected"] == pytest.approx(5, abs=0.3) and pretrained["p_value"] > 0.4
    assert run_hypergeometric_overlap_test(clumps // 2, scores, scores, top_k=10)["units"] == 100


def test_permutation_overlap_is_calibrated_under_coexpression(monkeypatch):
    monkeypatch.setattr("omicweave.interpretation.overlap.CLUMPS_PER_BLOCK", 40)
    hypergeometric_p, permutation_p = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        replication = make_single_layer_cohort(
            sample_block_correlated_features(rng, 60, 100, 0.8), np.arange(60) % 2
        )
        tester = MarginalTester.from_cohort(replication, "x", replication.target)
        statistics = tester.run_tests()["statistic"]
        clumps = pd.Series(np.arange(100), statistics.index)
        hypergeometric_p.append(
            run_hypergeometric_overlap_test(clumps, clumps + 1, statistics, 20)["p_value"]
        )
        result = run_permutation_overlap_test(clumps, clumps + 1, statistics, 20, tester, seed)
        permutation_p.append(result["p_value"])
        assert result["expected"] == pytest.approx(20 * 20 / 100, abs=1)
    assert np.mean(np.less(permutation_p, 0.05)) <= 0.1 < np.mean(np.less(hypergeometric_p, 0.05))


def test_incompatible_covariate_is_mean_imputed(discovery_results):
    discovery = replace(DISCOVERY, covariates=pd.DataFrame({"sex": np.arange(500) % 2.0}))
    replication = replace(
        REPLICATION, covariates=pd.DataFrame({"sex": pd.Categorical(["F", "M"] * 100)})
    )
    models = {"weave": Ridge().fit(discovery)}
    parameters = ReplicationParameters(), InterpretationParameters()
    result = run_replication(discovery, replication, models, discovery_results[1], *parameters)
    assert "lacks the covariates sex" in " ".join(result.notes)
    assert (result.scores.query("metric == 'auc'")["low"] > 0.6).all()
