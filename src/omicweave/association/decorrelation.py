"""Sample reweighting that reduces the correlation between the selected variants."""

import numpy as np
from scipy.optimize import minimize

MAX_ITERATIONS = 15
MIN_SAMPLE_WEIGHT = 1e-6  # zero weights could remove all carriers of a variant, or all subjects


def fit_decorrelation_weights(genotypes: np.ndarray, strength: float) -> np.ndarray:
    """Fit weights w >= 0 with mean 1 that minimize J(w) / J(1) + mean((w - 1)²) / strength.

    J is the sum of squared weighted correlations between columns. Correlations are used because
    covariances could be reduced by shrinking the variances.

    Parameters
    ----------
    genotypes : ndarray of shape (n_subjects, n_variants)
        Genotypes of the selected variants.
    strength : float
        Inverse regularization strength; positive.

    Returns
    -------
    weights : ndarray of shape (n_subjects,)
        Shrunk towards 1 so that the effective sample size is at least n_subjects / 2.
    """
    unit_weights = np.ones(len(genotypes))
    unweighted_loss = compute_correlation_loss(genotypes, unit_weights)[0]
    if not unweighted_loss:
        return unit_weights

    def compute_objective(raw_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = raw_weights / raw_weights.mean()
        loss, gradient = compute_correlation_loss(genotypes, weights)
        loss = len(raw_weights) * loss / unweighted_loss + np.sum((weights - 1) ** 2) / strength
        gradient = len(raw_weights) * gradient / unweighted_loss + 2 * (weights - 1) / strength
        return loss, (gradient - np.mean(gradient * weights)) / raw_weights.mean()

    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-4}
    bounds = [(MIN_SAMPLE_WEIGHT, None)] * len(unit_weights)
    result = minimize(
        compute_objective, unit_weights, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    weights = result.x / result.x.mean()
    return 1 + (weights - 1) / max(1, weights.std())


def compute_correlation_loss(values: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Compute the sum of squared weighted correlations between distinct columns.

    Parameters
    ----------
    values : ndarray of shape (n_subjects, n_variants)
        Genotypes.
    weights : ndarray of shape (n_subjects,)
        Sample weights with mean 1.

    Returns
    -------
    loss : float
        Sum over the ordered pairs of columns.
    gradient : ndarray of shape (n_subjects,)
        Gradient with respect to `weights`.
    """
    probabilities = weights / len(weights)
    z_scores = values - probabilities @ values
    z_scores /= np.sqrt(probabilities @ z_scores**2).clip(1e-12)
    correlation = z_scores.T @ (probabilities[:, None] * z_scores)
    np.fill_diagonal(correlation, 0)
    squared_sums = np.sum(correlation**2, axis=0)
    gradient = np.einsum("ij,ij->i", z_scores @ correlation - z_scores * squared_sums, z_scores)
    return float(squared_sums.sum()), 2 * gradient / len(weights)


def compute_mean_squared_correlation(genotypes: np.ndarray, weights: np.ndarray) -> float:
    """Compute the mean squared weighted correlation of column pairs; NaN if there is no pair."""
    pair_count = genotypes.shape[1] * (genotypes.shape[1] - 1)
    return compute_correlation_loss(genotypes, weights)[0] / pair_count if pair_count else np.nan


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Compute Kish's effective sample size of `weights`."""
    return float(weights.sum() ** 2 / np.sum(weights**2))
