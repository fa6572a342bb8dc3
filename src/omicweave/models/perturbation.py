"""Output perturbation of the statistics that a fitted model derives from z-scores.

The z-scores of a discrete feature take few values, so a tree threshold or a moment of them
determines the feature's exact training mean. See `omicweave.preprocessing.perturbation`.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from omicweave.core.cohort import Cohort
from omicweave.models.fitted_models import FittedModel
from omicweave.models.trees.ensemble import TREE_LEAF, TreeEnsemble
from omicweave.preprocessing.perturbation import make_data_seeded_generator, map_components
from omicweave.preprocessing.robust_scaling import TanhScaler
from omicweave.preprocessing.scaling import CohortScaler
from omicweave.stats import disclosure

NOISE_FACTOR = 2
"""The noise relative to that of a mean; above 1, since several statistics estimate one mean."""


def perturb_fitted_model(model: FittedModel, cohort: Cohort, scaler: CohortScaler) -> FittedModel:
    """Return a copy of `model` with noise in its tree thresholds and `TanhScaler` moments.

    `cohort` has the training subjects, and `scaler` is unperturbed.
    """
    values = scaler.transform(cohort).values
    rng = make_data_seeded_generator(cohort, values)
    counts = np.maximum(np.count_nonzero(values, axis=0), 1)  # imputed values are 0
    noise_scale = NOISE_FACTOR * np.sqrt(disclosure.MIN_SUBJECTS - 1) / counts
    moment_noise = (noise_scale * rng.standard_normal((2, len(counts)))).astype(np.float32)

    @cache  # copies of a threshold get the same noise
    def perturb_threshold(column: int, threshold: float) -> float:
        if column == TREE_LEAF:
            return 0
        magnitude = abs(threshold + noise_scale[column] * rng.standard_normal())
        return magnitude if threshold >= 0 else -magnitude  # imputed values keep their branch

    def perturb(value: Any, _: str) -> Any:
        match value:
            case TreeEnsemble():
                splits = value.split_features.tolist(), value.thresholds.tolist()
                thresholds = np.fromiter(map(perturb_threshold, *splits, strict=True), np.float32)
                return replace(value, thresholds=thresholds)
            case TanhScaler():
                shifts, log_factors = moment_noise[:, value.n_covariates :, None]
                mean, scale = value.mean + value.scale * shifts, value.scale * np.exp(log_factors)
                return replace(value, mean=mean, scale=scale)
        return value

    return map_components(model, perturb)
