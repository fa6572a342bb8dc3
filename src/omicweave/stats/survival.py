"""Nonparametric statistics of right-censored survival times.

`times` and `events` have shape (n_subjects,); `events` is 1 for an event and 0 for censoring.
"""

import numpy as np

from omicweave.core.jit import compile_kernel


class RiskSets:
    """Sums over the risk sets of `times`, along the last axis; tied subjects share a risk set."""

    def __init__(self, times: np.ndarray) -> None:
        is_sorted = np.all(np.diff(times) <= 0)  # a slice avoids a copy
        self._order = slice(None) if is_sorted else np.argsort(-times, kind="stable")
        self._first_tied = np.searchsorted(-times[self._order], -times, "left")
        self._last_tied = np.searchsorted(-times[self._order], -times, "right") - 1

    def sum_at_risk(self, values: np.ndarray) -> np.ndarray:
        """For each subject, sum `values` over the subjects with an equal or later time."""
        return values[..., self._order].cumsum(axis=-1)[..., self._last_tied]

    def sum_past(self, values: np.ndarray) -> np.ndarray:
        """For each subject, sum `values` over the subjects with an equal or earlier time."""
        return values[..., self._order][..., ::-1].cumsum(axis=-1)[..., -1 - self._first_tied]


def compute_martingale_residuals(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Compute the null model's martingale residuals, which are the log-rank scores."""
    risk_sets = RiskSets(times)
    return events - risk_sets.sum_past(events / risk_sets.sum_at_risk(np.ones(len(times))))


def estimate_kaplan_meier_risk(
    times: np.ndarray, events: np.ndarray, horizon: float
) -> tuple[float, float]:
    """Estimate the event probability by time `horizon`, and its Greenwood variance."""
    event_times, n_events = np.unique(times[(events > 0) & (times <= horizon)], return_counts=True)
    at_risk = len(times) - np.searchsorted(np.sort(times), event_times)
    survival = np.prod(1 - n_events / at_risk)
    greenwood_sum = np.sum(n_events / at_risk / np.maximum(at_risk - n_events, 1))
    return 1 - survival, survival**2 * greenwood_sum


def compute_concordance_index(
    times: np.ndarray, events: np.ndarray, risk: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Compute Harrell's concordance index under several sets of sample weights.

    An event is comparable with every later time, and with a censoring at the same time. A tie in
    risk counts as half concordant.

    Parameters
    ----------
    times, events : ndarray of shape (n_subjects,)
        The follow-up times and event indicators.
    risk : ndarray of shape (n_subjects,)
        The predicted risk scores.
    weights : ndarray of shape (n_subjects, n_resamples)
        The sample weights.

    Returns
    -------
    concordance : ndarray of shape (n_resamples,)
        NaN where no pair is comparable.
    """
    order = np.lexsort((events, -times))
    ranks = np.unique(risk, return_inverse=True)[1] + 1
    concordant, comparable = _count_pairs(
        times[order], events[order] > 0, ranks[order], np.ascontiguousarray(weights[order], float)
    )
    return concordant / np.where(comparable > 0, comparable, np.nan)


@compile_kernel()
def _count_pairs(
    times: np.ndarray, events: np.ndarray, ranks: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count concordant and comparable pairs in descending time order, with a Fenwick tree."""
    n_resamples = weights.shape[1]
    fenwick_tree = np.zeros((len(times) + 1, n_resamples))
    concordant, comparable = np.zeros(n_resamples), np.zeros(n_resamples)
    survivor_weights = np.zeros(n_resamples)
    cursor = 0
    for subject in range(len(times)):
        if not events[subject]:
            continue
        while times[cursor] > times[subject] or not events[cursor]:
            node = ranks[cursor]
            while node < len(fenwick_tree):
                for j in range(n_resamples):
                    fenwick_tree[node, j] += weights[cursor, j]
                node += node & -node
            for j in range(n_resamples):
                survivor_weights[j] += weights[cursor, j]
            cursor += 1
        for node in (ranks[subject] - 1, ranks[subject]):
            while node > 0:
                for j in range(n_resamples):
                    concordant[j] += 0.5 * weights[subject, j] * fenwick_tree[node, j]
                node -= node & -node
        for j in range(n_resamples):
            comparable[j] += weights[subject, j] * survivor_weights[j]
    return concordant, comparable
