from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.cohort import Cohort
from omicweave.core.layer import Layer
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.interpretation.biomarkers import collect_importances, find_biomarkers, rank_features
from omicweave.models.linear.estimators import Lasso, Ridge
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.pipelines.interpretation.nodes import select_biomarkers
from tests.evaluation.helpers import (
    CovariancePredictor,
    make_family_cohort,
    make_single_layer_cohort,
    make_splits,
)
from tests.interpretation.helpers import (
    make_marker_cohort,
    make_uniform_importances,
    permute_outcome,
    to_clumps,
)
from tests.toy import CAUSAL_FEATURES, make_toy_cohort, make_toy_outcome

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def build_marker_table(cohort, fits=None, **settings):
    settings = InterpretationParameters(**{"resamples": 3} | settings)
    return find_biomarkers({"method": fits or make_uniform_importances(cohort)}, cohort, settings)


def get_selected(table):
    return set(table["feature"][table["selected"]])


def fit_marker_table(cohort):
    runs = cross_validate({"lasso": Lasso(), "ridge": Ridge()}, cohort, make_splits(cohort))
    return find_biomarkers(
        collect_importances(runs, Skipped("")), cohort, InterpretationParameters()
    )


def test_selection_is_stable_only_for_causal_features():
    rng = np.random.default_rng(0)
    values, signs = rng.standard_normal((200, 500)), [1, -1, 1, -1, 1]
    cohort = make_single_layer_cohort(
        values, make_toy_outcome("binary", 2 * values[:, :5] @ signs, rng)
    )
    for _, table in fit_marker_table(cohort).groupby("method"):
        causal = table.set_index("feature").loc[[f"x{j}" for j in range(5)]]
        assert causal["selected"].all() and (causal["frequency"] > 0.8).all()
        assert causal["direction"].tolist() == signs
        assert sorted(causal["rank"]) == [1, 2, 3, 4, 5]
    null_table = fit_marker_table(permute_outcome(cohort, 0))
    assert not null_table["selected"].any() and null_table["frequency"].max() < 0.5


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_causal_features_are_recovered(kind):
    causal = {feature for features in CAUSAL_FEATURES.values() for feature in features}
    selected = get_selected(build_marker_table(make_toy_cohort(500, kind)))
    assert causal <= selected and len(selected - causal) <= 1


def test_fdr_is_controlled_under_correlation():
    discovery_count = false_count = 0
    for seed in range(6):
        cohort, causal_markers = make_marker_cohort(seed, correlation=0.6, family_size=2)
        table = build_marker_table(cohort, resamples=1).query("selected")
        clumps = to_clumps(zip(table["layer"], table["feature"], strict=True))
        discovery_count += len(clumps)
        false_count += len(clumps - to_clumps(causal_markers))
    assert discovery_count >= 24 and false_count / discovery_count <= 0.1


def test_covariate_adjustment_removes_confounded_feature():
    rng = np.random.default_rng(0)
    age, values = rng.standard_normal(300), rng.standard_normal((300, 20))
    values[:, 0] += age
    cohort = make_single_layer_cohort(values, make_toy_outcome("binary", age, rng))
    assert get_selected(build_marker_table(cohort)) == {"x0"}
    assert not get_selected(
        build_marker_table(replace(cohort, covariates=pd.DataFrame({"age": age})))
    )


def simulate_age_confounding(rng, kind="binary"):
    """Simulate data in which only x0 is causal, and age confounds half of the features."""
    age, values = rng.standard_normal(800), rng.standard_normal((800, 60))
    values[:, 30:] += age[:, None]
    return age, values, make_toy_outcome(kind, age + values[:, 0] - 1, rng)


def test_missing_covariate_leaves_no_residual_confounding(caplog):
    age, values, outcome = simulate_age_confounding(np.random.default_rng(0))
    age[::2] = np.nan
    covariates = pd.DataFrame({"age": age, "of_another_layer": np.nan})
    table = build_marker_table(make_single_layer_cohort(values, outcome, covariates=covariates))
    assert get_selected(table) == {"x0"} and table["associated"].sum() <= 2
    assert "400 of 800 subjects with a missing covariate, most often 'age'" in caplog.text


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_outcome_dependent_missingness_causes_no_false_positives(kind):
    rng = np.random.default_rng(0)
    age, values, outcome = simulate_age_confounding(rng, kind)
    is_high_risk = outcome.values > np.quantile(outcome.values, 0.6)
    values[rng.random(values.shape) < 0.7 * is_high_risk[:, None]] = np.nan
    table = build_marker_table(
        make_single_layer_cohort(values, outcome, covariates=pd.DataFrame({"age": age}))
    )
    assert get_selected(table) == {"x0"} and table["associated"].sum() <= 2


def test_feature_observed_only_in_cases_is_not_tested():
    values, is_case = np.random.default_rng(0).standard_normal((400, 2)), np.arange(400) < 200
    age = is_case + values[:, 0]
    values[:, 0] = np.where(is_case, age, np.nan)
    cohort = make_single_layer_cohort(values, is_case, covariates=pd.DataFrame({"age": age}))
    assert build_marker_table(cohort).set_index("feature").loc["x0", "p_value"] == 1


def test_fixed_test_set_is_excluded_from_selection():
    rng, is_test = np.random.default_rng(0), np.arange(400) >= 250
    values = rng.standard_normal((400, 20))
    values[is_test, 1] += 3
    cohort = make_single_layer_cohort(
        values, make_toy_outcome("binary", values[:, 0] + 2 * is_test - 1, rng)
    )
    splits, skipped = [Split(0, 0, np.flatnonzero(~is_test), np.flatnonzero(is_test))], Skipped("")
    runs = cross_validate({"ridge": CovariancePredictor()}, cohort, splits)
    table = select_biomarkers(
        cohort, splits, skipped, skipped, runs, skipped, InterpretationParameters(), 0
    )
    assert get_selected(table) == {"x0"} and "x1" in get_selected(build_marker_table(cohort))


def test_grouping_prevents_pseudoreplication():
    cohort = make_family_cohort(
        make_toy_cohort(60, effect=0, missing=0), 5, np.random.default_rng(0)
    )
    assert not get_selected(build_marker_table(cohort))
    assert get_selected(build_marker_table(replace(cohort, groups=np.arange(300))))


def test_snps_in_ld_count_as_one_discovery():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, 0.3, (500, 30)).astype(float)
    for proxy in (9, 11, 12):
        calls[:, proxy] = np.where(rng.random(500) < 0.85, calls[:, 10], calls[:, proxy])
    features = make_toy_cohort().layers["dna"].features
    outcome = make_toy_outcome("binary", calls[:, 10] - 0.6, rng)
    layers = {"dna": Layer.from_array(calls, "variant", features)}
    cohort = Cohort(pd.RangeIndex(500), layers, outcome)
    table = build_marker_table(cohort)
    assert get_selected(table) == {"dna10"}
    proxies = {"dna9", "dna11", "dna12"}
    assert set(table.query("locus == 'dna10' and associated")["feature"]) == proxies | {"dna10"}
    without_lead = make_uniform_importances(cohort)[0].query("feature != 'dna10'")
    assert get_selected(build_marker_table(cohort, [without_lead])) < proxies


def test_degenerate_features_do_not_mask_marker():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((200, 10))
    values[:, 1], values[:, 2], values[:, 3] = values[:, 0], 5, np.nan
    cohort = make_single_layer_cohort(values, make_toy_outcome("binary", values[:, 0], rng))
    rare = Layer.from_array(np.where(np.c_[:200] < 4, values, np.nan), "protein")
    table = build_marker_table(replace(cohort, layers=cohort.layers | {"rare": rare}))
    assert get_selected(table) == {"x0"}
    assert table.query("locus == 'x0'")["feature"].tolist() == ["x0", "x1"]
    assert not table.isna().any(axis=None)


def test_selection_requires_majority_of_fits():
    cohort = make_toy_cohort(500)
    (importances,) = make_uniform_importances(cohort)
    table = build_marker_table(cohort, [importances, *[importances.query("feature != 'rna2'")] * 2])
    assert "rna3" in get_selected(table) and "rna2" not in get_selected(table)
    assert table.set_index("feature").loc["rna2", "frequency"] == pytest.approx(1 / 3)


def test_row_limit_preserves_selected_markers():
    table = build_marker_table(make_toy_cohort(500), rows_per_layer=1)
    assert ((table["rank"] == 1) | table["selected"]).all() and "rna3" in get_selected(table)


def test_mean_scores_are_ranked_within_layer():
    columns = ["layer", "feature", "score", "direction"]
    fits = [
        pd.DataFrame([("a", "x", 1, 1), ("a", "y", 3, 1), ("b", "z", 1, 0)], columns=columns),
        pd.DataFrame([("a", "x", 4, -1)], columns=columns),
    ]
    assert rank_features(fits).reset_index().to_numpy().tolist() == [
        ["a", "x", 2.5, -1, 1],
        ["a", "y", 1.5, 1, 2],
        ["b", "z", 0.5, 0, 1],
    ]


def test_variants_are_tested_against_phenotypes_without_outcome():
    cohort = replace(make_toy_cohort(400, missing=0), outcome=None)
    assert not get_selected(build_marker_table(cohort))
    protein = cohort.layers["protein"]
    values = protein.read()
    values[:, :2] += 0.6 * cohort.layers["dna"].read(np.r_[7])
    layers = cohort.layers | {"protein": Layer.from_array(values, "phenotype", protein.features)}
    assert get_selected(build_marker_table(replace(cohort, layers=layers))) == {
        "dna7",
        "protein0",
        "protein1",
    }
