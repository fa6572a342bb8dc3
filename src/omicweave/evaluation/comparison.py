"""Evaluation of out-of-fold predictions: metrics, paired tests, controls and warnings."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.errors import UserError
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped, get_skip_reasons
from omicweave.evaluation import tables
from omicweave.evaluation.metrics import (
    PRIMARY_METRIC,
    compute_calibration_metrics,
    compute_metrics,
    compute_primary_metric,
)
from omicweave.evaluation.results import EvaluationResult, MethodRun, TableRow, get_completed_runs
from omicweave.evaluation.scoring import (
    MIN_FOLD_SIZE,
    MIN_SCORED_SUBJECTS,
    FoldScorer,
    draw_bootstrap_weights,
)
from omicweave.evaluation.significance import compute_out_of_fold_p_values
from omicweave.evaluation.tables import MethodEstimates, build_contrast_table
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.stats.glm import encode_outcome

SUMMARY_COLUMNS = ["metric", "mean", "low", "high", "n"]
MAX_REPORTED_PATTERNS = 16


class MethodComparison:
    """Metric estimates of each method, on all held-out subjects and on the complete cases.

    Parameters
    ----------
    runs : mapping of str to MethodRun
        Completed runs on identical splits.
    cohort : Cohort
        Study cohort.
    parameters : EvaluationParameters
        Bootstrap count, confidence level and test.
    seed : int
        Bootstrap seed.

    Attributes
    ----------
    scorers : dict of str to FoldScorer
        Scorers of the subsets "complete" (if scorable) and "all".
    estimates : dict
        `MetricEstimate` by subset, method and metric.

    Raises
    ------
    UserError
        If the held-out subjects are too few or have a constant outcome.
    """

    def __init__(
        self,
        runs: Mapping[str, MethodRun],
        cohort: Cohort,
        parameters: EvaluationParameters,
        seed: int,
    ) -> None:
        self.runs, self.cohort = runs, cohort
        self.splits = next(iter(runs.values())).splits
        weights = draw_bootstrap_weights(cohort, parameters.bootstraps, seed)
        self.make_scorer = partial(
            FoldScorer, cohort, self.splits, bootstrap_weights=weights, parameters=parameters
        )
        self.subject_masks = {"complete": cohort.complete_mask, "all": np.ones(len(cohort), bool)}
        scorers = {name: self.make_scorer(mask) for name, mask in self.subject_masks.items()}
        if not scorers["all"].is_scorable:
            raise UserError(
                f"parameters.yml, evaluation: only {scorers['all'].n_subjects} subjects are held "
                f"out; scoring requires at least {MIN_SCORED_SUBJECTS}, with non-constant outcomes."
            )
        self.scorers = {name: scorer for name, scorer in scorers.items() if scorer.is_scorable}
        self.estimates = {
            subjects: {
                name: scorer.compute_estimates(run.predictions, compute_metrics)
                for name, run in runs.items()
            }
            for subjects, scorer in self.scorers.items()
        }

    def build_metrics_table(self) -> pd.DataFrame:
        """Build the metrics.csv table. Calibration metrics always use pooled folds."""
        rows = []
        for method, run in self.runs.items():
            for subjects, scorer in self.scorers.items():
                pooled = self.make_scorer(self.subject_masks[subjects], pooled=True)
                calibration = pooled.compute_estimates(run.predictions, compute_calibration_metrics)
                fold_estimates = self.estimates[subjects][method]
                for source, estimates in ((scorer, fold_estimates), (pooled, calibration)):
                    rows += [
                        {"method": method, "subjects": subjects}
                        | source.summarize_estimate(estimate)
                        | {"pooled": source.is_pooled}
                        for estimate in estimates.values()
                        if not np.isnan(estimate.mean)
                    ]
        return pd.DataFrame(rows)

    def collect_subset_rows(
        self, iter_rows: Callable[[FoldScorer, MethodEstimates], Iterable[TableRow]]
    ) -> list[TableRow]:
        """Collect the rows of `iter_rows` for each subset, adding a `subjects` column."""
        return [
            row | {"subjects": subjects}
            for subjects, scorer in self.scorers.items()
            for row in iter_rows(scorer, self.estimates[subjects])
        ]

    def build_method_table(
        self, iter_rows: Callable[[MethodRun, Outcome], Iterable[TableRow]], columns: list[str]
    ) -> pd.DataFrame:
        """Build a table of `method` and `columns` from the rows of `iter_rows` for each method."""
        rows = [
            row | {"method": method}
            for method, run in self.runs.items()
            for row in iter_rows(run, self.cohort.target)
        ]
        return pd.DataFrame(rows, columns=["method", *columns])

    def build_missingness_table(self) -> pd.DataFrame:
        """Score the most frequent missingness patterns, with pooled folds."""
        patterns, metric = self.cohort.patterns, PRIMARY_METRIC[self.cohort.target.kind]
        levels, counts = np.unique(patterns[self.cohort.target.labelled_mask], return_counts=True)
        rows = []
        for pattern in levels[np.argsort(-counts, kind="stable")[:MAX_REPORTED_PATTERNS]]:
            scorer = self.make_scorer(patterns == pattern, pooled=True)
            for method, run in self.runs.items():
                row: TableRow = {"method": method, "pattern": pattern, "metric": metric}
                row["n"] = scorer.n_subjects
                if scorer.is_scorable:
                    estimates = scorer.compute_estimates(run.predictions, compute_primary_metric)
                    row |= scorer.summarize_estimate(estimates[metric])
                rows.append(row)
        return pd.DataFrame(rows, columns=["method", "pattern", *SUMMARY_COLUMNS])


def evaluate_runs(
    runs: Mapping[str, MethodRun | Skipped],
    cohort: Cohort,
    parameters: EvaluationParameters,
    seed: int = 0,
) -> tuple[pd.DataFrame, EvaluationResult]:
    """Score and compare cross-validated methods.

    Parameters
    ----------
    runs : mapping of str to MethodRun or Skipped
        Runs by method name; at least one must be completed.
    cohort : Cohort
        Study cohort.
    parameters : EvaluationParameters
        The `evaluation` parameter section.
    seed : int, default=0
        Seed of the bootstrap and the permutation tests.

    Returns
    -------
    metrics : DataFrame
        Contents of metrics.csv.
    result : EvaluationResult
        All other evaluation tables.
    """
    metrics, comparison = score_runs(runs, cohort, parameters, seed)
    return metrics, compare_runs(runs, comparison, parameters, seed)


@threadpool_limits.wrap(limits=1)  # makes rounding independent of the thread count
def score_runs(
    runs: Mapping[str, MethodRun | Skipped],
    cohort: Cohort,
    parameters: EvaluationParameters,
    seed: int,
) -> tuple[pd.DataFrame, MethodComparison]:
    """Return the metrics table, and the underlying estimates; see `evaluate_runs`."""
    comparison = MethodComparison(get_completed_runs(runs), cohort, parameters, seed)
    return comparison.build_metrics_table(), comparison


@threadpool_limits.wrap(limits=1)
def compare_runs(
    runs: Mapping[str, MethodRun | Skipped],
    comparison: MethodComparison,
    parameters: EvaluationParameters,
    seed: int,
) -> EvaluationResult:
    """Run the paired and permutation tests on the estimates of `score_runs`."""
    completed, cohort = comparison.runs, comparison.cohort
    metric = PRIMARY_METRIC[cohort.target.kind]
    reference = parameters.reference if parameters.reference in completed else next(iter(completed))
    classes = comparison.build_method_table(
        tables.iter_class_rows, ["outcome", "observed", "predicted"]
    )
    p_values = compute_out_of_fold_p_values(completed, cohort, parameters.permutations, seed)
    signal = pd.DataFrame(
        {
            "method": method,
            "metric": metric,
            "mean": comparison.estimates["all"][method][metric].mean,
            "p_value": p_value,
            "one_class": (classes["predicted"][classes["method"] == method] == 1).any(),
        }
        for method, p_value in p_values.items()
    )
    return EvaluationResult(
        metric=metric,
        reference=reference,
        test=comparison.scorers["all"].test_method,
        warnings=list(
            _iter_warnings(comparison, signal.set_index("method").loc[reference], parameters)
        ),
        skipped=get_skip_reasons(runs),
        null_model_scores=pd.DataFrame(comparison.collect_subset_rows(_iter_null_model_rows)),
        signal=signal,
        classes=classes,
        folds=pd.DataFrame(comparison.collect_subset_rows(_iter_fold_rows)),
        comparisons=build_contrast_table(
            comparison.collect_subset_rows(
                partial(tables.iter_comparison_rows, reference=reference)
            ),
            ["reference", "method", "subjects", "metric"],
            family=["subjects", "metric"],
        ),
        controls=build_contrast_table(
            comparison.collect_subset_rows(
                partial(tables.iter_control_rows, runs=completed, reference=reference)
            ),
            ["question", "method", "against", "subjects", "metric"],
            family=["subjects"],
        ),
        ablations=build_contrast_table(
            comparison.collect_subset_rows(partial(tables.iter_ablation_rows, runs=completed)),
            ["method", "layers", "subjects", "metric", "mean"],
            family=["method", "subjects"],
        ),
        patterns=comparison.build_missingness_table(),
        calibration=comparison.build_method_table(
            partial(tables.iter_calibration_rows, confidence=parameters.confidence),
            ["outcome", "bin", "n", "predicted", "observed", "low", "high"],
        ),
        roc=comparison.build_method_table(
            tables.iter_roc_rows, ["false_positive_rate", "true_positive_rate"]
        ),
    )


def _iter_fold_rows(scorer: FoldScorer, estimates: MethodEstimates) -> Iterator[TableRow]:
    for method, metrics in estimates.items():
        for metric, estimate in metrics.items():
            row_key = {"method": method, "metric": metric}
            fold_keys = scorer.split_indices_by_fold
            for (repeat, fold), value in zip(fold_keys, estimate.fold_values, strict=True):
                yield row_key | {"repeat": repeat, "fold": fold, "value": value}


def _iter_null_model_rows(scorer: FoldScorer, _: MethodEstimates) -> Iterator[TableRow]:
    predictions = [_predict_null_model(scorer.outcome, split) for split in scorer.splits]
    for metric, estimate in scorer.compute_estimates(predictions, compute_metrics).items():
        value = 0.5 if metric in ("auc", "c_index") else estimate.mean  # pooling would bias these
        if not np.isnan(value):
            yield {"metric": metric, "value": value, "n": scorer.n_subjects}


def _predict_null_model(outcome: Outcome, split: Split) -> np.ndarray:
    """Predict the training prevalence or mean for each test subject."""
    train_outcome = outcome.take(split.train[outcome.labelled_mask[split.train]])
    return np.tile(encode_outcome(train_outcome).mean(axis=0), (len(split.test), 1))


def _iter_warnings(
    comparison: MethodComparison, reference: pd.Series, parameters: EvaluationParameters
) -> Iterator[str]:
    if reference["p_value"] >= 1 - parameters.confidence:
        yield (
            f"There is no evidence of signal: {reference.name} does not predict held-out subjects "
            f"better than chance (permutation p = {reference['p_value']:.2f})."
        )
    if reference["one_class"]:
        yield (
            f"{reference.name} predicts one class for every subject, so its accuracy only reflects "
            "the class prevalence; use the balanced accuracy, PR-AUC and Brier score."
        )
    if "complete" not in comparison.scorers:
        yield "Too few held-out subjects have every layer for a complete-case evaluation."
    for subjects, scorer in comparison.scorers.items():
        if scorer.is_pooled:
            yield (
                f"Some folds have too few {'subjects' if subjects == 'all' else 'complete cases'} "
                "or lack a class, so the folds are pooled for scoring, which tends to bias a weak "
                "method's score downwards."
            )
    scorer = comparison.scorers["all"]
    if scorer.has_few_groups and scorer.test_method == "bootstrap":
        yield (
            f"The held-out subjects are in under {MIN_FOLD_SIZE} groups, so the intervals and "
            "tests assume independent subjects, and do not generalize to other groups."
        )
    if parameters.test == "plain":
        yield "The uncorrected t-test ignores the overlap of the training sets, and is optimistic."
