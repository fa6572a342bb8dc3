"""Cross-validated comparison of predictors, for scripts and notebooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped, get_skip_reasons
from omicweave.evaluation.comparison import evaluate_runs
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.results import EvaluationResult, MethodRuns, get_completed_runs
from omicweave.evaluation.splitters import CustomFolds, make_custom_splits
from omicweave.evaluation.tables import build_prediction_table
from omicweave.interpretation.biomarkers import collect_importances, find_biomarkers
from omicweave.models.base import Predictor
from omicweave.models.sklearn_adapter import ScikitLearn
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.parameters.methods import BUILTIN_METHODS
from omicweave.preprocessing.ingestion.folds import make_folds


@dataclass(frozen=True, eq=False)
class ComparisonResults:
    """Result of `compare`.

    Attributes
    ----------
    metrics : DataFrame
        Contents of metrics.csv.
    predictions : DataFrame
        Contents of predictions.csv.
    evaluation : EvaluationResult
        Paired tests, controls, ablations and curves.
    cohort : Cohort
        Cohort that was cross-validated.
    runs : dict of str to MethodRun or Skipped
        Per-fold outputs by method name.
    seed : int
        Random seed of the comparison.
    """

    metrics: pd.DataFrame
    predictions: pd.DataFrame
    evaluation: EvaluationResult
    cohort: Cohort
    runs: MethodRuns
    seed: int

    def biomarkers(self, **interpretation: Any) -> pd.DataFrame:
        """Compute the biomarkers.csv table. Keywords are keys of the `interpretation` section."""
        importances = collect_importances(self.runs, Skipped("No association study was run."))
        parameters = InterpretationParameters(**interpretation)
        return find_biomarkers(importances, self.cohort, parameters, self.seed)


def compare(
    cohort: Cohort,
    predictors: Mapping[str, BaseEstimator] | Sequence[BaseEstimator],
    folds: int | CustomFolds = 5,
    repeats: int = 1,
    seed: int = 0,
) -> ComparisonResults:
    """Cross-validate and compare predictors, by default on the same folds as `kedro run`.

    Feature filters, principal components and prior graphs are fitted on each training set.

    Parameters
    ----------
    cohort : Cohort
        Cohort with an outcome.
    predictors : mapping of str to estimator, or sequence of estimators
        Predictors by method name, or named after their classes. They are cloned for each fold. A
        plain scikit-learn estimator is wrapped in `ScikitLearn`.
    folds : int, scikit-learn splitter, Series or iterable of (train, test), default=5
        An int is the number of stratified group folds. A splitter receives `cohort.groups` and, as
        `y`, each subject's class, its event indicator or the quartile of its continuous outcome,
        with -1 if it is unlabelled. A Series has fold labels, indexed by subject ID. A pair holds
        subject IDs, or row indices unless `cohort.is_reindexed`.
    repeats : int, default=1
        Number of cross-validation repeats, if `folds` is an int.
    seed : int, default=0
        Seed of the folds, the bootstrap and the permutation tests.

    Returns
    -------
    ComparisonResults
        Metrics, out-of-fold predictions and paired tests.

    Raises
    ------
    UserError
        If `predictors` or `folds` is invalid, a split has members of one group on both sides, or
        all predictors are skipped.

    Examples
    --------
    >>> import omicweave as ow
    >>> results = ow.compare(cohort, {"weave": ow.Weave(), "lasso": ow.Lasso()})  # doctest: +SKIP
    >>> results.metrics.query("metric == 'auc'")  # doctest: +SKIP
    """
    predictors = _normalize_predictors(predictors)
    if not isinstance(cohort, Cohort):
        raise UserError(f"compare: got a {type(cohort).__name__}; use cohort_from_frames first.")
    if not isinstance(seed, Integral) or seed < 0:
        raise UserError(f"compare: {seed=} is invalid; expected a non-negative integer.")
    if cohort.outcome is None:
        raise UserError("compare: the cohort has no outcome; set `outcome` in cohort_from_frames.")
    if isinstance(folds, int | Real | None):
        parameters = EvaluationParameters(folds=folds, repeats=repeats)
        splits = make_folds(cohort, parameters.folds, parameters.repeats, seed)
    elif repeats != 1:
        raise UserError(f"compare: {repeats=} needs an int as `folds`; use a repeated splitter.")
    else:
        parameters, splits = EvaluationParameters(), make_custom_splits(cohort, folds)
    runs = cross_validate(predictors, cohort, splits)
    if not get_completed_runs(runs):
        reasons = [f"{name}: {reason}" for name, reason in get_skip_reasons(runs).items()]
        raise UserError(f"No predictor could be fitted. {' '.join(reasons)}")
    metrics, evaluation = evaluate_runs(runs, cohort, parameters, seed)
    predictions = build_prediction_table(runs, cohort)
    return ComparisonResults(metrics, predictions, evaluation, cohort, runs, seed)


def _normalize_predictors(predictors: object) -> dict[str, Predictor]:
    """Name the estimators of a sequence, and wrap those that are not a `Predictor`."""
    if isinstance(predictors, list | tuple):
        names = [_get_default_name(estimator) for estimator in predictors]
        predictors = {
            f"{name}-{names[:k].count(name) + 1}" if names.count(name) > 1 else name: predictors[k]
            for k, name in enumerate(names)
        }
    if not isinstance(predictors, Mapping) or not predictors:
        raise UserError("compare: `predictors` must be a non-empty list or dict, like [Lasso()].")
    for name, estimator in predictors.items():
        has_predict = isinstance(estimator, BaseEstimator) and hasattr(estimator, "predict")
        if not has_predict and not isinstance(estimator, Predictor):
            raise UserError(
                f"compare: predictors[{name!r}] is not an estimator with a `predict` method; pass "
                "an instance, such as Lasso() or scikit-learn's LogisticRegression()."
            )
    return {
        name: estimator if isinstance(estimator, Predictor) else ScikitLearn(estimator, name=name)
        for name, estimator in predictors.items()
    }


def _get_default_name(estimator: object) -> str:
    """Return the method name of a built-in predictor, else the class name."""
    estimator = estimator.estimator if isinstance(estimator, ScikitLearn) else estimator
    name = type(estimator).__name__
    builtin_names = {method.replace("_", ""): method for method in BUILTIN_METHODS}
    return builtin_names.get(name.lower(), name) if isinstance(estimator, Predictor) else name
