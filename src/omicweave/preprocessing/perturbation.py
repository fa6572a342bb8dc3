"""Output perturbation of a model's means, covariate coefficients and standard deviations.

The difference between a statistic over a cohort and over all but one of its subjects discloses that
subject (a differencing attack). The noise has the variance that `MIN_SUBJECTS` - 1 more subjects
would add to such a difference. It is seeded by a hash of the data, so it is reproducible only with
the data.
"""

import hashlib
from collections.abc import Callable
from copy import copy
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from omicweave.core.cohort import Cohort
from omicweave.core.layer import Layer
from omicweave.core.storable import Storable
from omicweave.preprocessing.leverage import BoundedRegression
from omicweave.preprocessing.scaling import LayerScaler, TableEncoder
from omicweave.preprocessing.schema import CohortSchema, LayerSchema
from omicweave.stats import disclosure

MAX_HASHED_FEATURES = 1000


def perturb_statistics[T](
    model: T, schema: CohortSchema, cohort: Cohort, adjusts_for_exposures: bool = False
) -> T:
    """Add the same noise to every copy of each statistic, so that averaging cannot reduce it.

    Parameters
    ----------
    model : Storable or dict
        Fitted model or attributes, whose `LayerScaler` and `LayerSchema` objects are values of
        dictionaries keyed by layer name.
    schema : CohortSchema
        Features and terms of `model`.
    cohort : Cohort
        Subjects on which the statistics were computed.
    adjusts_for_exposures : bool, default=False
        Whether the scalers regress on the exposure terms too.

    Returns
    -------
    perturbed : Storable or dict
        A copy of `model`.
    """
    adjustments = schema.encode_adjustments(cohort)[0].astype(float)
    covariate_count = len(schema.covariate_encoder.terms)
    terms = slice(None if adjusts_for_exposures else covariate_count)
    rng = make_data_seeded_generator(cohort, adjustments)
    noise_scale = np.sqrt(disclosure.MIN_SUBJECTS - 1) / _count_observed(adjustments)
    term_shifts = noise_scale * rng.standard_normal(len(noise_scale))
    term_factors = _draw_scale_factors(adjustments, rng)
    layer_noise = {}
    for name, layer_schema in schema.layers.items():
        layer, features = cohort.layers[name], layer_schema.features.index
        if len(features):
            layer = layer.select_features(layer.features.index.get_indexer(features))
            layer_noise[name] = _draw_layer_noise(
                cohort, layer, adjustments[:, terms], term_shifts[terms]
            )

    def perturb(value: Any, name: str) -> Any:
        match value:
            case TableEncoder():
                indices = np.arange(len(value.terms)) + covariate_count * (
                    name == "exposure_encoder"
                )
                mean = value.mean + value.scale * term_shifts[indices]
                return replace(value, mean=mean, scale=value.scale * term_factors[indices])
            case LayerSchema() if name in layer_noise:
                table, (shifts, _, factors) = value.features, layer_noise[name]
                table = table.assign(mean=table["mean"] + shifts, sd=table["sd"] * factors)
                return replace(value, features=table)
            case LayerScaler() if len(value.features):
                columns = schema.layers[name].features.index.get_indexer(value.features)
                shifts, noise, factors = (array[..., columns] for array in layer_noise[name])
                n_terms = len(value.covariate_coefficients)
                coefficients = value.covariate_coefficients + noise[:n_terms]
                return replace(
                    value,
                    mean=value.mean + shifts,
                    covariate_coefficients=coefficients * term_factors[:n_terms, None].astype("f4"),
                    scale=value.scale * factors,
                )
        return value

    return map_components(model, perturb)


def map_components(value: Any, function: Callable[[Any, str], Any], key: str = "") -> Any:
    """Rebuild nested containers and dataclasses, applying `function(component, key)` bottom-up."""
    if isinstance(value, dict):
        return {name: map_components(item, function, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_components(item, function) for item in value)
    if isinstance(value, Storable) and is_dataclass(value):
        value = copy(value)
        vars(value).update(map_components(vars(value), function))
    return function(value, key)


def _draw_layer_noise(
    cohort: Cohort, layer: Layer, adjustments: np.ndarray, term_shifts: np.ndarray
) -> list[np.ndarray]:
    """Return the additive noise of the means and coefficients, and the factors of the scales."""
    adjustments = adjustments[layer.observed_mask]
    values = layer.take(layer.observed_mask).read().astype(float, order="C")
    rng = make_data_seeded_generator(cohort, values)
    disclosure.winsorize_columns(values)
    observed, center = ~np.isnan(values), adjustments.mean(axis=0)
    values = np.nan_to_num(values - np.nanmean(values, axis=0))
    regression = BoundedRegression.fit(adjustments - center)
    coefficients, basis = regression.projection @ values, regression.basis
    residuals = (values - regression.covariates @ coefficients) * observed
    counts = observed.sum(axis=0)
    inflation = len(values) / counts
    leverage = np.minimum(np.vecdot(basis, basis).max() * inflation, 1 / disclosure.MIN_SUBJECTS)
    variances = np.vecdot(residuals.T, residuals.T) / counts
    noise_scale = np.sqrt((disclosure.MIN_SUBJECTS - 1) * leverage * inflation * variances)
    noise = noise_scale * rng.standard_normal((basis.shape[1], layer.n_features))
    coefficient_noise = regression.projection @ basis @ noise
    # The means follow the shifts of the terms, which leaves the residuals unchanged.
    shifts = basis.mean(axis=0) @ noise - center @ coefficient_noise + term_shifts @ coefficients
    arrays = shifts, coefficient_noise, _draw_scale_factors(residuals, rng)
    return [array.astype(np.float32) for array in arrays]


def _draw_scale_factors(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a factor for each column's scale; a subject adds about z² / 2n to its logarithm."""
    squares = np.square(residuals)
    relative_noise = np.linalg.norm(squares, axis=0) / np.maximum(squares.sum(axis=0), 1e-300)
    relative_noise *= np.sqrt((disclosure.MIN_SUBJECTS - 1) / _count_observed(residuals)) / 2
    return np.exp(relative_noise * rng.standard_normal(len(relative_noise)))


def _count_observed(values: np.ndarray) -> np.ndarray:
    return np.maximum(np.count_nonzero(values, axis=0), 1)  # imputed values are 0


def make_data_seeded_generator(cohort: Cohort, values: np.ndarray) -> np.random.Generator:
    """Seed a generator for the noise of statistics of `values`, with a hash of all layers too.

    A hash of `values` alone, such as one binary covariate or one rare variant, could be found by
    exhaustive search.
    """
    digest = hashlib.sha256(values.tobytes())
    for _, layer in sorted(cohort.layers.items()):
        step = 1 + layer.n_features // MAX_HASHED_FEATURES
        digest.update(layer.read(np.arange(0, layer.n_features, step)).tobytes())
    return np.random.default_rng(int.from_bytes(digest.digest()))
