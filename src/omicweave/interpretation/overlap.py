"""Tests of the overlap between the top-ranked features of two cohorts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from omicweave.interpretation.marginal import MarginalTester
from omicweave.stats.resampling import compute_permutation_p_value

OVERLAP_COLUMNS = ["units", "first", "second", "shared", "expected", "p_value", "features"]
MAX_TOP_FRACTION = 0.25
PERMUTATION_COUNT = 999
CLUMPS_PER_BLOCK = 500


def run_hypergeometric_overlap_test(
    clumps: pd.Series,
    discovery_scores: pd.Series,
    replication_scores: pd.Series,
    top_k: int,
    null_scores: Sequence[pd.Series] = (),
) -> dict[str, float | str]:
    """Test the overlap of two top-k lists with Fisher's noncentral hypergeometric distribution.

    Parameters
    ----------
    clumps : Series
        Clump label by feature. Features of one clump, such as the SNPs of a locus, count once.
    discovery_scores, replication_scores : Series
        Scores by feature in each cohort.
    top_k : int
        Maximum number of clumps in each list.
    null_scores : Sequence[Series]
        If `replication_scores` come from a model pretrained on the discovery cohort, the scores of
        its fits to permuted outcomes. They set the null odds ratio, which is otherwise 1.

    Returns
    -------
    dict[str, float or str]
        A value for each of `OVERLAP_COLUMNS`.
    """
    clump_count = clumps.nunique()
    discovery_top, replication_top, *null_tops = (
        _select_top_clumps(clumps, scores, top_k)
        for scores in (discovery_scores, replication_scores, *null_scores)
    )
    shared, odds_ratio = discovery_top[discovery_top.isin(replication_top)], 1.0
    if null_scores:
        hits, draws = np.sum([(s.isin(discovery_top).sum(), len(s)) for s in null_tops], axis=0)
        misses = len(null_scores) * len(discovery_top) - hits
        non_top_count = len(null_scores) * (clump_count - len(discovery_top))
        table = np.array([hits, draws - hits, misses, non_top_count - (draws - hits)]) + 0.5
        odds_ratio = max(table[0] * table[3] / (table[1] * table[2]), 1)
    list_sizes = len(discovery_top), len(replication_top)
    null_distribution = stats.nchypergeom_fisher(clump_count, *list_sizes, odds_ratio)
    return {
        "units": clump_count,
        "first": len(discovery_top),
        "second": len(replication_top),
        "shared": len(shared),
        "expected": float(null_distribution.mean()),
        "p_value": min(float(null_distribution.pmf(np.arange(len(shared), top_k + 1)).sum()), 1),
        "features": " ".join(shared.index),
    }


def run_permutation_overlap_test(
    clumps: pd.Series,
    discovery_scores: pd.Series,
    replication_scores: pd.Series,
    top_k: int,
    tester: MarginalTester,
    seed: int,
) -> dict[str, float | str]:
    """Test the overlap of two top-k lists by permuting the replication cohort's outcome.

    Co-expressed features are ranked together, so under the null two cohorts share either no feature
    or a whole module far more often than the hypergeometric distribution predicts.

    Parameters
    ----------
    clumps : Series
        Clump label by feature, in the feature order of `tester`.
    discovery_scores : Series
        Scores by feature in the discovery cohort.
    replication_scores : Series
        Test statistics of `tester`, by feature.
    top_k : int
        Maximum number of clumps in each list.
    tester : MarginalTester
        Marginal tester of the replication cohort.
    seed : int
        Random seed.

    Returns
    -------
    dict[str, float or str]
        A value for each of `OVERLAP_COLUMNS`.
    """
    result = run_hypergeometric_overlap_test(clumps, discovery_scores, replication_scores, top_k)
    discovery_top = _select_top_clumps(clumps, discovery_scores, top_k)
    residuals = tester.permute_residuals(PERMUTATION_COUNT, seed)
    labels, codes = np.unique(clumps, return_inverse=True)
    top_statistics, discovery_statistics = np.empty((0, PERMUTATION_COUNT)), []
    for start in range(0, len(labels), CLUMPS_PER_BLOCK):
        features = np.flatnonzero((codes >= start) & (codes < start + CLUMPS_PER_BLOCK))
        projections = tester.compute_adjusted_features(features) @ residuals.mT
        statistics = pd.DataFrame((projections**2).sum(axis=0))
        clump_statistics = statistics.groupby(labels[codes[features]]).max()
        discovery_statistics.append(
            clump_statistics[clump_statistics.index.isin(discovery_top)].to_numpy()
        )
        top_count = max(int(result["second"]), 1)
        top_statistics = np.sort(np.vstack([top_statistics, clump_statistics]), axis=0)[-top_count:]
    null_overlaps = (np.vstack(discovery_statistics) >= top_statistics[0]).sum(axis=0)
    p_value = compute_permutation_p_value(float(result["shared"]), null_overlaps)
    return result | {"expected": float(null_overlaps.mean()), "p_value": p_value}


def _select_top_clumps(clumps: pd.Series, scores: pd.Series, top_k: int) -> pd.Series:
    """Return the top clumps, indexed by their highest-scoring feature."""
    ranked = scores[(scores > 0) & scores.index.isin(clumps.index)]
    order = ranked.sort_values(ascending=False, kind="stable").index
    top_count = max(1, min(top_k, int(MAX_TOP_FRACTION * clumps.nunique())))
    return clumps[order].drop_duplicates().head(top_count)
