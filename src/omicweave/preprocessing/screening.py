"""Marginal feature screening for layers that do not fit in memory."""

import numpy as np

from omicweave.core.layer import Layer
from omicweave.stats.ranking import get_top_k_indices


def compute_score_statistics(design_transposed: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Compute the absolute score statistic of each feature against each fit's residuals.

    Parameters
    ----------
    design_transposed : ndarray of shape (n_features, n_subjects)
        Z-scored features.
    residuals : ndarray of shape (n_fits, n_outputs, n_subjects)
        Residuals, with 0 for the subjects outside a fit's training set.

    Returns
    -------
    ndarray of shape (n_fits, n_features)
        Statistics; with one output, approximately |N(0, 1)| for a null feature.
    """
    products = design_transposed @ residuals.reshape(-1, residuals.shape[2]).T
    squares = (products.T**2).reshape(*residuals.shape[:2], len(design_transposed)).sum(axis=1)
    return np.sqrt(squares / np.maximum((residuals**2).sum(axis=(1, 2)), 1e-12)[:, None])


def select_top_features(layer: Layer, residuals: np.ndarray, max_features: int) -> np.ndarray:
    """Select the features most correlated with each fit's residuals, in one chunked pass.

    Parameters
    ----------
    layer : Layer
        Input layer.
    residuals : ndarray of shape (n_fits, n_outputs, n_subjects)
        Residuals, with 0 for the subjects outside a fit's training set.
    max_features : int
        Number of features to select per fit.

    Returns
    -------
    ndarray of shape (n_fits, n_features)
        Boolean mask of the selected features.
    """
    keep_mask = np.full((len(residuals), layer.n_features), layer.n_features <= max_features)
    if layer.n_features <= max_features or not layer.observed_mask.any():
        return keep_mask
    residuals, layer = residuals[..., layer.observed_mask], layer.take(layer.observed_mask)
    statistics = np.empty(keep_mask.shape, np.float32)
    for chunk in layer.iter_chunks():
        values = layer.read(chunk)
        missing_mask = np.isnan(values)
        values[missing_mask] = 0
        values -= values.sum(axis=0) / np.maximum(len(values) - missing_mask.sum(axis=0), 1)
        values[missing_mask] = 0
        norms = np.maximum(np.sqrt(np.einsum("ij,ij->j", values, values)), 1e-6)
        statistics[:, chunk] = compute_score_statistics(values.T, residuals) / norms
    np.put_along_axis(keep_mask, get_top_k_indices(statistics, max_features), True, axis=1)
    return keep_mask
