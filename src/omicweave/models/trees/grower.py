"""Histogram-based construction of a single regression tree."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from omicweave.core.jit import compile_kernel
from omicweave.models.trees.ensemble import TREE_LEAF, TreeEnsemble

N_BINS = 32


@dataclass(frozen=True, eq=False)
class BinnedFeatures:
    """Quantile-binned features.

    Attributes
    ----------
    codes : ndarray of shape (n_columns, n_subjects)
        Bin index of each value.
    edges : ndarray of shape (n_columns, N_BINS - 1)
        Inclusive upper bound of each bin; infinite if unused.
    """

    codes: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_columns(cls, X_T: np.ndarray, min_subjects: int = 1) -> Self:
        """Bin a matrix of shape (n_columns, n_subjects).

        Each edge is the mean of `min_subjects` midpoints between consecutive sorted values. Edges
        use disjoint midpoints, so a subject's value has weight at most 1 / `min_subjects` in an
        edge.
        """
        return cls(*_compute_bins(X_T, np.sort(X_T, axis=1), min_subjects))


@dataclass(frozen=True)
class TreeParameters:
    """Tree hyperparameters. A node's weight is the sum of its `denominators`; see `grow_tree`."""

    max_features: int
    """Number of candidate features drawn at each node."""
    max_depth: int = 64
    min_leaf_weight: float = 1.0
    min_split_weight: float = 0.0
    l2_regularization: float = 0.0
    use_random_splits: bool = False
    """Whether to evaluate one random threshold per feature, as in extremely randomized trees."""
    min_leaf_subjects: int = 1
    """Minimum number of distinct subjects in a leaf, regardless of their weights."""


def grow_tree(
    bins: BinnedFeatures,
    candidate_features: np.ndarray,
    numerators: np.ndarray,
    denominators: np.ndarray,
    parameters: TreeParameters,
    rng: np.random.Generator,
) -> TreeEnsemble:
    """Grow a tree with node values sum(numerators) / (sum(denominators) + l2_regularization).

    Parameters
    ----------
    bins : BinnedFeatures
        Binned design matrix.
    candidate_features : ndarray of int
        Columns eligible for splitting. Repeating an index raises its sampling probability
        proportionally.
    numerators, denominators : ndarray of shape (n_outputs, n_subjects)
        Weighted targets and weights for a least-squares tree, or negative gradient and Hessian
        diagonal for a Newton step. Subjects with zero denominators are excluded.
    parameters : TreeParameters
        Tree hyperparameters.
    rng : Generator
        Random number generator.

    Returns
    -------
    TreeEnsemble
        Ensemble of one tree.
    """
    stats = np.empty(numerators.shape, np.complex64)  # one complex addition updates both sums
    stats.real, stats.imag = numerators, denominators
    limits = (parameters.min_leaf_weight, parameters.min_split_weight, parameters.l2_regularization)
    features, codes, *nodes = _grow_nodes(
        bins.codes,
        candidate_features.copy(),
        stats,
        min(parameters.max_features, len(candidate_features)),
        parameters.max_depth,
        parameters.use_random_splits,
        parameters.min_leaf_subjects,
        tuple(map(np.float32, limits)),
        rng,
    )
    thresholds = np.zeros(len(features), np.float32)
    is_split = features != TREE_LEAF
    thresholds[is_split] = bins.edges[features[is_split], codes[is_split]]
    return TreeEnsemble(np.zeros(1, np.int32), features, thresholds, *nodes)


@compile_kernel()
def _compute_bins(X_T: np.ndarray, X_sorted: np.ndarray, min_subjects: int) -> tuple:
    n_subjects = X_T.shape[1]
    codes = np.zeros(X_T.shape, np.uint8)
    edges = np.full((len(X_T), N_BINS - 1), np.inf, np.float32)
    for j in range(len(X_T)):
        start = 0
        for code in range(N_BINS - 1):
            end = start + max(min_subjects, (n_subjects - start) // (N_BINS - code))
            while end < n_subjects and X_sorted[j, end] == X_sorted[j, end - 1]:
                end += 1
            if end > n_subjects - min_subjects:
                break
            start_index, value_sum = end - (min_subjects + 1) // 2, 0.0
            for i in range(start_index, start_index + min_subjects):
                value_sum += np.float64(X_sorted[j, i]) + np.float64(X_sorted[j, i + 1])
            edge = edges[j, code] = np.float32(value_sum / (2 * min_subjects))
            for i in range(n_subjects):
                codes[j, i] += X_T[j, i] > edge
            start = end
    return codes, edges


@compile_kernel()
def _grow_nodes(
    codes: np.ndarray,
    candidates: np.ndarray,
    stats: np.ndarray,
    max_features: int,
    max_depth: int,
    use_random_splits: bool,
    min_subjects: int,
    limits: tuple,
    rng: np.random.Generator,
) -> tuple:
    min_leaf, min_split, l2 = limits
    rows = np.flatnonzero(stats.imag.sum(axis=0) > 0).astype(np.uint32)
    max_nodes = 2 * len(rows) + 1
    features, split_bins = np.full(max_nodes, TREE_LEAF, np.int32), np.zeros(max_nodes, np.int32)
    left, weights = np.zeros(max_nodes, np.int32), np.zeros(max_nodes, np.float32)
    values = np.zeros((max_nodes, len(stats)), np.float32)
    pending, n_nodes = [(0, rows, 0)], 1
    while pending:
        node, rows, depth = pending.pop()
        node_stats = np.ascontiguousarray(stats[:, rows])
        totals = node_stats.sum(axis=1)
        weights[node] = totals.imag.mean()
        values[node] = totals.real / (totals.imag + l2 + 1e-12)
        if depth == max_depth or weights[node] < max(min_split, 2 * min_leaf):
            continue
        if len(rows) < 2 * min_subjects:
            continue
        if np.abs(node_stats.real - values[node].reshape(-1, 1) * node_stats.imag).max() < 1e-6:
            continue
        for i in range(max_features):
            j = i + int(rng.random() * (len(candidates) - i))
            candidates[i], candidates[j] = (candidates[j], candidates[i])
        args = (codes, candidates[:max_features], rows, node_stats, min_leaf, l2, min_subjects)
        feature, split_bin = (
            _find_random_split(*args, rng) if use_random_splits else _find_best_split(*args)
        )
        if feature != TREE_LEAF:
            features[node], split_bins[node], left[node] = feature, split_bin, n_nodes
            is_left = codes[feature][rows] <= split_bin
            pending.append((n_nodes, rows[is_left], depth + 1))
            pending.append((n_nodes + 1, rows[~is_left], depth + 1))
            n_nodes += 2
    nodes = np.arange(n_nodes)
    return features[nodes], split_bins[nodes], left[nodes], weights[nodes], values[nodes]


@compile_kernel(fastmath=True, error_model="numpy")
def _find_best_split(
    codes: np.ndarray,
    candidates: np.ndarray,
    rows: np.ndarray,
    stats: np.ndarray,
    min_leaf: np.float32,
    l2: np.float32,
    min_subjects: int,
) -> tuple:
    """Return the best feature and its last left bin; `TREE_LEAF` if no split has a gain."""
    totals, l2, min_weight, best_gain = _compute_split_bounds(stats, min_leaf, l2)
    best, total_weight = (TREE_LEAF, 0), totals.imag.sum()
    histogram = np.zeros(N_BINS, np.complex64)
    left_sum, left_weight = np.zeros(N_BINS, np.float32), np.zeros(N_BINS, np.float32)
    gains, weights = np.zeros(N_BINS, np.float32), np.zeros(N_BINS, np.float32)
    counts = np.zeros(N_BINS, np.int64)
    for feature in candidates:
        has_counts = min_subjects == 1  # lazy, since few features improve on best_gain
        for output in range(len(stats)):
            for i in range(len(rows)):
                histogram[codes[feature, rows[i]]] += stats[output, i]
            cumsum = np.complex64(0)
            for code in range(N_BINS):
                cumsum += histogram[code]
                left_sum[code], left_weight[code], histogram[code] = cumsum.real, cumsum.imag, 0
            for code in range(N_BINS):
                gains[code] += _compute_gain(left_sum[code], left_weight[code], l2)
                gains[code] += _compute_gain(
                    cumsum.real - left_sum[code], cumsum.imag - left_weight[code], l2
                )
                weights[code] += left_weight[code]
        for code in range(N_BINS):
            if gains[code] > best_gain and min_weight <= weights[code] <= total_weight - min_weight:
                if not has_counts:
                    _count_left_subjects(codes[feature], rows, counts)
                    has_counts = True
                if min_subjects == 1 or min_subjects <= counts[code] <= len(rows) - min_subjects:
                    best_gain, best = gains[code], (feature, code)
            gains[code] = weights[code] = 0
    return best


@compile_kernel(fastmath=True, error_model="numpy")
def _find_random_split(
    codes: np.ndarray,
    candidates: np.ndarray,
    rows: np.ndarray,
    stats: np.ndarray,
    min_leaf: np.float32,
    l2: np.float32,
    min_subjects: int,
    rng: np.random.Generator,
) -> tuple:
    """Like `_find_best_split`, with one uniform threshold per feature in the node's bin range."""
    totals, l2, min_weight, best_gain = _compute_split_bounds(stats, min_leaf, l2)
    best, total_weight = (TREE_LEAF, 0), totals.imag.sum()
    numerators, denominators = stats.real.copy(), stats.imag.copy()
    node_codes = np.empty(len(rows), np.uint8)
    for feature in candidates:
        min_code, max_code = np.uint8(N_BINS), np.uint8(0)
        for i in range(len(rows)):
            node_codes[i] = codes[feature, rows[i]]
        for i in range(len(rows)):
            min_code, max_code = min(min_code, node_codes[i]), max(max_code, node_codes[i])
        if min_code == max_code:
            continue
        split_bin = int(min_code + rng.random() * (max_code - min_code))
        gain = weight = np.float32(0)
        for output in range(len(stats)):
            left_sum = left_weight = np.float32(0)
            for i in range(len(rows)):
                is_left = np.float32(node_codes[i] <= np.uint8(split_bin))
                left_sum += is_left * numerators[output, i]
                left_weight += is_left * denominators[output, i]
            gain += _compute_gain(left_sum, left_weight, l2)
            gain += _compute_gain(
                totals[output].real - left_sum, totals[output].imag - left_weight, l2
            )
            weight += left_weight
        if gain > best_gain and min_weight <= weight <= total_weight - min_weight:
            left_count = 0
            for i in range(len(rows)):
                left_count += node_codes[i] <= np.uint8(split_bin)
            if min_subjects <= left_count <= len(rows) - min_subjects:
                best_gain, best = gain, (feature, split_bin)
    return best


@compile_kernel()
def _count_left_subjects(codes: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    """Fill `counts[c]` with the number of `rows` whose code is at most c."""
    counts[:] = 0
    for row in rows:
        counts[codes[row]] += 1
    for code in range(1, N_BINS):
        counts[code] += counts[code - 1]


@compile_kernel(fastmath=True, error_model="numpy")
def _compute_split_bounds(stats: np.ndarray, min_leaf: np.float32, l2: np.float32) -> tuple:
    """Return the node sums, a positive L2 penalty, the minimum child weight and minimum gain."""
    totals, l2 = stats.sum(axis=1), np.float32(l2 + 1e-9)
    min_weight = np.float32(0.999 * min_leaf * len(stats))
    return totals, l2, min_weight, _compute_gain(totals.real, totals.imag, l2).sum() * (1 + 1e-5)


@compile_kernel(inline="always")
def _compute_gain(numerator: Any, denominator: Any, l2: np.float32) -> Any:
    return numerator * numerator / (denominator + l2)
