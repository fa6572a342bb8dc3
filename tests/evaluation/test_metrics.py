import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn import metrics as sk

from omicweave.core.cohort import Outcome
from omicweave.evaluation.metrics import (
    compute_calibration_metrics,
    compute_metrics,
    compute_primary_metric,
    score_predictions,
)
from tests.toy import make_toy_outcome

fast_settings = settings(max_examples=10, deadline=None, derandomize=True)


def draw_sample(kind, seed, n=80):
    rng = np.random.default_rng(seed)
    risk = rng.standard_normal(n).round(1)  # with ties
    return make_toy_outcome(kind, risk, rng), risk, rng.exponential(size=n)


def compute_weighted_metrics(outcome, predicted, weights):
    return {k: v.item() for k, v in compute_metrics(outcome, predicted, weights[:, None]).items()}


@fast_settings
@given(st.integers(0, 10**6))
def test_binary_metrics_match_scikit_learn(seed):
    outcome, risk, weights = draw_sample("binary", seed)
    y, p, w = outcome.values, expit(risk), {"sample_weight": weights}
    assert compute_weighted_metrics(outcome, p[:, None], weights) == pytest.approx(
        {
            "auc": sk.roc_auc_score(y, p, **w),
            "accuracy": sk.accuracy_score(y, p > 0.5, **w),
            "balanced_accuracy": sk.balanced_accuracy_score(y, p > 0.5, **w),
            "f1": sk.f1_score(y, p > 0.5, **w),
            "precision": sk.precision_score(y, p > 0.5, **w),
            "recall": sk.recall_score(y, p > 0.5, **w),
            "specificity": sk.recall_score(y, p > 0.5, pos_label=0, **w),
            "pr_auc": sk.average_precision_score(y, p, **w),
            "brier": sk.brier_score_loss(y, p, **w),
            "log_loss": sk.log_loss(y, p, **w),
        }
    )


@fast_settings
@given(st.integers(0, 10**6))
def test_multiclass_metrics_are_macro_averages(seed):
    outcome, risk, weights = draw_sample("multiclass", seed)
    y, p, w = outcome.values, softmax(np.outer(risk, [-1, 0, 1]) + np.r_[0, 0.55, 0], 1), weights
    actual, y_pred = compute_weighted_metrics(outcome, p, w), p.argmax(axis=1)
    assert actual["auc"] == pytest.approx(
        sk.roc_auc_score(y, p, multi_class="ovr", sample_weight=w)
    )
    assert actual["f1"] == pytest.approx(sk.f1_score(y, y_pred, average="macro", sample_weight=w))
    assert actual["log_loss"] == pytest.approx(sk.log_loss(y, p, sample_weight=w))
    assert actual["brier"] == pytest.approx(sk.brier_score_loss(y, p, sample_weight=w))
    assert compute_primary_metric(outcome, p, w[:, None])["auc"] == pytest.approx(actual["auc"])


@fast_settings
@given(st.integers(0, 10**6))
def test_regression_metrics_match_scikit_learn(seed):
    outcome, risk, weights = draw_sample("continuous", seed)
    y, predicted = outcome.values, 50 + 8 * risk
    actual = compute_weighted_metrics(outcome, predicted[:, None], weights)
    assert actual["r2"] == pytest.approx(sk.r2_score(y, predicted, sample_weight=weights))
    assert actual["rmse"] ** 2 == pytest.approx(
        sk.mean_squared_error(y, predicted, sample_weight=weights)
    )
    unweighted = score_predictions(outcome, predicted[:, None])
    assert unweighted["correlation"] == pytest.approx(np.corrcoef(y, predicted)[0, 1])
    assert unweighted["calibration_slope"] == pytest.approx(np.polyfit(predicted, y, 1)[0])


@fast_settings
@given(st.integers(0, 10**6))
def test_c_index_matches_pairwise_count(seed):
    outcome, risk, weights = draw_sample("survival", seed)
    times, events = outcome.values.round(1), outcome.events > 0
    is_later = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = events[:, None] * is_later * np.outer(weights, weights)
    expected = np.sum(pairs * (np.sign(risk[:, None] - risk) + 1) / 2) / pairs.sum()
    tied = Outcome("survival", times, events=outcome.events)
    assert compute_weighted_metrics(tied, risk[:, None], weights)["c_index"] == pytest.approx(
        expected
    )


def test_calibration_slope_matches_statsmodels():
    outcome, risk, _ = draw_sample("binary", 0, n=600)
    predicted = expit(3 * risk - 1)[:, None]
    fit = sm.Logit(outcome.values, sm.add_constant(logit(predicted))).fit(disp=0, cov_type="HC0")
    assert score_predictions(outcome, predicted)["calibration_slope"] == pytest.approx(
        fit.params[1]
    )
    weights = np.random.default_rng(0).exponential(size=(600, 2000))
    slopes = compute_calibration_metrics(outcome, predicted, weights)["calibration_slope"]
    assert slopes.std() == pytest.approx(fit.bse[1], rel=0.1)


def test_calibration_error_equals_probability_difference():
    outcome = Outcome("binary", np.tile([0.0, 0, 0, 1], 25), ("no", "yes"))
    for probability, expected in ((0.25, 0), (0.65, 0.4)):
        scores = score_predictions(outcome, np.full((100, 1), probability))
        assert scores["calibration_error"] == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_undefined_single_class_metrics_are_nan():
    scores = score_predictions(
        Outcome("binary", np.zeros(9), ("no", "yes")), np.linspace(0, 1, 9)[:, None]
    )
    assert np.isnan(
        [scores[name] for name in ("auc", "pr_auc", "recall", "calibration_slope")]
    ).all()
    assert scores["accuracy"] == pytest.approx(5 / 9)
