"""Ridge regression for any likelihood, batched over penalties and sample weights."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Self

import numpy as np

from omicweave.models.linear.lasso_solver import COVARIATE_PRIOR_VARIANCE
from omicweave.stats.likelihoods import Likelihood

logger = logging.getLogger(__name__)

MAX_GRAM_SUBJECTS = 4000
MAX_ITERATIONS = 3000
MAX_TRIAL_STEP = 5.0


@dataclass(frozen=True, eq=False)
class GramMatrix:
    """Sum of Gram matrices X X', each stored explicitly only if that is smaller than X."""

    explicit_matrices: list[np.ndarray]
    """Terms of shape (n_subjects, n_subjects)."""
    factors: list[np.ndarray]
    """Terms stored as X', of shape (n_columns, n_subjects)."""
    quadratic_factors: list[np.ndarray] = field(default_factory=list)
    """Like `factors`, but X consists of all pairwise products of the columns."""

    @classmethod
    def from_columns(cls, X_T: np.ndarray) -> Self:
        """Build the linear Gram matrix of `X_T`, of shape (n_columns, n_subjects)."""
        n_columns, n_subjects = X_T.shape
        is_explicit = n_subjects < min(n_columns, MAX_GRAM_SUBJECTS)
        return cls([X_T.T @ X_T], []) if is_explicit else cls([], [X_T])

    @classmethod
    def from_column_pairs(cls, X_T: np.ndarray) -> Self:
        """Build the Gram matrix of all pairwise column products: the squared linear kernel."""
        n_columns, n_subjects = X_T.shape
        is_explicit = n_subjects < min(n_columns**2 // 2, MAX_GRAM_SUBJECTS)
        return cls([np.square(X_T.T @ X_T)], []) if is_explicit else cls([], [], [X_T])

    @classmethod
    def from_sum(cls, grams: Sequence[Self]) -> Self:
        """Build the sum of `grams`."""
        matrices = [matrix for gram in grams for matrix in gram.explicit_matrices]
        factors = [X_T for gram in grams for X_T in gram.factors]
        quadratic = [X_T for gram in grams for X_T in gram.quadratic_factors]
        return cls([reduce(np.add, matrices)] if matrices else [], factors, quadratic)

    def multiply_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply `vectors`, of shape (..., n_subjects), by the Gram matrix."""
        flat_vectors = vectors.reshape(-1, vectors.shape[-1])
        product = np.zeros_like(flat_vectors)
        for matrix in self.explicit_matrices:
            product += flat_vectors @ matrix
        for X_T in self.factors:
            product += flat_vectors @ X_T.T @ X_T
        for X_T in self.quadratic_factors:
            product += ((X_T * flat_vectors[:, None]) @ X_T.T @ X_T * X_T).sum(axis=1)
        return product.reshape(vectors.shape)


def solve_ridge(
    gram: GramMatrix,
    covariates: np.ndarray,
    likelihood: Likelihood,
    weights: np.ndarray,
    variances: np.ndarray,
    tolerance: float = 1e-2,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize summed loss + |w|^2 / (2 variance) for a batch of models.

    Preconditioned nonlinear conjugate gradients update all models with one Gram matrix product per
    iteration.

    Parameters
    ----------
    gram : GramMatrix
        Gram matrix of the penalized features.
    covariates : ndarray of shape (n_covariates, n_subjects)
        Columns with the fixed prior variance `COVARIATE_PRIOR_VARIANCE`.
    likelihood : Likelihood
        Loss function of the outcome.
    weights : ndarray of shape (n_models, n_subjects)
        Sample weights.
    variances : ndarray of shape (n_models,)
        Prior variances of the coefficients.
    tolerance : float, default=1e-2
        Approximate bound on the suboptimality of each objective.

    Returns
    -------
    scores : ndarray of shape (n_models, n_outputs, n_subjects)
        Linear predictors of all subjects.
    coefficients : ndarray of shape (n_models, n_outputs, n_subjects + n_covariates + 1)
        Dual coefficients (w = variance * X' duals), covariate coefficients, and the change from the
        null intercept.
    """
    n = weights.shape[1]
    weights, variances = weights.astype(np.float32), variances.astype(np.float32)[:, None, None]
    intercept = np.full((1, n), likelihood.has_intercept)
    fixed_effects = np.vstack([covariates, intercept]).astype(np.float32)
    precisions = np.r_[np.ones(n), np.full(len(covariates), 1 / COVARIATE_PRIOR_VARIANCE), 1e-6]
    precisions = precisions.astype(np.float32)
    all_scores = likelihood.compute_null_scores(weights)
    all_coefficients = np.zeros((*all_scores.shape[:2], len(precisions)), np.float32)
    null_hessian = likelihood.compute_derivatives(all_scores, weights)[1]
    preconditioner = null_hessian @ fixed_effects.T**2 + precisions[n:]

    indices, scores = np.arange(len(weights)), all_scores.copy()
    coefficients, direction, image, previous_residual = (all_coefficients.copy() for _ in range(4))
    previous_norm, loss_decrease = np.full_like(variances, np.inf), np.ones_like(variances)
    for _ in range(MAX_ITERATIONS):
        gradient, hessian = likelihood.compute_derivatives(scores, weights)
        residual = np.dstack([gradient, gradient @ fixed_effects.T]) + precisions * coefficients
        scaled = np.dstack([residual[..., :n], residual[..., n:] / preconditioner])
        gram_product = variances * gram.multiply_vectors(scaled[..., :n])
        scaled_image = np.dstack([gram_product, scaled[..., n:]])
        norm = _compute_dot(residual, scaled_image)
        beta = np.maximum(norm - _compute_dot(previous_residual, scaled_image), 0) / previous_norm
        direction, image = beta * direction - scaled, beta * image - scaled_image
        delta = image[..., :n] + image[..., n:] @ fixed_effects

        # Line search: a Newton step along the direction, followed by a secant correction.
        derivative = _compute_dot(residual, image)
        prior_hessian = _compute_dot(precisions * direction, image)
        second_derivative = _compute_dot(hessian * delta, delta) + prior_hessian
        trial_step = -derivative / np.maximum(second_derivative, 1e-20)
        max_change = np.abs(trial_step * delta).max(axis=(1, 2), keepdims=True)
        trial_step *= MAX_TRIAL_STEP / np.maximum(max_change, MAX_TRIAL_STEP)
        trial_gradient = likelihood.compute_derivatives(scores + trial_step * delta, weights)[0]
        secant = _compute_dot(trial_gradient - gradient, delta) + trial_step * prior_hessian
        step = trial_step * np.clip(-derivative / np.where(secant == 0, 1, secant), 0, 4)
        scores, coefficients = scores + step * delta, coefficients + step * direction
        all_scores[indices], all_coefficients[indices] = scores, coefficients

        loss_decrease = 0.5 * loss_decrease - 0.25 * derivative * step  # moving average
        active = ((norm > 2 * tolerance) & (loss_decrease > tolerance / 50))[:, 0, 0]
        if not active.any():
            break
        indices, weights, variances, preconditioner, loss_decrease = (
            array[active] for array in (indices, weights, variances, preconditioner, loss_decrease)
        )
        scores, coefficients, direction, image, previous_residual, previous_norm = (
            array[active] for array in (scores, coefficients, direction, image, residual, norm)
        )
    else:
        logger.warning("The ridge solver did not converge in %d iterations.", MAX_ITERATIONS)
    return all_scores, all_coefficients


def _compute_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("mkn,mkn->m", left, right)[:, None, None]
