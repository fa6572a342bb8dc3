"""Structured sparsity penalty, and an accelerated proximal gradient solver in Gram form."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from omicweave.core.jit import compile_kernel

MAX_PROXIMAL_STEPS = 300
MAX_DYKSTRA_ITERATIONS = 500
RELATIVE_ZERO_THRESHOLD = 0.03

compile_fastmath_kernel = compile_kernel(fastmath=True, error_model="numpy")
SCAD_GAMMA = 3.7


@compile_fastmath_kernel
def minimize_proximal_gradient(
    grams: np.ndarray,
    linear: np.ndarray,
    initial: np.ndarray,
    l1: np.ndarray,
    group: np.ndarray,
    fused: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Minimize the penalized sum over blocks f of B_f' G_f B_f / 2 - linear_f' B_f.

    B holds the coefficients and G the Gram matrices. Uses FISTA with backtracking and adaptive
    restart. The first n_main columns are main effects, the rest interactions shared by all blocks.

    Parameters
    ----------
    grams : ndarray of shape (n_blocks or 1, n_terms, n_terms)
        Gram matrices G. A single matrix applies to all blocks.
    linear, initial : ndarray of shape (n_blocks, n_terms)
        Linear term, and initial value of B.
    l1 : ndarray of shape (n_terms,)
        Penalty on the absolute value of each coefficient.
    group : ndarray of shape (n_main,)
        Penalty on the norm of each main-effect column.
    fused : ndarray of shape (n_main - 1,)
        Penalty on the joint norm of columns j and j + 1.
    tolerance : float
        Stopping tolerance, relative to the largest absolute gradient at zero.

    Returns
    -------
    coefficients : ndarray of shape (n_blocks, n_terms)
        The minimizer B, or the iterate after `MAX_PROXIMAL_STEPS` steps.
    """
    shape, size = initial.shape, initial.size
    current, search_point = initial.copy().reshape(size), initial.copy().reshape(size)
    updated = np.empty(size)
    step, gram_step = search_point.astype(np.float32), np.empty(size, np.float32)
    _multiply_gram(grams, step.reshape(shape), gram_step.reshape(shape))
    gradient, max_gradient = np.empty(size), 0.0
    for k, coefficient in enumerate(linear.flat):
        gradient[k] = np.float64(gram_step[k]) - coefficient
        max_gradient = max(max_gradient, abs(coefficient))
    tolerance *= max_gradient
    search_gradient = gradient.copy()
    lipschitz, momentum = 1.0, 1.0
    for _ in range(MAX_PROXIMAL_STEPS):
        while True:  # backtracking
            for k in range(size):
                updated[k] = search_point[k] - search_gradient[k] / lipschitz
            _apply_prox(updated.reshape(shape), l1, group, fused, 1 / lipschitz, tolerance)
            for k in range(size):
                step[k] = updated[k] - search_point[k]
            # The gradient is updated incrementally, so float32 is sufficient for this product.
            _multiply_gram(grams, step.reshape(shape), gram_step.reshape(shape))
            squared_norm = quadratic_form = alignment = 0.0
            unconverged_count = 0
            for k in range(size):
                squared_norm += step[k] * step[k]
                quadratic_form += step[k] * gram_step[k]
                alignment += step[k] * (updated[k] - current[k])
                unconverged_count += lipschitz * abs(step[k]) > tolerance
            if quadratic_form <= lipschitz * squared_norm + 1e-18:
                break
            lipschitz *= 1.5
        if not unconverged_count:
            return updated.reshape(shape)
        if alignment < 0:
            momentum = 1.0
        next_momentum = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        beta, momentum = (momentum - 1) / next_momentum, next_momentum
        for k in range(size):
            new_gradient = search_gradient[k] + gram_step[k]
            search_point[k] = updated[k] + beta * (updated[k] - current[k])
            search_gradient[k] = new_gradient + beta * (new_gradient - gradient[k])
            current[k], gradient[k] = updated[k], new_gradient
    return current.reshape(shape)


@compile_fastmath_kernel
def extend_gram_matrices(
    previous: np.ndarray,
    previous_indices: np.ndarray,
    retained: np.ndarray,
    gram_rows: np.ndarray,
    added: np.ndarray,
) -> np.ndarray:
    """Assemble the Gram matrices of an updated working set, reusing the previous entries.

    Parameters
    ----------
    previous : ndarray of shape (n_grams, n_previous, n_previous)
        Gram matrices of the previous working set.
    previous_indices, retained : ndarray of shape (n_retained,)
        Indices of the retained terms in `previous` and in the result.
    gram_rows : ndarray of shape (n_grams, n_added, n_terms)
        Gram rows of the added terms.
    added : ndarray of shape (n_added,)
        Indices of the added terms in the result.

    Returns
    -------
    grams : ndarray of shape (n_grams, n_terms, n_terms)
        Updated matrices, in float32.
    """
    size = len(retained) + len(added)
    grams = np.empty((len(previous), size, size), np.float32)
    for block in range(len(previous)):
        for i in range(len(retained)):
            target, source = grams[block, retained[i]], previous[block, previous_indices[i]]
            for j in range(len(retained)):  # unsigned indices skip Numba's wraparound check
                target[np.uint64(retained[j])] = source[np.uint64(previous_indices[j])]
            for j in range(len(added)):
                target[np.uint64(added[j])] = gram_rows[block, j, np.uint64(retained[i])]
        for i in range(len(added)):
            for j in range(size):
                grams[block, added[i], j] = gram_rows[block, i, j]
    return grams


@compile_fastmath_kernel
def _multiply_gram(grams: np.ndarray, coefficients: np.ndarray, product: np.ndarray) -> None:
    """Write each block's `gram @ coefficients` to `product`, skipping zero coefficients."""
    n_columns = coefficients.shape[1]
    nonzero = np.empty(n_columns, np.uint32)
    for block in range(len(coefficients)):
        gram, out, weights = grams[block % len(grams)], product[block], coefficients[block]
        count = 0
        for j in range(n_columns):
            out[j], nonzero[count] = 0, j
            count += weights[j] != 0
        unrolled_count = count - count % 4
        for i in range(0, unrolled_count, 4):
            j0, j1, j2, j3 = nonzero[i], nonzero[i + 1], nonzero[i + 2], nonzero[i + 3]
            w0, w1, w2, w3 = weights[j0], weights[j1], weights[j2], weights[j3]
            for k in range(n_columns):
                out[k] += w0 * gram[j0, k] + w1 * gram[j1, k] + w2 * gram[j2, k] + w3 * gram[j3, k]
        for i in range(unrolled_count, count):
            j0, w0 = nonzero[i], weights[nonzero[i]]
            for k in range(n_columns):
                out[k] += w0 * gram[j0, k]


@compile_fastmath_kernel
def _soft_threshold(value: float, threshold: float) -> float:
    return max(value - threshold, 0.0) + min(value + threshold, 0.0)


@compile_fastmath_kernel
def _apply_prox(
    values: np.ndarray,
    l1: np.ndarray,
    group: np.ndarray,
    fused: np.ndarray,
    step: float,
    tolerance: float,
) -> None:
    """Apply the proximal operator in place: soft-threshold, then rescale the column norms."""
    n_blocks, n_main = len(values), len(group)
    for j in range(n_main, values.shape[1]):
        column_sum = 0.0
        for block in range(n_blocks):
            column_sum += values[block, j]
        values[:, j] = _soft_threshold(column_sum, step * l1[j]) / n_blocks

    norms, shrunk = np.zeros(n_main), np.empty(n_main)
    for block in range(n_blocks):
        for j in range(n_main):
            values[block, j] = _soft_threshold(values[block, j], step * l1[j])
            norms[j] += values[block, j] ** 2
    for j in range(n_main):
        norms[j] = np.sqrt(norms[j])
        shrunk[j] = max(norms[j] - step * group[j], 0.0)
    zero_threshold = RELATIVE_ZERO_THRESHOLD * step * tolerance
    _shrink_fused_norms(shrunk, fused, step, zero_threshold)
    for j in range(n_main):
        shrunk[j] = shrunk[j] / norms[j] if shrunk[j] > zero_threshold else 0.0
    for block in range(n_blocks):
        for j in range(n_main):
            values[block, j] *= shrunk[j]


@compile_fastmath_kernel
def _shrink_fused_norms(
    norms: np.ndarray, fused: np.ndarray, step: float, tolerance: float
) -> None:
    """Apply Dykstra's algorithm in place, with one group shrinkage per pair of adjacent columns."""
    links, count = np.empty(len(fused), np.uint32), 0
    for j in range(len(fused)):
        links[count] = j
        count += (fused[j] > 0) & (norms[j] + norms[j + 1] > 0)
    duals = np.zeros((count, 2))
    for _ in range(MAX_DYKSTRA_ITERATIONS):
        max_change = 0.0
        for link in range(count):
            j = links[link]
            left, right = norms[j] + duals[link, 0], norms[j + 1] + duals[link, 1]
            shrinkage = step * fused[j] / max(np.sqrt(left**2 + right**2), step * fused[j])
            max_change = max(max_change, abs(shrinkage * left - duals[link, 0]))
            max_change = max(max_change, abs(shrinkage * right - duals[link, 1]))
            duals[link, 0], duals[link, 1] = shrinkage * left, shrinkage * right
            norms[j], norms[j + 1] = (1 - shrinkage) * left, (1 - shrinkage) * right
        if max_change <= tolerance:
            return


@dataclass(frozen=True)
class StructuredPenalty:
    """Sum of lasso, group lasso and fused pairwise group penalties.

    In the methods, `positions` is `FeatureMatrix.adjacency_positions` for the rows of
    `main_effects` or `gradient`, which have shape (n_features, n_blocks).

    Attributes
    ----------
    l1 : float
        Strength on each main effect.
    group : float
        Strength on the norm of a feature's main effects across blocks.
    fused : float
        Strength on the joint norm of adjacent features. Every feature has two fused terms; an
        absent neighbour counts as a row of zeros.
    interaction_l1 : float
        Strength on each interaction. Infinity excludes the interactions.
    use_scad : bool
        Whether SCAD replaces the L1 term on the main effects.

    References
    ----------
    Fan and Li, doi:10.1198/016214501753382273 (SCAD).
    """

    l1: float = 0.0
    group: float = 0.0
    fused: float = 0.0
    interaction_l1: float = np.inf
    use_scad: bool = False

    def scale_to_gradient(self, fraction: float, gradient: np.ndarray) -> Self:
        """Rescale the main-effect terms to `fraction` of a penalty that zeroes all main effects.

        `gradient` is the gradient of the loss at zero.
        """
        total_strength = self.l1 + self.group + 2**0.5 * self.fused
        scale = fraction * _compute_max_row_norm(gradient) / total_strength
        l1, group, fused = scale * self.l1, scale * self.group, scale * self.fused
        return type(self)(l1, group, fused, self.interaction_l1, self.use_scad)

    def compute_kkt_violation(
        self, gradient: np.ndarray, positions: np.ndarray, active_mask: np.ndarray
    ) -> np.ndarray:
        """Compute by how much each feature's gradient exceeds the penalty's subgradient at zero.

        A fused term between two features outside `active_mask` contributes 1 / sqrt(2) of its
        strength to each. If no feature outside `active_mask` has a positive violation, the solution
        on the active features is optimal. A negative value is the feature's slack.
        """
        gradient = np.ascontiguousarray(gradient)
        return _compute_kkt_violation(gradient, positions, active_mask, *self._main_penalties)

    def compute_penalty_weights(
        self, main_effects: np.ndarray, positions: np.ndarray, n_interactions: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `l1`, `group` and `fused` for `minimize_proximal_gradient` on a working set.

        Features outside `positions` are fixed at zero. SCAD is linearized at `main_effects`.
        """
        main_effects = np.ascontiguousarray(main_effects)
        penalties = *self._main_penalties, float(self.interaction_l1), self.use_scad
        return _compute_penalty_weights(main_effects, positions, n_interactions, *penalties)

    def compute_value(
        self, main_effects: np.ndarray, positions: np.ndarray, interactions: np.ndarray
    ) -> float:
        """Evaluate the penalty at the coefficients `main_effects` and `interactions`."""
        l1, group, fused = self.compute_penalty_weights(main_effects, positions, len(interactions))
        norms = np.sqrt(np.einsum("jf,jf->j", main_effects, main_effects))
        l1_norms = np.concatenate([np.abs(main_effects).sum(axis=1), np.abs(interactions)])
        return float(l1 @ l1_norms + group @ norms + fused @ np.hypot(norms[:-1], norms[1:]))

    @property
    def _main_penalties(self) -> tuple[float, float, float]:
        return float(self.l1), float(self.group), float(self.fused)


@compile_fastmath_kernel
def _compute_max_row_norm(rows: np.ndarray) -> float:
    max_squared_norm = 0.0
    for j in range(len(rows)):
        squared_norm = 0.0
        for block in range(rows.shape[1]):
            squared_norm += rows[j, block] ** 2
        max_squared_norm = max(max_squared_norm, squared_norm)
    return float(np.sqrt(max_squared_norm))


@compile_fastmath_kernel
def _compute_kkt_violation(
    gradient: np.ndarray,
    positions: np.ndarray,
    active_mask: np.ndarray,
    l1: float,
    group: float,
    fused: float,
) -> np.ndarray:
    violation, fused_bound = np.empty(len(positions)), fused / np.sqrt(2)
    for j in range(len(positions)):
        squared_norm, slack = 0.0, l1
        for block in range(gradient.shape[1]):
            margin = abs(gradient[j, block]) - l1
            squared_norm += max(margin, 0.0) ** 2
            slack = min(slack, max(-margin, 0.0))
        violation[j] = np.sqrt(squared_norm) - slack - group - 2 * fused_bound
    for j in range(len(positions) - 1):
        if positions[j + 1] - positions[j] == 1:
            violation[j] += fused_bound * active_mask[j + 1]
            violation[j + 1] += fused_bound * active_mask[j]
    return violation


@compile_kernel()  # no fastmath: `interaction_l1` may be infinite
def _compute_penalty_weights(
    main_effects: np.ndarray,
    positions: np.ndarray,
    n_interactions: int,
    l1: float,
    group: float,
    fused: float,
    interaction_l1: float,
    use_scad: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_main = len(positions)
    l1_weights = np.full(n_main + n_interactions, interaction_l1)
    group_weights = np.full(n_main, group + 2 * fused)
    fused_weights = np.zeros(max(0, n_main - 1))
    for j in range(n_main):
        l1_weights[j] = l1
        for block in range(main_effects.shape[1] if use_scad else 0):
            derivative = (SCAD_GAMMA * l1 - abs(main_effects[j, block])) / (SCAD_GAMMA - 1)
            l1_weights[j] = min(l1_weights[j], max(derivative, 0.0))
        if j and positions[j] - positions[j - 1] == 1:
            fused_weights[j - 1] = fused
            group_weights[j - 1] -= fused
            group_weights[j] -= fused
    return l1_weights, group_weights, fused_weights
