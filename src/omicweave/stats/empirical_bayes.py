"""Empirical Bayes estimation of effect sizes from score statistics.

The prior is fitted on a grid by nonparametric maximum likelihood (Kiefer and Wolfowitz,
doi:10.1214/aoms/1177728066). With sparse signal, null features shrink to nearly zero. With dense
signal, as in a curated panel, the estimates are nearly equal.
"""

from functools import cache

import numpy as np
from scipy import special

MAX_STATISTIC = 30.0
"""Statistics above this value get no additional shrinkage."""
BIN_EDGES = np.linspace(0, MAX_STATISTIC, 301)
BIN_CENTERS = (BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2
EFFECT_SIZE_GRID = np.linspace(0, MAX_STATISTIC, 121)
EM_ITERATION_COUNT = 40
"""Early stopping keeps the prior smooth."""
POOLED_PRIOR_PSEUDOCOUNT = 20
"""The weight, in features, with which a layer's prior is shrunk towards the pooled prior."""


def estimate_effect_sizes(
    layers: list[np.ndarray], screened_out_counts: list[int], df: int
) -> list[np.ndarray]:
    """Estimate each feature's effect size as the root of its posterior mean noncentrality.

    Parameters
    ----------
    layers : list of ndarray
        Each layer's statistics, which are chi-distributed under the null hypothesis.
    screened_out_counts : list of int
        The number of features per layer that were omitted for having smaller statistics.
    df : int
        The degrees of freedom of the statistics.

    Returns
    -------
    estimates : list of ndarray
        The effect sizes, with the shapes of `layers`.
    """
    likelihood = _compute_bin_probabilities(df)
    histograms = [
        _compute_histogram(z, count, likelihood[:, 0])
        for z, count in zip(layers, screened_out_counts, strict=True)
    ]
    support = np.concatenate([[0], *layers]).max() + 0.5 >= EFFECT_SIZE_GRID
    total_counts = sum(histograms, np.zeros(len(likelihood)))
    pooled_prior = _fit_prior(total_counts, likelihood, support / support.sum(), 1)
    estimates = []
    for z, counts in zip(layers, histograms, strict=True):
        joint = likelihood * _fit_prior(counts, likelihood, pooled_prior, POOLED_PRIOR_PSEUDOCOUNT)
        bin_effects = np.sqrt(joint @ EFFECT_SIZE_GRID**2 / joint.sum(axis=1))
        estimates.append(np.interp(z, BIN_CENTERS, bin_effects) + np.maximum(z - MAX_STATISTIC, 0))
    return estimates


@cache
def _compute_bin_probabilities(df: int) -> np.ndarray:
    """Compute P(bin | effect size), of shape (n_bins, n_effect_sizes)."""
    cdf = special.chndtr(BIN_EDGES[:-1, None] ** 2, df, EFFECT_SIZE_GRID**2)
    return np.maximum(np.diff(cdf, axis=0, append=1), 1e-100)


def _compute_histogram(
    z: np.ndarray, omitted_count: int, null_probabilities: np.ndarray
) -> np.ndarray:
    """Bin `z`, assigning the omitted features to the lower tail of the null distribution."""
    lower_tail = np.minimum(np.cumsum(null_probabilities) * (len(z) + omitted_count), omitted_count)
    return np.histogram(np.minimum(z, MAX_STATISTIC), BIN_EDGES)[0] + np.diff(lower_tail, prepend=0)


def _fit_prior(
    counts: np.ndarray, likelihood: np.ndarray, base_prior: np.ndarray, pseudocount: float
) -> np.ndarray:
    """Fit the mixture weights by EM, shrunk towards `base_prior` by `pseudocount`."""
    prior = base_prior
    for _ in range(EM_ITERATION_COUNT):
        prior = prior * (counts / (likelihood @ prior) @ likelihood) + pseudocount * base_prior
        prior /= prior.sum()
    return prior
