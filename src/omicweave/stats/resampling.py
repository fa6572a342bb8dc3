"""Paired tests of performance differences, and group-preserving permutation tests."""

from typing import NamedTuple

import numpy as np
from scipy import special


class Contrast(NamedTuple):
    """The result of a paired comparison; NaN marks an undefined value.

    Attributes
    ----------
    difference : float
        The estimated difference.
    low, high : float
        Its confidence limits.
    effect_size : float
        The mean difference divided by its standard deviation over folds.
    p_value : float
        The two-sided p-value.
    """

    difference: float
    low: float = np.nan
    high: float = np.nan
    effect_size: float = np.nan
    p_value: float = np.nan


def run_resampled_t_test(
    differences: np.ndarray, test_to_train: float, confidence: float
) -> Contrast:
    """Run the corrected resampled t-test.

    Parameters
    ----------
    differences : ndarray of shape (n_folds,)
        The per-fold differences. NaN values are dropped.
    test_to_train : float
        The ratio of test to training set size; 0 gives the uncorrected paired t-test.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    contrast : Contrast
        Has only `difference` if the differences are constant or fewer than two.

    References
    ----------
    Nadeau and Bengio, doi:10.1023/A:1024068626366.
    """
    differences = differences[~np.isnan(differences)]
    n_folds = len(differences)
    if n_folds < 2 or np.ptp(differences) < 1e-12:
        return Contrast(differences[0] if n_folds else np.nan)
    mean, std = differences.mean(), differences.std(ddof=1)
    standard_error = std * np.sqrt(1 / n_folds + test_to_train)
    return _build_contrast(mean, standard_error, n_folds - 1, confidence, effect_size=mean / std)


def run_bootstrap_t_test(
    difference: float, std_error: float, n_groups: int, confidence: float
) -> Contrast:
    """Run a t-test from a bootstrap standard error, for designs without folds.

    Parameters
    ----------
    difference, std_error : float
        The observed difference and its bootstrap standard error.
    n_groups : int
        The number of resampled groups; the test has `n_groups` - 1 degrees of freedom.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    contrast : Contrast
        The result, without an effect size.
    """
    if not std_error > 1e-12 or n_groups < 2:
        return Contrast(difference)
    return _build_contrast(difference, std_error, n_groups - 1, confidence, effect_size=np.nan)


def _build_contrast(
    difference: float, std_error: float, df: int, confidence: float, effect_size: float
) -> Contrast:
    margin = std_error * special.stdtrit(df, (1 + confidence) / 2)
    p_value = 2 * special.stdtr(df, -abs(difference) / std_error)
    return Contrast(difference, difference - margin, difference + margin, effect_size, p_value)


def draw_group_permutations(groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw permutations that exchange groups of equal size and shuffle within each group.

    Parameters
    ----------
    groups : ndarray of shape (n_subjects,)
        The group labels.
    count : int
        The number of permutations.
    rng : Generator
        The random number generator.

    Returns
    -------
    permutations : ndarray of shape (count, n_subjects)
        Subject indices.
    """
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    sorted_indices = np.argsort(codes, kind="stable")
    permutations = np.empty((count, len(groups)), np.int64)
    for size in np.unique(sizes):
        members = sorted_indices[sizes[codes[sorted_indices]] == size].reshape(-1, size)
        group_orders = rng.permuted(np.tile(np.arange(len(members)), (count, 1)), axis=1)
        permutations[:, members] = rng.permuted(members[group_orders], axis=2)
    return permutations


def compute_permutation_p_value(observed: float, null: np.ndarray) -> float:
    """Compute (1 + b) / (1 + n), where b of the n `null` values are NaN or at least `observed`."""
    return (1 + np.count_nonzero(~(null < observed - 1e-12))) / (1 + len(null))
