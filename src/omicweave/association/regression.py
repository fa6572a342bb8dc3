"""Multi-target regression on features and their interactions: the convex subproblem of a sweep.

With sample weights H of shape (n_subjects, n_blocks), the loss is the sum over subjects i and
blocks f of H_if (x_i' u_f + g_i - target_if)² / 2, where g_i is the centered x_i' Q e_i. Here x_i
and e_i are rows of the features X and exposures E, and U and Q the main and interaction effects.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from omicweave.association.proximal import (
    StructuredPenalty,
    extend_gram_matrices,
    minimize_proximal_gradient,
)

MIN_WORKING_SET_GROWTH = 40
MAX_WORKING_SET_UPDATES = 20
COARSE_TOLERANCE = 3e-3
KKT_MARGIN = 0.04
MAX_LSMR_ITERATIONS = 20


@dataclass(frozen=True)
class FeatureMatrix:
    """Feature values, with the adjacency structure of the fused penalty.

    Attributes
    ----------
    values : ndarray of shape (n_subjects, n_features)
        Column-major float32 values.
    adjacency_positions : ndarray of shape (n_features,)
        Increasing integers that differ by 1 only between adjacent variants on a chromosome.
    """

    values: np.ndarray
    adjacency_positions: np.ndarray

    @classmethod
    def from_unlinked_features(cls, values: np.ndarray) -> Self:
        """Create a matrix in which no two features are adjacent."""
        return cls(np.asfortranarray(values), 2 * np.arange(values.shape[1]))

    def select_subjects(self, subjects: np.ndarray) -> Self:
        """Return the rows at the indices `subjects`, preserving the column-major layout."""
        return type(self)(self.values.T.take(subjects, axis=1).T, self.adjacency_positions)


@dataclass(frozen=True)
class SparseCoefficients:
    """Sparse representation of U and Q.

    Attributes
    ----------
    feature_indices : ndarray of shape (n_selected,)
        Indices of the stored rows of U.
    main_effects : ndarray of shape (n_selected, n_blocks)
        Values of those rows.
    interaction_feature_indices, interaction_exposure_indices : ndarray of shape (n_pairs,)
        Row and column indices of the stored entries of Q.
    interaction_effects : ndarray of shape (n_pairs,)
        Values of those entries.
    """

    feature_indices: np.ndarray
    main_effects: np.ndarray
    interaction_feature_indices: np.ndarray
    interaction_exposure_indices: np.ndarray
    interaction_effects: np.ndarray

    @classmethod
    def from_main_effects(cls, indices: np.ndarray, main_effects: np.ndarray) -> Self:
        """Create from the rows `main_effects` of U at `indices`, with Q = 0."""
        return cls(indices, main_effects, np.empty(0, int), np.empty(0, int), np.empty(0))

    def drop_zeros(self) -> Self:
        """Return a copy without the zero rows of U and the zero entries of Q."""
        rows, pairs = self.main_effects.any(axis=1), self.interaction_effects != 0
        return type(self)(
            self.feature_indices[rows],
            self.main_effects[rows],
            self.interaction_feature_indices[pairs],
            self.interaction_exposure_indices[pairs],
            self.interaction_effects[pairs],
        )

    def compute_variates(
        self, values: np.ndarray, exposures: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return X U (n_subjects, n_blocks) and the uncentered interaction term (n_subjects,)."""
        indices, rows = np.unique(self.interaction_feature_indices, return_inverse=True)
        effects = np.zeros((len(indices), exposures.shape[1]), np.float32)
        effects[rows, self.interaction_exposure_indices] = self.interaction_effects
        interaction = np.einsum("ik,ik->i", values[:, indices] @ effects, exposures)
        return values[:, self.feature_indices] @ self.main_effects.astype(np.float32), interaction


def append_exposure_products(residuals: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Return [R, r * E], whose product with X' is the negative gradient for U and Q.

    Parameters
    ----------
    residuals : ndarray of shape (n_subjects, n_blocks)
        Weighted residuals R, with centered row sums r.
    exposures : ndarray of shape (n_subjects, n_exposure_terms)
        Encoded exposures E.

    Returns
    -------
    augmented_residuals : ndarray of shape (n_subjects, n_blocks + n_exposure_terms)
        In float32.
    """
    if not exposures.size:
        return residuals.astype(np.float32)
    row_sums = residuals.sum(axis=1, keepdims=True)
    return np.hstack([residuals, (row_sums - row_sums.mean()) * exposures], dtype=np.float32)


class SparseRegression:
    """Penalized regression, solved on a working set that grows by the KKT violators.

    Terms are indexed with the features first, followed by the feature-exposure products.

    Parameters
    ----------
    features : FeatureMatrix
        Features X.
    weights : ndarray of shape (n_subjects, n_blocks)
        Sample weights H.
    exposures : ndarray of shape (n_subjects, n_exposure_terms)
        Encoded exposures; zero columns for a model without interactions.
    """

    def __init__(self, features: FeatureMatrix, weights: np.ndarray, exposures: np.ndarray) -> None:
        self.features, self.exposures = features, exposures
        self.fitted_values = np.zeros(weights.shape)
        self._set_working_set(np.empty(0, int))
        self._design = features.values[:, :0]
        self._coefficients = np.zeros((weights.shape[1], 0))
        self.set_sample_weights(weights)

    def set_sample_weights(self, weights: np.ndarray) -> None:
        """Set the sample weights, and recompute the Gram matrices."""
        self.sample_weights, is_shared = weights, (weights == weights[:, :1]).all()
        self._gram_weights = weights[:, : 1 if is_shared else None].T.astype(np.float32, "C")
        self._grams = self._compute_gram_rows(self._design)

    @property
    def working_set(self) -> np.ndarray:
        """Indices of the features whose main effects are in the working set."""
        return self._terms[: len(self._positions)]

    def extend_working_set(self, features: FeatureMatrix) -> None:
        """Replace the features by the superset `features`, preserving the current solution."""
        new_indices = features.adjacency_positions.searchsorted(self.features.adjacency_positions)
        pair_columns, pair_exposures = self._pairs
        n_features = len(features.adjacency_positions)
        pairs = n_features + new_indices[pair_columns] * self.exposures.shape[1] + pair_exposures
        self.features = features
        self._set_working_set(np.concatenate([new_indices[self.working_set], pairs]))

    @property
    def coefficients(self) -> SparseCoefficients:
        """Nonzero coefficients of the current solution."""
        n_main = len(self._positions)
        main, pairs = self._coefficients[:, :n_main], self._coefficients[0, n_main:]
        return SparseCoefficients(self.working_set, main.T, *self._pairs, pairs).drop_zeros()

    def update_coefficients(
        self, targets: np.ndarray, penalty: StructuredPenalty, tolerance: float
    ) -> None:
        """Update the working set, and minimize the penalized loss on it.

        Parameters
        ----------
        targets : ndarray of shape (n_subjects, n_blocks)
            Regression targets.
        penalty : StructuredPenalty
            Absolute penalty.
        tolerance : float
            Passed to `minimize_proximal_gradient`.
        """
        for _ in range(MAX_WORKING_SET_UPDATES):
            residuals = self.sample_weights * (targets - self.fitted_values)
            is_truncated = self._add_violating_terms(residuals, penalty)
            if len(self._terms):
                self._solve(targets, penalty, max(tolerance, COARSE_TOLERANCE * is_truncated))
            if not is_truncated:
                break

    def _solve(self, targets: np.ndarray, penalty: StructuredPenalty, tolerance: float) -> None:
        linear = (self.sample_weights * targets).astype(np.float32).T @ self._design
        main_effects = self._coefficients[:, : len(self._positions)].T
        weights = penalty.compute_penalty_weights(
            main_effects, self._positions, len(self._pairs[0])
        )
        self._coefficients = minimize_proximal_gradient(
            self._grams, linear, self._coefficients, *weights, tolerance
        )
        self.fitted_values = self._design @ self._coefficients.T.astype(np.float32)

    def _add_violating_terms(self, residuals: np.ndarray, penalty: StructuredPenalty) -> bool:
        """Add KKT violators to the working set, and return whether many more remain."""
        n_blocks, positions = len(self._coefficients), self.features.adjacency_positions
        gradient = self.features.values.T @ append_exposure_products(residuals, self.exposures)
        main_gradient, pair_gradient = gradient[:, :n_blocks], gradient[:, n_blocks:]
        active_mask = self._active_mask[: len(positions)]
        violation = penalty.compute_kkt_violation(main_gradient, positions, active_mask)
        if self.exposures.size:
            violation = np.append(violation, np.abs(pair_gradient) - penalty.interaction_l1)
        if not np.count_nonzero((violation > 0) & ~self._active_mask):
            return False
        # Also add near-violators, so that the working set changes less often. Drop other zeros.
        violation[: len(positions)] += KKT_MARGIN * (penalty.l1 + penalty.group + penalty.fused)
        candidates = np.flatnonzero((violation > 0) & ~self._active_mask)
        max_added = max(MIN_WORKING_SET_GROWTH, len(self._terms) // 2)
        retained = np.flatnonzero(self._coefficients.any(axis=0) | (violation[self._terms] > 0))
        added = np.sort(candidates[np.argsort(-violation[candidates])[:max_added]])
        self._update_working_set(retained, added)
        return len(candidates) > 2 * max_added

    def _update_working_set(self, retained: np.ndarray, added: np.ndarray) -> None:
        """Keep the working set's entries at `retained`, and compute Gram rows only for `added`."""
        terms = np.sort(np.concatenate([self._terms[retained], added]))
        kept_indices = terms.searchsorted(self._terms[retained])
        added_indices = terms.searchsorted(added)
        coefficients = np.zeros((len(self._coefficients), len(terms)))
        coefficients[:, kept_indices] = self._coefficients[:, retained]
        self._coefficients = coefficients
        self._set_working_set(terms)

        pair_columns, pair_exposures = self._pairs
        self._design = self.features.values[:, np.concatenate([self.working_set, pair_columns])]
        if len(pair_columns):
            products = self._design[:, len(self._positions) :]
            products *= self.exposures[:, pair_exposures]
            products -= products.mean(axis=0)
        rows = self._compute_gram_rows(self._design[:, added_indices])
        self._grams = extend_gram_matrices(self._grams, retained, kept_indices, rows, added_indices)

    def _set_working_set(self, terms: np.ndarray) -> None:
        """Set the working set to the sorted term indices `terms`."""
        n_features, n_exposures = len(self.features.adjacency_positions), self.exposures.shape[1]
        n_main = terms.searchsorted(n_features)
        self._terms, self._positions = terms, self.features.adjacency_positions[terms[:n_main]]
        self._pairs: tuple[np.ndarray, np.ndarray]
        self._pairs = np.divmod(terms[n_main:] - n_features, n_exposures or 1)
        self._active_mask = np.zeros(n_features * (1 + n_exposures), bool)
        self._active_mask[terms] = True

    def _compute_gram_rows(self, columns: np.ndarray) -> np.ndarray:
        """Compute the rows of each Gram matrix for the design `columns`, in one matrix product."""
        weighted = self._gram_weights[:, None] * columns.T
        rows = weighted.reshape(-1, len(columns)) @ self._design
        return rows.reshape(*weighted.shape[:2], len(self._terms))


class UnpenalizedRegression:
    """Least squares by LSMR, converging to the solution nearest to the current coefficients.

    The interface is that of `SparseRegression`.
    """

    def __init__(self, features: FeatureMatrix, weights: np.ndarray, exposures: np.ndarray) -> None:
        self.features, self.sample_weights, self.exposures = features, weights, exposures
        self.fitted_values = np.zeros(weights.shape)
        n_outputs = weights.shape[1] + exposures.shape[1]
        self._coefficients = np.zeros((len(features.adjacency_positions), n_outputs))

    def set_sample_weights(self, weights: np.ndarray) -> None:
        """Set the sample weights."""
        self.sample_weights = weights

    @property
    def coefficients(self) -> SparseCoefficients:
        """Nonzero coefficients of the current solution."""
        main, pairs = np.hsplit(self._coefficients, [self.sample_weights.shape[1]])
        rows, exposures = np.indices(pairs.shape).reshape(2, -1)
        dense = SparseCoefficients(np.arange(len(main)), main, rows, exposures, pairs.ravel())
        return dense.drop_zeros()

    def update_coefficients(
        self, targets: np.ndarray, penalty: StructuredPenalty, tolerance: float
    ) -> None:
        """Run up to `MAX_LSMR_ITERATIONS` iterations towards `targets`, ignoring `penalty`."""
        sqrt_weights, shape = np.sqrt(self.sample_weights), self._coefficients.shape

        def matvec(coefficients: np.ndarray) -> np.ndarray:
            return (sqrt_weights * self._predict(coefficients.reshape(shape))).ravel()

        def rmatvec(residuals: np.ndarray) -> np.ndarray:
            weighted = sqrt_weights * residuals.reshape(sqrt_weights.shape)
            gradient = self.features.values.T @ append_exposure_products(weighted, self.exposures)
            return gradient.ravel().astype(float)

        operator_shape = sqrt_weights.size, self._coefficients.size
        operator = LinearOperator(operator_shape, matvec, rmatvec, dtype=float)
        residuals = (sqrt_weights * (targets - self.fitted_values)).ravel()
        result = lsmr(operator, residuals, atol=tolerance / 10, btol=0, maxiter=MAX_LSMR_ITERATIONS)
        self._coefficients += result[0].reshape(shape)
        self.fitted_values = self._predict(self._coefficients)

    def _predict(self, coefficients: np.ndarray) -> np.ndarray:
        products = self.features.values @ coefficients.astype(np.float32)
        main, by_exposure = np.hsplit(products, [self.sample_weights.shape[1]])
        interaction = np.einsum("ik,ik->i", by_exposure, self.exposures)
        return main + (interaction - interaction.mean())[:, None]


class SoftThresholdRegression:
    """Closed-form update that assumes uncorrelated features, and gives unit-norm coefficients.

    The constructor is that of `SparseRegression`; `exposures` is ignored.
    """

    def __init__(self, features: FeatureMatrix, weights: np.ndarray, exposures: np.ndarray) -> None:
        self.features, self.sample_weights = features, weights

    def update_coefficients(
        self, targets: np.ndarray, penalty: StructuredPenalty, tolerance: float
    ) -> None:
        """Soft-threshold the covariances with `targets` at `penalty.l1`, and normalize them."""
        covariance = self.features.values.T @ (self.sample_weights * targets).astype(np.float32)
        indices = np.flatnonzero(np.abs(covariance) > penalty.l1)
        shrunk = covariance[indices] - np.sign(covariance[indices]) * np.float32(penalty.l1)
        shrunk = shrunk / np.linalg.norm(shrunk)
        self.coefficients = SparseCoefficients.from_main_effects(indices, shrunk)
        self.fitted_values = self.features.values[:, indices] @ self.coefficients.main_effects


RegressionSolver = SparseRegression | UnpenalizedRegression | SoftThresholdRegression
