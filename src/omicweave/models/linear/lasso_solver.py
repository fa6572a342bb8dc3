"""Batched lasso regularization paths with an optional quadratic penalty.

The solver is proximal Newton. One matrix product gives the gradients of all fits, which define a
working set, and coordinate descent minimizes the quadratic approximation on that set.

References
----------
Friedman et al., doi:10.18637/jss.v033.i01
"""

import logging
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from omicweave.core.jit import compile_kernel
from omicweave.stats.likelihoods import Likelihood

logger = logging.getLogger(__name__)

COVARIATE_PRIOR_VARIANCE = 1.0
"""Prior variance of a standardized covariate's coefficient, independent of the tuned penalty."""
MAX_NEWTON_STEPS = 200
MAX_SWEEPS = 200
MAX_SCORE_STEP = 4.0


@dataclass(frozen=True, eq=False)
class QuadraticPenalty:
    """Penalty w'(matrix + vector vector')w / 2, in sparse plus rank-one form."""

    matrix: sparse.csr_array
    vector: np.ndarray

    @classmethod
    def make_ridge(cls, n_covariates: int, n_columns: int) -> QuadraticPenalty:
        """Make the ridge penalty on all but the first `n_covariates` of `n_columns` columns."""
        diagonal = (np.arange(n_columns) >= n_covariates).astype(float)
        return cls(sparse.diags_array(diagonal, format="csr"), np.zeros(n_columns))


class LassoPath:
    """Warm-started solver of mean loss + l1 * sum(|w| / feature_scales) + l2 * quadratic(w).

    Parameters
    ----------
    design_transposed : ndarray of shape (n_columns, n_subjects)
        Approximately standardized columns, converted to float32.
    likelihood : Likelihood
        Loss function of the outcome.
    sample_weights : ndarray of shape (n_fits, n_subjects)
        Subject weights of each fit; 0 holds a subject out.
    n_covariates : int, default=0
        Number of leading columns exempt from the L1 and default ridge penalties.
    feature_scales : ndarray of shape (n_fits, n_columns), optional
        Inverse L1 penalty factors; 0 excludes a feature.
    quadratic_penalty : QuadraticPenalty, optional
        Defaults to the ridge penalty.
    tolerance : float, default=1e-3
        Maximum KKT violation at convergence, in units of the mean loss gradient.

    Attributes
    ----------
    coefficients : ndarray of shape (n_fits, n_outputs, n_columns)
        Updated in place by `solve`, as are `intercepts` and `scores`.
    intercepts : ndarray of shape (n_fits, n_outputs)
        Intercepts of the current solution.
    scores : ndarray of shape (n_fits, n_outputs, n_subjects)
        Linear predictors, including those of held-out subjects.
    max_l1 : ndarray of shape (n_fits,)
        Smallest `l1` at which all feature coefficients are zero.
    """

    def __init__(
        self,
        design_transposed: np.ndarray,
        likelihood: Likelihood,
        sample_weights: np.ndarray,
        *,
        n_covariates: int = 0,
        feature_scales: np.ndarray | None = None,
        quadratic_penalty: QuadraticPenalty | None = None,
        tolerance: float = 1e-3,
    ) -> None:
        n_fits, n_columns = len(sample_weights), len(design_transposed)
        self._X_T = np.ascontiguousarray(design_transposed, np.float32)
        self._likelihood, self._tolerance = likelihood, tolerance
        weight_sums = sample_weights.sum(axis=1, keepdims=True)
        self._weights = (sample_weights / weight_sums).astype(np.float32)
        self._quadratic = quadratic_penalty or QuadraticPenalty.make_ridge(n_covariates, n_columns)
        feature_scales = np.ones((n_fits, n_columns)) if feature_scales is None else feature_scales
        self._l1_factors = 1 / np.maximum(feature_scales, 1e-30).astype(np.float64)
        self._l1_factors[:, :n_covariates] = 0
        is_covariate = np.arange(n_columns) < n_covariates
        self._covariate_l2 = is_covariate / (COVARIATE_PRIOR_VARIANCE * weight_sums)

        self.coefficients = np.zeros((n_fits, likelihood.n_outputs, n_columns))
        self.intercepts = likelihood.compute_null_intercepts(sample_weights).astype(np.float64)
        self.scores = likelihood.compute_null_scores(sample_weights)
        self._update_derivatives()
        self.solve(1e30)
        entry_l1 = np.abs(self._coef_gradients) * feature_scales[:, None]
        self.max_l1 = entry_l1[..., n_covariates:].max(axis=(1, 2), initial=1e-12)

    def solve(self, l1: float | np.ndarray, l2: float = 0.0, concavity: float = 0.0) -> None:
        """Solve for new penalties, starting from the current solution.

        Parameters
        ----------
        l1 : float or ndarray of shape (n_fits,)
            L1 penalty.
        l2 : float, default=0.0
            Weight of the quadratic penalty.
        concavity : float, default=0.0
            If positive, take one reweighted L1 step, which shrinks large coefficients less.

        References
        ----------
        Candes et al., doi:10.1007/s00041-008-9045-x
        """
        l1 = np.reshape(l1, (-1, 1))
        hessian_sum = self._hessian.sum(axis=2).mean(axis=1, keepdims=True)
        reweighting = 1 + concavity * np.abs(self.coefficients).max(axis=1) * hessian_sum / l1
        thresholds = l1 * self._l1_factors / reweighting
        matrix = self._quadratic.matrix
        csr = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), l2 * matrix.data)
        for _ in range(MAX_NEWTON_STEPS):
            updated = _take_newton_step(
                self._X_T,
                (self._gradient, self._hessian, self._coef_gradients),
                (self.coefficients, self.intercepts, self.scores),
                (thresholds, self._covariate_l2),
                (*csr, l2**0.5 * self._quadratic.vector),
                self._likelihood.has_intercept,
                self._tolerance,
            )
            if not updated:
                return
            self._update_derivatives()
        logger.warning("The lasso solver did not converge in %d Newton steps.", MAX_NEWTON_STEPS)

    def _update_derivatives(self) -> None:
        derivatives = self._likelihood.compute_derivatives(self.scores, self._weights)
        self._gradient, self._hessian = map(np.ascontiguousarray, derivatives)
        flat = self._gradient.reshape(-1, self.scores.shape[2])
        coef_gradients = np.ascontiguousarray((self._X_T @ flat.T).T)
        self._coef_gradients = coef_gradients.reshape(self.coefficients.shape)


@compile_kernel()
def _take_newton_step(
    X_T: np.ndarray,
    derivatives: tuple,
    state: tuple,
    penalties: tuple,
    quadratic: tuple,
    has_intercept: bool,
    tolerance: float,
) -> bool:
    """Update each unconverged fit and output in place, and return whether any was updated."""
    gradient, hessian, coef_gradients = derivatives
    coefficients, intercepts, scores = state
    updated = False
    for fit in range(coefficients.shape[0]):
        penalty = (penalties[0][fit], penalties[1][fit])
        for output in range(coefficients.shape[1]):
            index = (fit, output)
            current = coefficients[index]
            violations = _compute_kkt_violations(current, coef_gradients[index], penalty, quadratic)
            max_violation = abs(gradient[index].sum()) if has_intercept else 0.0
            if len(violations):
                max_violation = max(max_violation, violations.max())
            if max_violation <= tolerance:
                continue
            updated = True
            working_set = np.flatnonzero((current != 0) | (violations > 0))
            proposed = current.copy()
            intercept_change, score_change = _run_coordinate_descent(
                X_T,
                working_set,
                proposed,
                (gradient[index], hessian[index]),
                penalty,
                quadratic,
                has_intercept,
                max(tolerance / 2, max_violation / 20),
            )
            max_change = (np.abs(score_change) * (hessian[index] > 0)).max()
            step = MAX_SCORE_STEP / max(max_change, MAX_SCORE_STEP)
            current[:] = (1 - step) * current + step * proposed
            intercepts[index] += step * intercept_change
            scores[index] += np.float32(step) * score_change
    return updated


@compile_kernel()
def _compute_penalty_derivatives(
    column: int, coefficients: np.ndarray, projection: float, quadratic: tuple
) -> tuple:
    """Return the first and second partial derivatives of the quadratic penalty for `column`."""
    indptr, indices, data, vector = quadratic
    grad, hess = vector[column] * projection, vector[column] ** 2
    for entry in range(indptr[column], indptr[column + 1]):
        grad += data[entry] * coefficients[indices[entry]]
        if indices[entry] == column:
            hess += data[entry]
    return grad, hess


@compile_kernel()
def _compute_kkt_violations(
    coefficients: np.ndarray, coef_gradients: np.ndarray, penalty: tuple, quadratic: tuple
) -> np.ndarray:
    """Return each column's KKT violation; negative for a coefficient that is optimal at zero."""
    thresholds, covariate_l2 = penalty
    projection = (quadratic[3] * coefficients).sum()
    violations = np.empty(len(coefficients))
    for j, value in enumerate(coefficients):
        derivative = coef_gradients[j] + covariate_l2[j] * value
        derivative += _compute_penalty_derivatives(j, coefficients, projection, quadratic)[0]
        if value == 0:
            violations[j] = abs(derivative) - thresholds[j]
        else:
            violations[j] = abs(derivative + np.sign(value) * thresholds[j])
    return violations


@compile_kernel(fastmath=True)
def _compute_weighted_dot(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> np.float32:
    dot_product = np.float32(0)
    for i in range(len(left)):
        dot_product += left[i] * weights[i] * right[i]
    return dot_product


@compile_kernel(fastmath=True)
def _run_coordinate_descent(
    X_T: np.ndarray,
    working_set: np.ndarray,
    coefficients: np.ndarray,
    derivatives: tuple,
    penalty: tuple,
    quadratic: tuple,
    has_intercept: bool,
    tolerance: float,
) -> tuple:
    """Update `coefficients` in place, and return the changes in the intercept and the scores.

    Each coordinate is updated jointly with the intercept, since separate updates converge slowly.
    """
    gradient, hessian = derivatives
    thresholds, covariate_l2 = penalty
    ones, score_change = np.ones_like(gradient), np.zeros_like(gradient)
    hessian_sum = max(hessian.sum(), 1e-12)
    means, norms, coef_gradients = np.zeros((3, len(working_set)))
    for k, j in enumerate(working_set):
        if has_intercept:
            means[k] = _compute_weighted_dot(X_T[j], hessian, ones) / hessian_sum
        norms[k] = _compute_weighted_dot(X_T[j], hessian, X_T[j]) - hessian_sum * means[k] ** 2
        coef_gradients[k] = _compute_weighted_dot(X_T[j], gradient, ones)
    intercept_change = -gradient.sum() / hessian_sum if has_intercept else 0.0
    score_change += np.float32(intercept_change)
    projection = (quadratic[3] * coefficients).sum()
    for _ in range(MAX_SWEEPS):
        max_violation = 0.0
        for k, j in enumerate(working_set):
            grad, hess = _compute_penalty_derivatives(j, coefficients, projection, quadratic)
            grad += coef_gradients[k] + covariate_l2[j] * coefficients[j]
            grad += _compute_weighted_dot(X_T[j], hessian, score_change)
            hess += max(norms[k], 1e-6) + covariate_l2[j]
            target = hess * coefficients[j] - grad
            step = np.sign(target) * max(abs(target) - thresholds[j], 0.0) / hess - coefficients[j]
            if step != 0:
                coefficients[j] += step
                projection += step * quadratic[3][j]
                intercept_change -= step * means[k]
                column, delta, mean = X_T[j], np.float32(step), np.float32(means[k])
                for i in range(len(score_change)):
                    score_change[i] += delta * (column[i] - mean)
                max_violation = max(max_violation, abs(step) * hess)
        if max_violation <= tolerance:
            break
    return intercept_change, score_change
