"""Empirical Bayes feature weights for the kernel and tree learners of `Weave`."""

import numpy as np

from omicweave.models.tuning import InnerCVDesign
from omicweave.preprocessing.screening import compute_score_statistics
from omicweave.stats.empirical_bayes import estimate_effect_sizes

MIN_OBSERVED_FRACTION = 0.02
MEAN_CANDIDATE_REPEATS = 3


def estimate_shrunken_effects(design: InnerCVDesign, statistics: np.ndarray) -> np.ndarray:
    """Shrink marginal score statistics by empirical Bayes, separately for each fit.

    Parameters
    ----------
    design : InnerCVDesign
        Training data and inner folds.
    statistics : ndarray of shape (n_fits, n_columns)
        Marginal score statistics.

    Returns
    -------
    ndarray of shape (n_fits, n_columns)
        Effect magnitudes on the scale of `statistics`; 0 for covariates and masked features.
    """
    df = max(design.likelihood.n_outputs - 1, 1)
    n_subjects = design.design_transposed.shape[1]
    observed_fractions = np.count_nonzero(design.design_transposed, axis=1) / n_subjects
    null_scales = np.sqrt(np.maximum(observed_fractions, MIN_OBSERVED_FRACTION) / df)
    layer_masks = [design.column_layers == name for name in design.screened_out_counts]
    drop_counts = list(design.screened_out_counts.values())
    effects = np.zeros(statistics.shape)
    for fit, z_scores in enumerate(statistics / null_scales):
        masks = [design.feature_mask[fit] & layer_mask for layer_mask in layer_masks]
        estimates = estimate_effect_sizes([z_scores[mask] for mask in masks], drop_counts, df)
        for mask, estimate in zip(masks, estimates, strict=True):
            effects[fit, mask] = estimate
    return (effects * null_scales).astype(np.float32)


def build_weighted_candidates(design: InnerCVDesign) -> list[np.ndarray]:
    """Return each fit's column indices, repeated in proportion to their sampling weights.

    A feature's weight is the sum of its squared linear and U-shaped effects. A layer's total weight
    is reduced to its square root, because some subjects have only that layer. Covariates get the
    maximum weight.
    """
    weights = (
        estimate_shrunken_effects(design, design.score_statistics) ** 2
        + estimate_shrunken_effects(design, _compute_nonlinearity_scores(design)) ** 2
    )
    for name in design.screened_out_counts:
        layer = design.column_layers == name
        weights[:, layer] /= np.sqrt(weights[:, layer].sum(axis=1, keepdims=True) + 1e-12)
    weights[:, : design.n_covariates] = weights.max(axis=1, keepdims=True, initial=1e-6)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    n_columns = design.feature_mask.sum(axis=1, keepdims=True)
    repeats = np.rint(MEAN_CANDIDATE_REPEATS * n_columns * weights)
    return [np.repeat(np.arange(len(row)), row.astype(int)) for row in repeats]


def _compute_nonlinearity_scores(design: InnerCVDesign) -> np.ndarray:
    """Compute score statistics of the absolute deviations, of shape (n_fits, n_columns)."""
    observed = design.design_transposed != 0
    deviations = np.minimum(np.abs(design.design_transposed), 3)
    counts = np.maximum(observed.sum(axis=1), 1)
    deviations -= observed * (deviations.sum(axis=1) / counts)[:, None]
    deviations /= np.sqrt(np.einsum("pn,pn->p", deviations, deviations) / counts)[:, None] + 1e-3
    return compute_score_statistics(deviations, design.residuals)
