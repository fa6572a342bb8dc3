"""Mediation with a percentile bootstrap (Imai et al., doi:10.1037/a0020761)."""

import numpy as np
from scipy import special

from omicweave.core.cohort import Outcome
from omicweave.stats.glm import fit_glm_newton
from omicweave.stats.null_model import CovariateNullModel

CELLS_PER_BATCH = 2**15
MIN_CLUSTERS = 20
"""With fewer clusters, the bootstrap resamples subjects instead."""


def estimate_mediation_effects(
    exposure: np.ndarray,
    mediator: np.ndarray,
    model: CovariateNullModel,
    resamples: int,
    seed: list[int],
) -> dict[str, float]:
    """Estimate the effects of raising the exposure from 0 to 1, with a cluster bootstrap.

    Parameters
    ----------
    exposure, mediator : ndarray of shape (n_subjects,)
        The values for all subjects of the cohort.
    model : CovariateNullModel
        The null model of a continuous, binary or survival trait. Effects are in trait units,
        probability or log hazard, respectively.
    resamples : int
        The number of bootstrap resamples.
    seed : list of int
        The random seed.

    Returns
    -------
    result : dict
        `a`, the exposure's coefficient on the mediator; `b`, the mediator's on the trait;
        `indirect`, `direct` and `total`, each with 95% limits (`_low`, `_high`); the `proportion`
        mediated; and the `p_value` of the indirect effect.
    """
    exposure = exposure[model.subject_indices].astype(np.float64)
    mediator = mediator[model.subject_indices].astype(np.float64)
    scale = mediator.std()
    design = np.vstack([(mediator - mediator.mean()) / scale, exposure, model.covariates])[None]
    warm_start, _ = fit_glm_newton(model.trait, design)
    estimates = _compute_effects(model.trait, design, np.ones((1, len(exposure))), warm_start)[:, 0]

    rng = np.random.default_rng(seed)
    use_clusters = model.clusters.max() + 1 >= MIN_CLUSTERS
    clusters = model.clusters if use_clusters else np.arange(len(exposure))
    n_clusters = clusters.max() + 1
    batch_size = max(1, CELLS_PER_BATCH // len(exposure))
    batches = []
    for offset in range(0, resamples, batch_size):
        samples = rng.integers(n_clusters, size=(min(batch_size, resamples - offset), n_clusters))
        counts = np.array([np.bincount(sample, minlength=n_clusters) for sample in samples], float)
        batches.append(_compute_effects(model.trait, design, counts[:, clusters], warm_start))
    replicates = np.hstack(batches)

    result = {"a": estimates[0] * scale, "b": estimates[1] / scale}
    for row, name in enumerate(("indirect", "direct", "total"), start=2):
        low, high = np.percentile(replicates[row], [2.5, 97.5])
        result |= {name: estimates[row], f"{name}_low": low, f"{name}_high": high}
    tail_count = min((replicates[2] <= 0).sum(), (replicates[2] >= 0).sum())
    result["proportion"] = result["indirect"] / result["total"]
    result["p_value"] = min(1, 2 * (1 + tail_count) / (resamples + 1))
    return result


def _compute_effects(
    trait: Outcome, design: np.ndarray, weights: np.ndarray, warm_start: np.ndarray
) -> np.ndarray:
    """Compute the a and b paths and the indirect, direct and total effects per row of `weights`."""
    mediator, exposure = design[0, :2]
    mediator_design = design[:, 1:]
    if trait.kind == "survival":  # the Cox design has no intercept term
        mediator_design = np.hstack([mediator_design, np.ones_like(design[:, :1])])
    a_path = fit_glm_newton(Outcome("continuous", mediator), mediator_design, weights)[0][:, 0, 0]
    coefficients = fit_glm_newton(trait, design, weights, warm_start)[0][..., 0]
    b_path, direct = coefficients[:, 0], coefficients[:, 1]
    indirect = a_path * b_path
    if trait.is_categorical:
        # Counterfactuals reuse each subject's mediator residual, so no simulation is needed.
        unexposed = coefficients @ design[0] - np.outer(indirect + direct, exposure)
        baseline, indirect_only, direct_only, combined = (
            np.average(special.expit(unexposed + shift[:, None]), axis=1, weights=weights)
            for shift in (0 * a_path, indirect, direct, indirect + direct)
        )
        indirect = (indirect_only - baseline + combined - direct_only) / 2
        direct = combined - baseline - indirect
    return np.array([a_path, b_path, indirect, direct, indirect + direct])
