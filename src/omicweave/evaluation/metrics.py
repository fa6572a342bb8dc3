"""Performance metrics, vectorized over sample weightings for fast bootstrapping.

The `compute_*` functions return one value per column of `weights`. An undefined metric, such as the
AUC of a single class, is NaN.
"""

from typing import Literal

import numpy as np
from scipy.special import expit, logit

from omicweave.core.cohort import Outcome

MetricValues = dict[str, np.ndarray]

PRIMARY_METRIC = {"binary": "auc", "multiclass": "auc", "continuous": "r2", "survival": "c_index"}
LOWER_IS_BETTER = ("brier", "log_loss", "calibration_error", "rmse", "mae")
METRIC_RANGES = {  # the default range is [0, 1]
    "brier": (0, 2),
    "log_loss": (0, np.inf),
    "r2": (-np.inf, 1),
    "rmse": (0, np.inf),
    "mae": (0, np.inf),
    "correlation": (-1, 1),
    "calibration_slope": (-np.inf, np.inf),
}
MIN_PROBABILITY = 1e-7
CALIBRATION_BIN_COUNT = 10
NEWTON_STEP_COUNT = 15


def score_predictions(outcome: Outcome, predicted: np.ndarray) -> dict[str, float]:
    """Compute all metrics with equal sample weights.

    Parameters
    ----------
    outcome : Outcome
        Observed outcome of the scored subjects.
    predicted : ndarray of shape (n_subjects, n_outputs)
        Output of `Predictor.predict_outcome`.

    Returns
    -------
    dict of str to float
        Values by metric name.
    """
    predicted, weights = np.asarray(predicted, float), np.ones((len(predicted), 1))
    metrics = compute_metrics(outcome, predicted, weights)
    metrics |= compute_calibration_metrics(outcome, predicted, weights)
    return {name: float(values[0]) for name, values in metrics.items()}


def compute_primary_metric(
    outcome: Outcome, predicted: np.ndarray, weights: np.ndarray
) -> MetricValues:
    """Compute the metric that ranks the methods; see `compute_metrics` for the arguments."""
    if not outcome.is_categorical:
        name = PRIMARY_METRIC[outcome.kind]
        return {name: compute_metrics(outcome, predicted, weights)[name]}
    columns = zip(get_class_indicators(outcome).T, predicted.T, strict=True)
    return {"auc": nanmean([_Ranking(*column, weights).compute_auc() for column in columns])}


def compute_metrics(outcome: Outcome, predicted: np.ndarray, weights: np.ndarray) -> MetricValues:
    """Compute the per-fold metrics. Per-class metrics are macro-averaged.

    Parameters
    ----------
    outcome : Outcome
        Observed outcome of the scored subjects.
    predicted : ndarray of shape (n_subjects, n_outputs)
        Output of `Predictor.predict_outcome`.
    weights : ndarray of shape (n_subjects, n_weightings)
        Sample weights.

    Returns
    -------
    dict of str to ndarray of shape (n_weightings,)
        Values by metric name.
    """
    if outcome.events is not None:
        from omicweave.stats.survival import compute_concordance_index  # numba is slow to import

        times, risks = outcome.values, predicted[:, 0]
        return {"c_index": compute_concordance_index(times, outcome.events, risks, weights)}
    weights = weights / weights.sum(axis=0)
    if outcome.is_categorical:
        return _compute_classification_metrics(outcome, predicted, weights)
    errors = predicted[:, 0] - outcome.values
    variance, pred_variance, covariance = _compute_moments(outcome.values, predicted[:, 0], weights)
    return {
        "r2": 1 - _divide(errors**2 @ weights, variance),
        "rmse": np.sqrt(errors**2 @ weights),
        "mae": np.abs(errors) @ weights,
        "correlation": _divide(covariance, np.sqrt(variance * pred_variance)),
    }


def compute_calibration_metrics(
    outcome: Outcome, predicted: np.ndarray, weights: np.ndarray
) -> MetricValues:
    """Compute the calibration metrics, which need the sample size of pooled folds.

    Parameters
    ----------
    outcome : Outcome
        Observed outcome of the scored subjects.
    predicted : ndarray of shape (n_subjects, n_outputs)
        Output of `Predictor.predict_outcome`.
    weights : ndarray of shape (n_subjects, n_weightings)
        Sample weights.

    Returns
    -------
    dict of str to ndarray of shape (n_weightings,)
        `calibration_error` (categorical outcomes) and `calibration_slope` (binary and continuous).
    """
    weights = weights / weights.sum(axis=0)
    if outcome.kind == "survival":
        return {}
    if outcome.kind == "continuous":
        _, pred_variance, covariance = _compute_moments(outcome.values, predicted[:, 0], weights)
        return {"calibration_slope": _divide(covariance, pred_variance)}
    errors = []
    for observed, probability in zip(get_class_indicators(outcome).T, predicted.T, strict=True):
        bins = assign_quantile_bins(probability, CALIBRATION_BIN_COUNT)
        in_bin = bins == np.c_[:CALIBRATION_BIN_COUNT]
        errors.append(np.abs((in_bin * (observed - probability)) @ weights).sum(axis=0))
    metrics = {"calibration_error": np.mean(errors, axis=0)}
    if outcome.kind == "binary":
        metrics["calibration_slope"] = _compute_logistic_slope(
            outcome.values, predicted[:, 0], weights
        )
    return metrics


def get_class_indicators(outcome: Outcome) -> np.ndarray:
    """Return one-hot labels of shape (n_subjects, n_outputs), aligned with the predictions."""
    return outcome.values[:, None] == np.arange(len(outcome.classes))[-outcome.n_outputs :]


def get_predicted_classes(predicted: np.ndarray) -> np.ndarray:
    """Convert probabilities of shape (n_subjects, n_outputs) to class indices."""
    return (predicted[:, 0] > 0.5).astype(int) if predicted.shape[1] == 1 else predicted.argmax(1)


def assign_quantile_bins(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Assign `values` to `n_bins` quantile bins; tied values get the same bin."""
    return np.searchsorted(np.quantile(values, np.arange(1, n_bins) / n_bins), values)


def nanmean(rows: list[np.ndarray] | np.ndarray) -> np.ndarray:
    """Compute the mean over the first axis, ignoring NaN, with no warning if all are NaN."""
    return _divide(np.nansum(rows, axis=0), np.sum(~np.isnan(rows), axis=0))


def _compute_classification_metrics(
    outcome: Outcome, predicted: np.ndarray, weights: np.ndarray
) -> MetricValues:
    classes = np.c_[: len(outcome.classes)]
    is_class, is_predicted = outcome.values == classes, get_predicted_classes(predicted) == classes
    support, predicted_weight = is_class @ weights, is_predicted @ weights
    true_positives = (is_class & is_predicted) @ weights
    class_slice = np.s_[-outcome.n_outputs :]  # the positive class, or every class
    recall = _divide(true_positives, support)
    nan_if_absent = np.where(support > 0, 1, np.nan)
    observed = get_class_indicators(outcome)
    rankings = [_Ranking(*column, weights) for column in zip(observed.T, predicted.T, strict=True)]
    probabilities = predicted if outcome.n_outputs > 1 else np.hstack([1 - predicted, predicted])
    true_probability = (probabilities * is_class.T).sum(axis=1)
    return {
        "auc": nanmean([ranking.compute_auc() for ranking in rankings]),
        "accuracy": true_positives.sum(axis=0),
        "balanced_accuracy": nanmean(recall),
        "f1": nanmean(
            (_divide(2 * true_positives, support + predicted_weight) * nan_if_absent)[class_slice]
        ),
        "precision": nanmean(
            (np.nan_to_num(_divide(true_positives, predicted_weight)) * nan_if_absent)[class_slice]
        ),
        "recall": nanmean(recall[class_slice]),
        "specificity": nanmean(
            _divide((~is_class & ~is_predicted) @ weights, ~is_class @ weights)[class_slice]
        ),
        "pr_auc": nanmean([ranking.compute_average_precision() for ranking in rankings]),
        "brier": ((predicted - observed) ** 2).sum(axis=1) @ weights,
        "log_loss": -np.log(np.maximum(true_probability, MIN_PROBABILITY)) @ weights,
    }


class _Ranking:
    """Weighted ranks of the positive subjects, for the ROC AUC and the average precision."""

    def __init__(self, positive: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(-predicted, kind="stable")
        positives, negatives = order[positive[order]], order[~positive[order]]
        self.weights = weights[positives]
        self.positive_keys, self.negative_keys = -predicted[positives], -predicted[negatives]
        self.cumulative_negatives = np.zeros((len(negatives) + 1, weights.shape[1]))
        np.cumsum(weights[negatives], axis=0, out=self.cumulative_negatives[1:])

    def compute_auc(self) -> np.ndarray:
        left, right = self._get_false_positives("left"), self._get_false_positives("right")
        false_positives = (left + right) / 2
        pair_weight = self.weights.sum(axis=0) * self.cumulative_negatives[-1]
        return 1 - _divide((self.weights * false_positives).sum(axis=0), pair_weight)

    def compute_average_precision(self) -> np.ndarray:
        last_tied = np.searchsorted(self.positive_keys, self.positive_keys, "right") - 1
        true_positives = np.cumsum(self.weights, axis=0)[last_tied]
        precision = true_positives / (true_positives + self._get_false_positives("right"))
        return _divide((self.weights * precision).sum(axis=0), self.weights.sum(axis=0))

    def _get_false_positives(self, side: Literal["left", "right"]) -> np.ndarray:
        indices = np.searchsorted(self.negative_keys, self.positive_keys, side)
        return self.cumulative_negatives[indices]


def _compute_logistic_slope(
    observed: np.ndarray, probability: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Regress the outcome on the predicted log odds, with one Newton step per weighting."""
    logits = logit(np.clip(probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    cases, controls = logits[observed == 1], logits[observed == 0]
    if not (
        cases.min(initial=np.inf) < controls.max(initial=-np.inf)
        and controls.min(initial=np.inf) < cases.max(initial=-np.inf)
    ):
        return np.full(weights.shape[1], np.nan)  # separated or constant: no finite slope
    X = np.column_stack([np.ones(len(logits)), (logits - logits.mean()) / logits.std()])
    coefficients = np.zeros(2)
    for _ in range(NEWTON_STEP_COUNT):
        fitted_means = expit(X @ coefficients)
        hessian = (X.T * fitted_means * (1 - fitted_means)) @ X / len(X)
        influence = np.linalg.solve(hessian, X.T * (observed - fitted_means))
        coefficients += influence.mean(axis=1)
    return (coefficients[1] + influence[1] @ weights) / logits.std()


def _compute_moments(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return the weighted variances of `x` and `y`, and their covariance."""
    x, y = x - x[0], y - y[0]  # a constant gets exactly zero variance
    pairs = ((x, x), (y, y), (x, y))
    return [(u * v) @ weights - (u @ weights) * (v @ weights) for u, v in pairs]


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
