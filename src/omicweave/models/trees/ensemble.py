"""Array representation of regression tree ensembles, for forests and gradient boosting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from omicweave.core.jit import compile_kernel
from omicweave.core.storable import Storable

TREE_LEAF = -1


@dataclass(frozen=True, eq=False)
class TreeEnsemble(Storable):
    """Sum of regression trees, stored as parallel arrays over all nodes.

    Attributes
    ----------
    root_indices : ndarray of shape (n_trees,)
        Root node of each tree.
    split_features : ndarray of shape (n_nodes,)
        Column index of each split, or `TREE_LEAF`.
    thresholds : ndarray of shape (n_nodes,)
        Values at or below the threshold go to the left child.
    left_children : ndarray of shape (n_nodes,)
        Index of the left child; the right child has the next index.
    node_weights : ndarray of shape (n_nodes,)
        Total training weight of each node.
    """

    root_indices: np.ndarray
    split_features: np.ndarray
    thresholds: np.ndarray
    left_children: np.ndarray
    node_weights: np.ndarray
    node_values: np.ndarray
    """Shape (n_nodes, n_outputs); also defined for internal nodes."""

    @classmethod
    def concatenate(cls, ensembles: Sequence[Self], factor: float = 1.0) -> Self:
        """Concatenate `ensembles`, and multiply their node values by `factor`."""
        offsets = np.cumsum([0] + [len(trees.left_children) for trees in ensembles], dtype=np.int32)
        pairs = list(zip(ensembles, offsets[:-1], strict=True))
        return cls(
            np.concatenate([trees.root_indices + start for trees, start in pairs]),
            np.concatenate([trees.split_features for trees in ensembles]),
            np.concatenate([trees.thresholds for trees in ensembles]),
            np.concatenate([trees.left_children + start for trees, start in pairs]),
            np.concatenate([trees.node_weights for trees in ensembles]),
            np.concatenate([trees.node_values for trees in ensembles]) * np.float32(factor),
        )

    def prune(self, min_split_weight: float) -> Self:
        """Return a copy in which nodes with weight below `min_split_weight` are leaves."""
        is_pruned = self.node_weights < min_split_weight
        features = np.where(is_pruned, np.int32(TREE_LEAF), self.split_features)
        return replace(self, split_features=features)

    @property
    def base_values(self) -> np.ndarray:
        """Sum of the root values, of shape (n_outputs,)."""
        return self.node_values[self.root_indices].sum(axis=0)

    def predict(self, design_transposed: np.ndarray) -> np.ndarray:
        """Predict (n_outputs, n_subjects) values from a (n_columns, n_subjects) matrix."""
        offsets = self._traverse_trees(design_transposed, by_feature=False)[:, 0]
        return offsets + self.base_values[:, None]

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute decision path contributions, of shape (n_outputs, n_columns, n_subjects)."""
        return self._traverse_trees(design_transposed, by_feature=True)

    def _traverse_trees(self, X_T: np.ndarray, by_feature: bool) -> np.ndarray:
        nodes = (self.split_features, self.thresholds, self.left_children, self.node_values)
        return _traverse_trees(np.ascontiguousarray(X_T), self.root_indices, nodes, by_feature)


@compile_kernel()
def _traverse_trees(
    X_T: np.ndarray, roots: np.ndarray, nodes: tuple, by_feature: bool
) -> np.ndarray:
    features, thresholds, left, values = nodes
    shape = (values.shape[1], len(X_T) if by_feature else 1, X_T.shape[1])
    contributions = np.zeros(shape, np.float32)
    order = np.arange(X_T.shape[1]).astype(np.uint32)
    pending = [(np.int64(root), 0, len(order)) for root in roots[::-1]]
    while pending:  # branchless partition of a slice of `order`, to avoid branch mispredictions
        node, start, stop = pending.pop()
        feature, threshold, middle = features[node], thresholds[node], start
        if feature == TREE_LEAF:
            continue
        for i in range(start, stop):
            subject = order[i]
            order[i], order[middle] = order[middle], subject
            middle += X_T[feature, subject] <= threshold
        for side, (child_start, child_stop) in enumerate(((start, middle), (middle, stop))):
            child = left[node] + side
            for output in range(len(contributions)):
                delta = values[child, output] - values[node, output]
                for i in range(child_start, child_stop):
                    contributions[output, feature * by_feature, order[i]] += delta
            if child_start < child_stop:
                pending.append((child, child_start, child_stop))
    return contributions
