"""Permutation tests of the null hypothesis that predictions are unrelated to the outcome."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.parallel import run_tasks
from omicweave.core.splitting import Split, make_inner_splits
from omicweave.core.storable import Skipped
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.metrics import PRIMARY_METRIC, compute_primary_metric, nanmean
from omicweave.evaluation.results import MethodRun
from omicweave.evaluation.scoring import MIN_FOLD_SIZE, get_cv_inflation_factor
from omicweave.models.base import Predictor
from omicweave.preprocessing.ingestion.folds import fit_fold_filters
from omicweave.stats.glm import encode_outcome
from omicweave.stats.resampling import compute_permutation_p_value, draw_group_permutations


def compute_out_of_fold_p_values(
    runs: Mapping[str, MethodRun], cohort: Cohort, permutations: int, seed: int
) -> dict[str, float]:
    """Permute the outcome against fixed out-of-fold predictions, without refitting.

    The statistic is the covariance of the outcome with the within-fold ranks of the predictions,
    which is equivalent to the AUC for a binary outcome. The null standard deviation is multiplied
    by `get_cv_inflation_factor`.

    Parameters
    ----------
    runs : mapping of str to MethodRun
        Completed runs on identical splits.
    cohort : Cohort
        Study cohort.
    permutations : int
        Number of permutations.
    seed : int
        Random seed.

    Returns
    -------
    dict of str to float
        One-sided p-values by method name.
    """
    splits = next(iter(runs.values())).splits
    test_indices = np.unique(np.concatenate([split.test for split in splits]))
    targets = encode_outcome(cohort.target.take(test_indices))
    ranks = np.array(
        [_compute_centered_ranks(run, len(cohort))[test_indices].ravel() for run in runs.values()]
    )
    rng = np.random.default_rng(seed)
    orders = draw_group_permutations(cohort.groups[test_indices], permutations, rng)
    null = np.array([ranks @ targets[order].ravel() for order in orders])
    null = null.mean(axis=0) + get_cv_inflation_factor(splits) * (null - null.mean(axis=0))
    observed = ranks @ targets.ravel()
    return {
        name: compute_permutation_p_value(observed[k], null[:, k]) for k, name in enumerate(runs)
    }


def permutation_test(
    predictor: Predictor, cohort: Cohort, folds: int = 5, permutations: int = 99, seed: int = 0
) -> tuple[float, float]:
    """Run an exact permutation test, redrawing the folds and refitting for each permutation.

    Parameters
    ----------
    predictor : Predictor
        Predictor to cross-validate.
    cohort : Cohort
        Study cohort; unlabelled subjects are ignored.
    folds : int, default=5
        Number of cross-validation folds.
    permutations : int, default=99
        Number of permutations.
    seed : int, default=0
        Random seed.

    Returns
    -------
    score : float
        Cross-validated primary metric on the observed outcome.
    p_value : float
        One-sided p-value.

    Raises
    ------
    UserError
        If the predictor is not applicable to the cohort.
    """
    cohort = cohort.select_labelled()
    orders = draw_group_permutations(cohort.groups, permutations, np.random.default_rng(seed))
    tasks = [(predictor, cohort, order, folds, seed) for order in (np.arange(len(cohort)), *orders)]
    observed, *null = run_tasks(_score_permutation, tasks, "Permuting the outcome")
    return observed, compute_permutation_p_value(observed, np.array(null))


def _compute_centered_ranks(run: MethodRun, n_subjects: int) -> np.ndarray:
    """Rank predictions within folds, or across folds if they are small (leave-one-out)."""
    folds = [(fold.split.test, fold.predicted) for fold in run.folds]
    if min(len(test) for test, _ in folds) < MIN_FOLD_SIZE:
        folds = [(np.concatenate([test for test, _ in folds]), np.vstack(run.predictions))]
    ranks = np.zeros((n_subjects, run.predictions[0].shape[1]))
    for test, predicted in folds:
        np.add.at(ranks, test, rankdata(predicted, axis=0) / (len(test) + 1) - 0.5)
    return ranks


def _score_permutation(
    predictor: Predictor, cohort: Cohort, order: np.ndarray, folds: int, seed: int
) -> float:
    cohort = replace(cohort, outcome=cohort.target.take(order))
    index_pairs = make_inner_splits(cohort, folds, seed)
    splits = [Split(0, k, train, test) for k, (train, test) in enumerate(index_pairs)]
    runs = cross_validate({"predictor": predictor}, cohort, fit_fold_filters(cohort, splits))
    run = runs["predictor"]
    if isinstance(run, Skipped):
        raise UserError(run.reason)
    fold_metrics = [
        compute_primary_metric(
            cohort.target.take(split.test), predicted, np.ones((len(predicted), 1))
        )
        for split, predicted in zip(splits, run.predictions, strict=True)
    ]
    return nanmean([fold[PRIMARY_METRIC[cohort.target.kind]] for fold in fold_metrics]).item()
