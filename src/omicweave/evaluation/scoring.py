"""Scoring of out-of-fold predictions, with confidence intervals and paired tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.splitting import Split
from omicweave.evaluation.metrics import LOWER_IS_BETTER, METRIC_RANGES, MetricValues, nanmean
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.stats.resampling import Contrast, run_bootstrap_t_test, run_resampled_t_test

MetricFunction = Callable[[Outcome, np.ndarray, np.ndarray], MetricValues]

MIN_SCORED_SUBJECTS = 10
MIN_FOLD_SIZE = 5
POOLED_FOLD_INDEX = -1


@dataclass(frozen=True, eq=False)
class MetricEstimate:
    """Per-fold values and bootstrap distribution of one metric."""

    metric: str
    fold_values: np.ndarray
    """One value per entry of `FoldScorer.split_indices_by_fold`."""
    bootstrap_means: np.ndarray
    """Mean over folds under each bootstrap weighting."""

    @property
    def mean(self) -> float:
        """Mean over the folds in which the metric is defined."""
        return float(nanmean(self.fold_values))


def draw_bootstrap_weights(cohort: Cohort, count: int, seed: int) -> np.ndarray:
    """Draw Bayesian bootstrap weights, which are positive and so retain every class.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    count : int
        Number of bootstrap replicates.
    seed : int
        Random seed.

    Returns
    -------
    ndarray of shape (n_subjects, count + 1)
        A column of ones for the point estimate, then one column per replicate.
    """
    weights = np.random.default_rng(seed).standard_exponential((len(cohort), count + 1))
    weights[:, 0] = 1
    return weights


def get_cv_inflation_factor(splits: Sequence[Split]) -> float:
    """Return the correction factor for a standard error that treats predictions as fixed.

    In cross-validation each pair of subjects occurs twice on opposite sides of a split, which at
    most doubles the variance of a linear model's score. A single split needs no correction.
    """
    return np.sqrt(2) if len(splits) > 1 else 1.0


class FoldScorer:
    """Scorer for a subset of subjects: per fold, or pooled if a fold is too small.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    splits : sequence of Split
        Cross-validation splits.
    mask : ndarray of bool of shape (n_subjects,)
        Subjects to score.
    bootstrap_weights : ndarray of shape (n_subjects, n_bootstraps + 1)
        Output of `draw_bootstrap_weights`.
    parameters : EvaluationParameters
        Confidence level and test.
    pooled : bool, default=False
        Whether to pool each repeat's folds regardless of their size.

    Attributes
    ----------
    is_scorable : bool
        Whether there are at least `MIN_SCORED_SUBJECTS` subjects with a non-constant outcome.
    is_pooled : bool
        Whether the folds are pooled.
    split_indices_by_fold : dict of (int, int) to list of int
        Indices of the splits that are scored together, by (repeat, fold).
    has_few_groups : bool
        Whether a scored fold has fewer than `MIN_FOLD_SIZE` groups.
    """

    def __init__(
        self,
        cohort: Cohort,
        splits: Sequence[Split],
        mask: np.ndarray,
        bootstrap_weights: np.ndarray,
        parameters: EvaluationParameters,
        pooled: bool = False,
    ) -> None:
        self.outcome, self.splits, self.parameters = cohort.target, splits, parameters
        self.bootstrap_weights = bootstrap_weights
        self.test_masks = [mask[split.test] for split in splits]
        test_sets = [split.test[mask[split.test]] for split in splits]
        subjects = np.unique(np.concatenate(test_sets))
        self.n_subjects = len(subjects)
        self.is_scorable = self._can_score(subjects, MIN_SCORED_SUBJECTS)
        self.is_pooled = pooled or not all(self._can_score(i, MIN_FOLD_SIZE) for i in test_sets)
        if self.outcome.is_categorical:  # a fold without a rare class has an optimistic score
            class_counts = {len(np.unique(self.outcome.values[i])) for i in [subjects, *test_sets]}
            self.is_pooled |= len(class_counts) > 1
        self.split_indices_by_fold: dict[tuple[int, int], list[int]] = {}
        for index, split in enumerate(splits):
            key = (split.repeat, POOLED_FOLD_INDEX if self.is_pooled else split.fold)
            self.split_indices_by_fold.setdefault(key, []).append(index)
        self.subject_indices = [
            np.concatenate([test_sets[i] for i in indices])
            for indices in self.split_indices_by_fold.values()
        ]
        group_indices = np.unique(cohort.groups, return_inverse=True)[1]
        group_counts = [len(np.unique(group_indices[i])) for i in self.subject_indices]
        self.has_few_groups = min(group_counts) < MIN_FOLD_SIZE
        # Resampling one or two groups gives no variance estimate, so subjects are resampled.
        self.cluster_indices = np.arange(len(cohort)) if self.has_few_groups else group_indices
        self.n_clusters = len(np.unique(self.cluster_indices[subjects]))

    @property
    def test_method(self) -> str:
        """Paired test in use: "bootstrap", "corrected" or "plain"."""
        use_bootstrap = self.is_pooled or len(self.split_indices_by_fold) == 1
        return "bootstrap" if use_bootstrap else self.parameters.test

    def compute_estimates(
        self, predictions: Sequence[np.ndarray], metric_function: MetricFunction
    ) -> dict[str, MetricEstimate]:
        """Evaluate metrics on each fold under all bootstrap weightings.

        Parameters
        ----------
        predictions : sequence of ndarray of shape (n_test, n_outputs)
            Test set predictions, one array per split.
        metric_function : callable
            Function with the signature of `compute_metrics`.

        Returns
        -------
        dict of str to MetricEstimate
            Estimates by metric name.
        """
        fold_metrics = [
            metric_function(
                self.outcome.take(subjects),
                np.concatenate([predictions[i][self.test_masks[i]] for i in fold], dtype=float),
                self.bootstrap_weights[self.cluster_indices[subjects]],
            )
            for fold, subjects in zip(
                self.split_indices_by_fold.values(), self.subject_indices, strict=True
            )
        ]
        metric_values = {
            name: np.array([fold[name] for fold in fold_metrics]) for name in fold_metrics[0]
        }
        return {
            name: MetricEstimate(name, values[:, 0], nanmean(values[:, 1:]))
            for name, values in metric_values.items()
        }

    def summarize_estimate(self, estimate: MetricEstimate) -> dict[str, str | float]:
        """Return `metric`, `mean`, the confidence limits `low` and `high`, and `n`."""
        tail_mass = (1 - self.parameters.confidence) / 2
        low, median, high = np.quantile(estimate.bootstrap_means, [tail_mass, 0.5, 1 - tail_mass])
        margins = get_cv_inflation_factor(self.splits) * (np.array([low, high]) - median)
        limits = estimate.mean + margins
        if self.has_few_groups and not self.is_pooled:  # add the between-group variance
            repeat_count = len({repeat for repeat, _ in self.split_indices_by_fold})
            # Repeats reuse the same groups, so they add no independent observations.
            overlap = (repeat_count - 1) / len(self.split_indices_by_fold)
            interval = run_resampled_t_test(
                estimate.fold_values, overlap, self.parameters.confidence
            )
            limits = np.array([np.fmin(limits[0], interval.low), np.fmax(limits[1], interval.high)])
        low, high = np.clip(limits, *METRIC_RANGES.get(estimate.metric, (0, 1)))
        low, high = min(low, estimate.mean), max(high, estimate.mean)
        return {
            "metric": estimate.metric,
            "mean": estimate.mean,
            "low": low,
            "high": high,
            "n": self.n_subjects,
        }

    def compare_estimates(self, estimate: MetricEstimate, baseline: MetricEstimate) -> Contrast:
        """Run a paired test; a positive difference favours `estimate` over `baseline`."""
        sign = -1 if estimate.metric in LOWER_IS_BETTER else 1
        confidence = self.parameters.confidence
        if self.test_method == "bootstrap":
            differences = estimate.bootstrap_means - baseline.bootstrap_means
            standard_error = get_cv_inflation_factor(self.splits) * np.std(differences)
            difference = sign * (estimate.mean - baseline.mean)
            return run_bootstrap_t_test(difference, standard_error, self.n_clusters, confidence)
        n_test = sum(len(split.test) for split in self.splits)
        n_train = sum(self.outcome.labelled_mask[split.train].sum() for split in self.splits)
        overlap = n_test / n_train if self.test_method == "corrected" else 0
        differences = sign * (estimate.fold_values - baseline.fold_values)
        return run_resampled_t_test(differences, overlap, confidence)

    def _can_score(self, subjects: np.ndarray, min_count: int) -> bool:
        """Return whether the primary metric is defined on `subjects`."""
        outcome = self.outcome.take(subjects)
        if len(subjects) < min_count:
            return False
        return bool(np.ptp(outcome.values) > 0 and (outcome.events is None or outcome.events.any()))
