"""False discovery rate control."""

import numpy as np
from numpy.typing import ArrayLike


def adjust_p_values_bh(p_values: ArrayLike, n_tests: int | None = None) -> np.ndarray:
    """Adjust p-values with the Benjamini-Hochberg procedure.

    Parameters
    ----------
    p_values : array-like
        NaN marks an untested hypothesis.
    n_tests : int, optional
        The family size, if `p_values` are the smallest of a larger family. By default, the number
        of non-NaN values.

    Returns
    -------
    q_values : ndarray
        Has the shape of `p_values`; NaN where they are NaN.
    """
    p_values = np.asarray(p_values, float)
    test_count = np.count_nonzero(~np.isnan(p_values))
    return compute_step_up_q_values(p_values * (test_count if n_tests is None else n_tests))


def compute_step_up_q_values(expected_false_positives: np.ndarray) -> np.ndarray:
    """Compute q-values with the Benjamini-Hochberg step-up procedure.

    Parameters
    ----------
    expected_false_positives : ndarray
        Each p-value multiplied by its multiplicity factor. NaN marks an untested hypothesis.

    Returns
    -------
    q_values : ndarray
        Values in [0, 1] with the shape of the input; NaN where the input is NaN.
    """
    flat_values = expected_false_positives.ravel()
    order = np.argsort(flat_values, kind="stable")[: np.count_nonzero(~np.isnan(flat_values))]
    fdr_estimates = flat_values[order] / np.arange(1, len(order) + 1)
    q_values = np.full(flat_values.shape, np.nan)
    q_values[order] = np.minimum(np.minimum.accumulate(fdr_estimates[::-1])[::-1], 1)
    return q_values.reshape(expected_false_positives.shape)
