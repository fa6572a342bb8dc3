"""Statistical disclosure control: which statistics a published model may store.

Read the threshold as `disclosure.MIN_SUBJECTS`, so that it has one definition at run time.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.jit import compile_kernel
from omicweave.core.layer import Layer

MIN_SUBJECTS = 5
"""The minimum number of subjects that contribute to a stored statistic."""
MAX_FAMILY_SIZE = 20
"""The largest group that counts as one subject; a larger one is taken to be a site or batch."""
FENCE_WIDTH = 2.0
"""The distance of the outlier fences from the trimmed range, in multiples of that range."""
MAX_Z_SCORE = 6.0
"""The clipping limit of a standardized column whose training values had outliers."""
MAX_NULL_SQUARED_Z_SCORE = 12.0
"""The squared z-score on a principal axis that sampling noise alone can produce."""
MAX_EXCLUSION_ROUNDS = 10


def winsorize_columns(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clip outliers in place.

    The bounds are derived from the trimmed range, so they do not depend on the outliers' values.

    Parameters
    ----------
    values : ndarray of shape (n_subjects, n_columns)
        NaN where missing.

    Returns
    -------
    supported : ndarray of shape (n_columns,)
        True if the column is non-constant without its `MIN_SUBJECTS` - 1 smallest and largest
        values.
    clipped : ndarray of shape (n_columns,)
        True if the column had outliers.
    """
    minima, negated_maxima, counts = _find_extremes(np.ascontiguousarray(values), MIN_SUBJECTS)
    maxima, columns = -negated_maxima, np.arange(values.shape[1])
    supported = minima[-1] < maxima[-1]
    rank = np.minimum(counts // 4, MIN_SUBJECTS - 1)  # trims at most to the quartiles
    low, high = (
        np.where(supported, extremes[rank, columns], np.nan) for extremes in (minima, maxima)
    )
    lower, upper = low - FENCE_WIDTH * (high - low), high + FENCE_WIDTH * (high - low)
    clipped = (minima[0] < lower) | (maxima[0] > upper)
    values[:, clipped] = np.clip(values[:, clipped], lower[clipped], upper[clipped])
    return supported, clipped


def get_supported_mask(layer: Layer) -> np.ndarray:
    """Return the mask of supported features, as defined by `winsorize_columns`."""
    layer, supported = layer.take(layer.observed_mask), np.zeros(layer.n_features, bool)
    for chunk in layer.iter_chunks():
        supported[chunk] = winsorize_columns(layer.read(chunk))[0]
    return supported


def winsorize_outcome(cohort: Cohort) -> Cohort:
    """Clip outliers, which would make linear coefficients proportional to one subject's row."""
    if cohort.outcome is None or cohort.outcome.kind != "continuous":
        return cohort
    values = cohort.outcome.values[:, None].astype(np.float64)
    if not winsorize_columns(values)[1].any():
        return cohort
    return replace(cohort, outcome=replace(cohort.outcome, values=values[:, 0]))


def count_subjects(labels: pd.Series, groups: np.ndarray | None) -> pd.Series:
    """Count the rows with each non-missing label; the rows of one person or family count once."""
    table = pd.DataFrame({"label": labels.array, "group": groups})
    is_family = table.groupby("group")["group"].transform("size") <= MAX_FAMILY_SIZE
    return table["label"][~(is_family & table.duplicated())].value_counts()


def get_withholding_reason(cohort: Cohort) -> str | None:
    """Return the reason why a model fitted on `cohort` must not be published, or None.

    The linear coefficients of a small class approximate the mean feature vector of its subjects,
    and an outlier of a continuous outcome acts as a class of one subject.
    """
    outcome = cohort.outcome
    if outcome is None or not outcome.labelled_mask.any():
        return None
    if outcome.kind == "continuous":
        supported, clipped = winsorize_columns(outcome.values[:, None].astype(np.float64))
        if not supported.all():
            return (
                f"No model is saved: the outcome is constant without its {MIN_SUBJECTS - 1} "
                "smallest and largest values, and the weights would disclose those subjects' data."
            )
        if clipped.any():
            return (
                "No model is saved: the outcome has outliers, and the weights would disclose those "
                "subjects' data. Transform or winsorize the outcome, or fit Weave."
            )
    class_labels = {index: f"class {name!r}" for index, name in enumerate(outcome.classes)}
    labels = pd.Series(outcome.values).map(class_labels)
    if outcome.events is not None:
        labels = pd.Series(outcome.events).map({1: "the event"}).where(outcome.labelled_mask)
    for name, count in count_subjects(labels, cohort.groups).items():
        if count < MIN_SUBJECTS:
            return (
                f"No model is saved: {name} has fewer than {MIN_SUBJECTS} subjects or groups "
                f"({count}), and the weights would disclose their data."
            )
    return None


def fit_principal_axes(
    values: np.ndarray, decompose: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Fit principal axes, excluding subjects who dominate an axis and would be disclosed by it.

    Parameters
    ----------
    values : ndarray of shape (n_subjects, n_features)
        The data.
    decompose : callable
        Maps a subset of the rows of `values` to `(spectrum, axes)`.

    Returns
    -------
    spectrum : ndarray
        The spectrum of the last decomposition.
    axes : ndarray of shape (n_axes, n_features)
        Its principal axes.
    """
    for _ in range(MAX_EXCLUSION_ROUNDS):
        spectrum, axes = decompose(values)
        squared_scores = np.square(values @ axes.T)
        axis_sums = squared_scores.sum(axis=0)
        max_fraction = max(1 / MIN_SUBJECTS, MAX_NULL_SQUARED_Z_SCORE / len(values))
        rounding_error = 1e-6 * axis_sums.max(initial=0)
        is_dominant = (squared_scores > max_fraction * axis_sums + rounding_error).any(axis=1)
        if not is_dominant.any() or is_dominant.all():
            break
        values = values[~is_dominant]
    return spectrum, axes


@compile_kernel()
def _find_extremes(values: np.ndarray, count: int) -> tuple:
    """Find each column's `count` smallest `values` and `-values`, and its non-missing count."""
    minima = np.full((count, values.shape[1]), np.inf)
    negated_maxima, counts = minima.copy(), np.zeros(values.shape[1], np.int64)
    for row in values:
        for column, value in enumerate(row):
            counts[column] += not np.isnan(value)
            if value < minima[count - 1, column]:
                _insert_sorted(minima, column, value)
            if -value < negated_maxima[count - 1, column]:
                _insert_sorted(negated_maxima, column, -value)
    return minima, negated_maxima, counts


@compile_kernel(inline="always")
def _insert_sorted(buffers: np.ndarray, column: int, value: float) -> None:
    index = len(buffers) - 1
    while index and buffers[index - 1, column] > value:
        buffers[index, column] = buffers[index - 1, column]
        index -= 1
    buffers[index, column] = value
