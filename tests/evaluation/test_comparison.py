from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from omicweave.core.errors import UserError
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.evaluation.comparison import evaluate_runs
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.tables import build_prediction_table
from omicweave.parameters.evaluation import EvaluationParameters
from tests.evaluation.helpers import (
    CovariancePredictor,
    make_family_cohort,
    make_single_layer_cohort,
    make_splits,
)
from tests.toy import make_toy_cohort

FAST_PARAMETERS = EvaluationParameters(bootstraps=200, permutations=199)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def run_cv(cohort, splits=None, parameters=FAST_PARAMETERS):
    predictors = {
        "ridge": CovariancePredictor(0.3),
        "weave": CovariancePredictor(),
        "covariates_only": CovariancePredictor(0),
        "transfuse": Skipped("There is no prior."),
    }
    splits = splits or make_splits(cohort)
    runs = cross_validate(predictors, cohort, splits, refit_on_complete=["weave"])
    return build_prediction_table(runs, cohort), *evaluate_runs(runs, cohort, parameters)


def get_row(table, **filters):
    (index,) = np.flatnonzero((table[list(filters)] == pd.Series(filters)).all(axis=1))
    return table.iloc[index]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_comparison_supports_outcome_kind(kind):
    cohort = make_toy_cohort(300, kind)
    predictions, metrics, result = run_cv(cohort, make_splits(cohort, repeats=2))
    assert list(predictions)[:7] == [
        *["subject", "method", "repeat", "fold", "complete", "observed", "predicted"]
    ]
    assert len(predictions) == 3 * 2 * 300
    assert (metrics["low"] <= metrics["mean"]).all() and (metrics["mean"] <= metrics["high"]).all()
    null_score = get_row(result.null_model_scores, subjects="all", metric=result.metric)["value"]
    assert (
        get_row(metrics, method="weave", subjects="all", metric=result.metric)["low"] > null_score
    )
    assert get_row(result.signal, method="weave")["p_value"] == 1 / 200
    assert get_row(result.controls, question="covariates", subjects="all")["q_value"] < 0.05
    assert get_row(result.ablations, layers="only dna", subjects="all")["high"] < 0
    assert result.patterns.query("method == 'weave'")["n"].sum() == 300
    bins = result.calibration.query("method == 'weave'")
    assert bins["predicted"].corr(bins["observed"]) > 0.6
    assert (result.reference, result.warnings) == ("weave", [])
    assert result.skipped == {"transfuse": "There is no prior."}


def test_metrics_match_prediction_table():
    predictions, metrics, result = run_cv(make_toy_cohort())
    complete = predictions.query("method == 'weave' and complete")
    folds = [roc_auc_score(f["observed"], f["predicted"]) for _, f in complete.groupby("fold")]
    auc = get_row(metrics, method="weave", subjects="complete", metric="auc")
    assert not auc["pooled"]
    assert (auc["mean"], auc["n"]) == (pytest.approx(np.mean(folds)), len(complete))
    curve = result.roc.query("method == 'weave'")
    area = np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"])
    assert area == pytest.approx(get_row(result.signal, method="weave")["mean"], abs=0.01)


def test_incomplete_subjects_control_equals_gain_over_complete_cases():
    cohort = make_toy_cohort(missing=0.4)
    runs = cross_validate(
        {"weave": CovariancePredictor()}, cohort, make_splits(cohort), train_on="complete"
    )
    complete_case, result = evaluate_runs(runs, cohort, FAST_PARAMETERS)[1], run_cv(cohort)[2]
    gain = get_row(result.signal, method="weave")["mean"] - complete_case.signal["mean"].item()
    control = get_row(result.controls, question="incomplete_subjects", subjects="all")
    assert control["difference"] == pytest.approx(gain)


def test_corrected_t_statistic_applies_variance_inflation():
    cohort, filters = make_toy_cohort(), {"method": "ridge", "subjects": "all", "metric": "brier"}
    corrected = run_cv(cohort)[2]
    parameters = FAST_PARAMETERS.model_copy(update={"test": "plain"})
    uncorrected = run_cv(cohort, parameters=parameters)[2]
    folds = uncorrected.folds.query("subjects == 'all' and metric == 'brier'").groupby("method")[
        "value"
    ]
    t_test = stats.ttest_rel(folds.get_group("ridge"), folds.get_group("weave"))
    actual = get_row(uncorrected.comparisons, **filters)
    assert actual["p_value"] == pytest.approx(t_test.pvalue)
    assert (actual["low"], actual["high"]) == pytest.approx(t_test.confidence_interval())
    assert actual["effect_size"] == pytest.approx(t_test.statistic / np.sqrt(5))
    expected = 2 * stats.t.sf(abs(t_test.statistic) / 1.5, 4)
    assert get_row(corrected.comparisons, **filters)["p_value"] == pytest.approx(expected)
    assert "optimistic" in uncorrected.warnings[-1]
    tied = get_row(corrected.comparisons, **filters | {"metric": "auc"})
    assert tied["difference"] == 0 and np.isnan(tied["p_value"])


def test_imbalanced_null_cohort_emits_warnings():
    rng = np.random.default_rng(1)
    cohort = make_single_layer_cohort(rng.standard_normal((400, 30)), np.arange(400) < 20)
    _, metrics, result = run_cv(cohort)
    scores = metrics.query("method == 'weave' and subjects == 'all'").set_index("metric")["mean"]
    null_score = result.null_model_scores.query("subjects == 'all'").set_index("metric")["value"]
    assert scores[["accuracy", "balanced_accuracy"]].tolist() == pytest.approx([0.95, 0.5])
    assert null_score[["accuracy", "pr_auc", "brier"]].tolist() == pytest.approx(
        [0.95, 0.05, 0.0475]
    )
    assert "no evidence of signal" in result.warnings[0] and "one class" in result.warnings[1]


def test_single_split_uses_bootstrap_test():
    cohort = make_toy_cohort()
    predictions, _, result = run_cv(cohort, make_splits(cohort, folds=2)[:1])
    assert result.test == "bootstrap" and len(predictions) == 3 * 100
    assert get_row(result.controls, question="covariates", subjects="all")["p_value"] < 0.001


def test_leave_one_out_is_pooled():
    cohort, indices = make_toy_cohort(40, effect=3, missing=0), np.arange(40)
    splits = [Split(0, k, np.delete(indices, k), indices[[k]]) for k in indices]
    predictions, metrics, result = run_cv(cohort, splits)
    weave = predictions.query("method == 'weave'")
    auc = get_row(metrics, method="weave", subjects="all", metric="auc")["mean"]
    assert auc == pytest.approx(roc_auc_score(weave["observed"], weave["predicted"]))
    assert metrics["pooled"].all() and any("pooled" in warning for warning in result.warnings)


def test_missing_class_pools_folds():
    cohort = make_toy_cohort(300, "multiclass")
    splits = make_splits(cohort)
    values, test_indices = cohort.target.values.copy(), splits[0].test
    values[test_indices] = np.where(
        cohort.complete_mask[test_indices], values[test_indices] % 2, values[test_indices]
    )
    metrics = run_cv(replace(cohort, outcome=replace(cohort.target, values=values)), splits)[1]
    assert get_row(metrics, method="weave", subjects="complete", metric="auc")["pooled"]
    assert not get_row(metrics, method="weave", subjects="all", metric="auc")["pooled"]


def test_grouped_duplicates_do_not_narrow_interval():
    copies = make_family_cohort(make_toy_cohort(100), 4, np.random.default_rng(0))
    splits, widths = make_splits(copies), []
    for cohort in (copies, replace(copies, groups=np.arange(400))):
        auc = get_row(run_cv(cohort, splits)[1], method="weave", subjects="all", metric="auc")
        widths.append(auc["high"] - auc["low"])
    assert widths[0] / widths[1] == pytest.approx(2, abs=0.4)


def test_cohort_without_complete_cases_is_scored():
    _, metrics, result = run_cv(make_toy_cohort().mask_layers(["dna"]))
    assert set(metrics["subjects"]) == {"all"} and "every layer" in result.warnings[0]


def test_too_few_test_subjects_raise():
    with pytest.raises(UserError, match="only 4 subjects are held out"):
        run_cv(make_toy_cohort(), [Split(0, 0, np.arange(4, 200), np.arange(4))])


def test_held_out_site_has_nonzero_interval_width():
    site = np.arange(200) // 50
    cohort = replace(make_toy_cohort(missing=0), groups=site)
    splits = [Split(0, k, np.flatnonzero(site != k), np.flatnonzero(site == k)) for k in range(4)]
    for subset in (splits, splits[:1]):
        _, metrics, result = run_cv(cohort, subset)
        auc = get_row(metrics, method="weave", subjects="all", metric="auc")
        assert auc["high"] - auc["low"] > 0.05
    assert "under 5 groups" in result.warnings[-1]
    assert get_row(result.controls, question="covariates", subjects="all")["p_value"] < 0.01


def test_interval_includes_between_site_variance():
    rng, site = np.random.default_rng(0), np.arange(2000) // 500
    values = rng.standard_normal((2000, 1))
    cohort = make_single_layer_cohort(
        values, site * values[:, 0] > rng.standard_normal(2000), groups=site
    )
    splits = [Split(0, k, np.flatnonzero(site != k), np.flatnonzero(site == k)) for k in range(4)]
    _, metrics, result = run_cv(cohort, splits)
    folds = result.folds.query("method == 'weave' and subjects == 'all' and metric == 'auc'")
    low = stats.ttest_1samp(folds["value"], 0).confidence_interval().low
    assert get_row(metrics, method="weave", subjects="all", metric="auc")["low"] == pytest.approx(
        low
    )


@pytest.mark.parametrize("method", ["lasso", "covariates_only", "rewired", "custom"])
def test_single_method_becomes_reference(method):
    cohort = make_toy_cohort()
    predictors = {"weave": CovariancePredictor(), method: CovariancePredictor()}
    runs = cross_validate(predictors, cohort, make_splits(cohort), methods=[method])
    metrics, result = evaluate_runs(runs, cohort, FAST_PARAMETERS)
    assert set(metrics["method"]) == {method} == {result.reference}
    assert result.comparisons.empty and result.controls.empty and list(result.skipped) == ["weave"]
