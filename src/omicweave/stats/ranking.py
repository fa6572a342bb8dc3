"""Selection of the largest values of an array."""

import numpy as np


def get_top_k_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Find the largest values along the last axis, without sorting the others.

    Parameters
    ----------
    values : ndarray of shape (..., n_values)
        Floating-point values; NaN ranks last.
    count : int
        Maximum number of indices per row.

    Returns
    -------
    ndarray of shape (..., min(count, n_values))
        Indices by decreasing value; ties are in index order.
    """
    if not (count := min(count, values.shape[-1])):
        return np.empty((*values.shape[:-1], 0), np.intp)
    keys = -values.reshape(-1, values.shape[-1])
    thresholds = np.partition(keys, count - 1)[:, [count - 1]]
    rows, columns = np.divmod(np.flatnonzero(~(keys > thresholds)), keys.shape[1])
    ranked_columns = columns[np.lexsort((keys[rows, columns], rows))]
    start_indices = np.searchsorted(rows, np.arange(len(keys))).reshape(*values.shape[:-1], 1)
    return ranked_columns[start_indices + np.arange(count)]
