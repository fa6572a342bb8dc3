"""Regression on covariates in which no subject's leverage exceeds 1 / `MIN_SUBJECTS`.

A feature's mean and coefficients are linear in its values. A subject's leverage is the largest
fraction of variance that it contributes to any linear combination of them; at 1, its value is
recoverable.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from omicweave.stats import disclosure

COVARIATE_RIDGE = 1e-3
RANK_TOLERANCE = 1e-11
"""Variance per subject below which a direction is treated as rounding error."""
LEVERAGE_TOLERANCE = 1e-6
TARGET_FRACTION = 0.85
"""Fraction of the bound that reweighting targets, so that it converges in few iterations."""
MIN_WEIGHT = 0.2
MAX_REWEIGHTINGS = 6


@dataclass(frozen=True, eq=False)
class BoundedRegression:
    """Least squares if the leverage bound holds, otherwise a bounded-influence estimator.

    High-leverage subjects are down-weighted in the coefficients (the mean stays unweighted). If
    that is insufficient, the coefficient of the term that contributes most to the highest leverage
    is set to 0.

    Attributes
    ----------
    covariates : ndarray of shape (n_subjects, n_terms)
        Centered covariates, with dropped terms set to 0.
    projection : ndarray of shape (n_terms, n_subjects)
        Linear map from a fully observed feature to its coefficients.
    basis : ndarray of shape (n_subjects, rank)
        Orthonormal basis of the span of the constant and the rows of `projection`.
    """

    covariates: np.ndarray
    projection: np.ndarray
    basis: np.ndarray

    @classmethod
    def fit(cls, covariates: np.ndarray) -> Self:
        """Compute the projection for centered `covariates` of shape (n_subjects, n_terms)."""
        instruments = _bound_leverage(covariates, np.ones((1, len(covariates)), bool))[0]
        covariates = covariates * instruments.any(axis=0)
        ridge = COVARIATE_RIDGE * np.eye(covariates.shape[1])
        projection = np.linalg.solve(instruments.T @ covariates + ridge, instruments.T)
        design = np.column_stack([np.ones(len(covariates)), instruments])
        basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
        basis = basis[:, singular_values**2 > RANK_TOLERANCE * len(basis)]
        return cls(covariates, projection, basis)

    def solve(self, values: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Regress each feature on the covariates.

        A feature whose observed subjects violate the bound is refitted on those subjects.

        Parameters
        ----------
        values : ndarray of shape (n_subjects, n_features)
            Centered features, with 0 for missing values.
        missing : ndarray of shape (n_subjects, n_features)
            Boolean mask of the missing values.

        Returns
        -------
        coefficients : ndarray of shape (n_terms, n_features)
            Regression coefficients.
        intercepts : ndarray of shape (n_features,)
            Fitted values at the covariate mean.
        """
        coefficients, intercepts = self.projection @ values, np.zeros(values.shape[1])
        if len(features := self._find_unbounded_features(missing)):
            observed = ~missing[:, features].T
            instruments = _bound_leverage(self.covariates, observed)
            gram = instruments.mT @ self.covariates * instruments.any(axis=1)[:, None]
            gram += COVARIATE_RIDGE * np.eye(len(coefficients))
            refitted = np.linalg.solve(gram, instruments.mT @ values.T[features, :, None])[..., 0]
            coefficients[:, features] = refitted.T
            covariate_means = observed @ self.covariates / observed.sum(axis=1, keepdims=True)
            intercepts[features] = -np.vecdot(covariate_means, refitted)
        return coefficients, intercepts

    def _find_unbounded_features(self, missing: np.ndarray) -> np.ndarray:
        """Find the features whose missing values raise a leverage above the bound."""
        bound, leverages = _get_leverage_bound(), np.vecdot(self.basis, self.basis)
        # Removing rows divides a leverage by at most 1 - the sum of the removed leverages.
        may_exceed = leverages.max() > bound * (1 - leverages @ missing)
        features = np.flatnonzero(may_exceed & missing.any(axis=0) & ~missing.all(axis=0))
        if not len(features):
            return features
        observed, rank = ~missing[:, features].T, self.basis.shape[1]
        products = (self.basis[:, :, None] * self.basis[:, None]).reshape(len(self.basis), -1)
        gram = (observed @ products).reshape(-1, rank, rank) + RANK_TOLERANCE * np.eye(rank)
        leverages = np.linalg.inv(gram).reshape(len(features), -1) @ products.T
        return features[(leverages * observed).max(axis=1) > bound]


def _get_leverage_bound() -> float:
    return 1 / disclosure.MIN_SUBJECTS + LEVERAGE_TOLERANCE


def _bound_leverage(covariates: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Reweight and center the covariates within each subject mask in `observed`.

    The result has shape (n_masks, n_subjects, n_terms).
    """
    bound, term_count = _get_leverage_bound(), covariates.shape[1]
    result = np.zeros((*observed.shape, term_count))
    pending = np.arange(len(observed))
    weights, active = np.ones(observed.shape), np.ones((len(observed), term_count), bool)
    iterations = np.zeros(len(observed), np.int64)
    while len(pending):
        mask = observed[pending, :, None]
        counts = mask.sum(axis=1, keepdims=True)
        instruments = covariates - mask.mT @ covariates / counts
        instruments *= mask * weights[..., None]
        instruments -= instruments.sum(axis=1, keepdims=True) / counts
        instruments *= mask & active[:, None]
        gram = instruments.mT @ instruments + RANK_TOLERANCE * counts * np.eye(term_count)
        gram_inv = np.linalg.inv(gram)
        influences = instruments @ gram_inv
        leverages = np.vecdot(influences, instruments)
        max_leverages = np.maximum(bound - 1 / counts[:, 0], 0)  # the mean contributes 1 / count
        converged = (leverages <= max_leverages).all(axis=1)
        result[pending[converged]] = instruments[converged]

        rows, max_indices = np.arange(len(pending)), leverages.argmax(axis=1)
        iterations += 1
        failed = (iterations > MAX_REWEIGHTINGS) | (weights[rows, max_indices] <= MIN_WEIGHT)
        # Ratio of odds, because a subject's weight also enters the Gram matrix.
        target, leverages = TARGET_FRACTION * max_leverages, np.clip(leverages, 1e-12, 1 - 1e-12)
        factors = np.sqrt(np.minimum(target / (1 - target) * (1 - leverages) / leverages, 1))
        weights = np.maximum(weights * factors, MIN_WEIGHT)
        if (failed := failed & ~converged).any():
            reductions = influences[rows, max_indices] ** 2 / np.diagonal(
                gram_inv, axis1=1, axis2=2
            )
            active[failed, np.where(active, reductions, -1)[failed].argmax(axis=1)] = False
            weights[failed], iterations[failed] = 1, 0
        pending, weights, active, iterations = (
            array[~converged] for array in (pending, weights, active, iterations)
        )
    return result
