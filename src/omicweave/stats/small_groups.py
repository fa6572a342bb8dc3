"""Disclosure control for reported statistics: each needs at least `MIN_SUBJECTS` subjects."""

import numpy as np
from scipy.stats import mstats

from omicweave.stats.disclosure import MIN_SUBJECTS

MIN_QUARTILE_SUBJECT_COUNT = 4 * MIN_SUBJECTS


def is_disclosive(values: np.ndarray) -> bool:
    """Return whether a mean or regression coefficient of `values` would disclose a subject.

    It would if there are fewer than `MIN_SUBJECTS` values, or if some but fewer than `MIN_SUBJECTS`
    differ from a repeated mode, as with a single carrier.
    """
    if len(values) < MIN_SUBJECTS:
        return True
    mode_count = np.unique(values, return_counts=True)[1].max()
    return bool(mode_count > 1 and 0 < len(values) - mode_count < MIN_SUBJECTS)


def drop_small_classes(labels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `mask` without the classes that have fewer than `MIN_SUBJECTS` members in it."""
    classes, counts = np.unique(labels[mask], return_counts=True)
    return mask & np.isin(labels, classes[counts >= MIN_SUBJECTS])


def summarize_group(values: np.ndarray) -> dict[str, float]:
    """Return n, mean, sd, q1, median and q3, with NaN for each that would disclose a value.

    A sample quartile is one subject's value, so the quartiles are Harrell-Davis estimates, which
    are weighted means of all order statistics.
    """
    summary = {"n": len(values)} | dict.fromkeys(("mean", "sd", "q1", "median", "q3"), np.nan)
    if not is_disclosive(values):
        summary |= {"mean": values.mean(), "sd": values.std(ddof=1)}
        if len(values) >= MIN_QUARTILE_SUBJECT_COUNT:
            summary["q1"], summary["median"], summary["q3"] = mstats.hdquantiles(values)
    return summary
