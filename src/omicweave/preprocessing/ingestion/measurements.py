"""Validation and log transformation of layers other than genotypes and mutations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer, replace_source
from omicweave.core.splitting import Split
from omicweave.io.raw_layer import RawLayer
from omicweave.io.tables.number_parsing import parse_number
from omicweave.parameters.catalog_options import LayerOptions
from omicweave.preprocessing.ingestion.cell_values import (
    detect_missing_codes,
    find_missing_code_columns,
)
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog

MAX_LOG_SCALE_VALUE = 100
LOG_TRANSFORM_ROLES = ("gene", "protein")


def validate_measurements(raw_layer: RawLayer, options: LayerOptions) -> RawLayer:
    """Validate a layer's values and replace its `missing` codes with NaN.

    Parameters
    ----------
    raw_layer : RawLayer
        Layer as read from its files.
    options : LayerOptions
        Catalog options of the layer.

    Returns
    -------
    RawLayer
        The layer with float32 values.

    Raises
    ------
    UserError
        If a value is infinite, or resembles a missing-value code while `missing` is unset.
    """
    assert isinstance(raw_layer.values, np.ndarray)
    values = np.require(raw_layer.values, np.float32, "W")
    if (is_infinite := np.isinf(values)).any():
        row, column = np.argwhere(is_infinite)[0]
        raise UserError(
            f"{raw_layer.name}, sample {raw_layer.samples[row]!r}, feature "
            f"{raw_layer.features.index[column]!r}: expected a finite value, got "
            f"{values[row, column]}; leave the cell empty, or use log(x + 1)."
        )
    if options.missing is None:
        _validate_no_missing_codes(raw_layer, values, is_clinical=options.role == "phenotype")
    elif codes := [parse_number(code, ".") for code in options.missing]:
        values[np.isin(values, np.array(codes, values.dtype))] = np.nan
    return replace(raw_layer, values=values)


def _validate_no_missing_codes(raw_layer: RawLayer, values: np.ndarray, is_clinical: bool) -> None:
    for j in find_missing_code_columns(values, is_clinical):
        if codes := detect_missing_codes(values[:, j], is_clinical):
            raise UserError(
                f"{raw_layer.name}, feature {raw_layer.features.index[j]!r}: {codes[0]} is a "
                f"likely missing-value code; set `missing: {codes}` on the layer, or "
                "`missing: []` if it is a measurement."
            )


def is_linear_scale(layer: Layer) -> bool:
    """Return whether a gene or protein layer appears to hold counts or intensities."""
    if layer.role not in LOG_TRANSFORM_ROLES:
        return False
    return _is_count_like(*_compute_subject_ranges(layer), MAX_LOG_SCALE_VALUE)


def validate_inferred_scale(layer: Layer, splits: Sequence[Split], layer_name: str) -> None:
    """Check that the training set of each split implies the scale inferred for the layer.

    Parameters
    ----------
    layer : Layer
        Layer after `transform_to_analysis_scale`.
    splits : Sequence[Split]
        Cross-validation splits.
    layer_name : str
        Layer name, for messages and exclusion counts.

    Raises
    ------
    UserError
        If a training set implies another scale, so that the inference depended on test subjects.
    """
    if layer.role not in LOG_TRANSFORM_ROLES:
        return
    is_log = layer.features["scale"].iloc[0] == "log2"
    threshold = np.log2(np.float32(MAX_LOG_SCALE_VALUE + 1)) if is_log else MAX_LOG_SCALE_VALUE
    minima, maxima = _compute_subject_ranges(layer)
    for split in splits:
        train = split.train[layer.observed_mask[split.train]]
        if len(train) and _is_count_like(minima[train], maxima[train], threshold) != is_log:
            raise UserError(
                f"Layer {layer_name!r}: its inferred scale is linear in some folds and logarithmic "
                "in others; set `log: true` or `log: false` on the layer."
            )


def _compute_subject_ranges(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Compute each subject's minimum and maximum; NaN for a subject without values."""
    minima, maxima = np.full((2, len(layer.rows)), np.nan, np.float32)
    for chunk in layer.iter_chunks():
        values = layer.read(chunk)
        np.fmin(minima, np.fmin.reduce(values, axis=1), out=minima)
        np.fmax(maxima, np.fmax.reduce(values, axis=1), out=maxima)
    return minima, maxima


def _is_count_like(minima: np.ndarray, maxima: np.ndarray, threshold: float) -> bool:
    """Return whether no value is negative and over 25% of the subjects exceed `threshold`."""
    has_large_values = 3 * (maxima > threshold).sum() > (maxima <= threshold).sum()
    return bool(has_large_values) and not (minima < 0).any()


def transform_to_analysis_scale(layer: Layer, log: bool, file_name: str) -> Layer:
    """Load a layer's values into memory, optionally applying log2(x + 1).

    Parameters
    ----------
    layer : Layer
        Input layer.
    log : bool
        Whether to apply the log transform.
    file_name : str
        File name, for error messages.

    Returns
    -------
    Layer
        The layer with a `scale` annotation. Subjects without values are marked unobserved.

    Raises
    ------
    UserError
        If `log` is True and a value is negative.
    """
    values = layer.take(layer.observed_mask).read()
    if log:
        if (minimum := np.fmin.reduce(values, axis=None, initial=np.inf)) < 0:
            raise UserError(
                f"{file_name}: cannot apply log2(x + 1) to negative values ({minimum:g}); if they "
                "are already log-transformed, set `log: false`."
            )
        np.log2(np.add(values, 1, out=values), out=values)
    layer = replace_source(layer, values)
    rows = np.where(np.isnan(values).all(axis=1)[layer.rows], -1, layer.rows)
    features = layer.features.assign(scale="log2" if log else "as read")
    return replace(layer, features=features, rows=rows)


def drop_empty_features(
    layer: Layer, training_mask: np.ndarray, layer_name: str, ingestion_log: IngestionLog
) -> Layer:
    """Drop, with a warning, the features that have no value within `training_mask`."""
    is_empty = np.isnan(layer.take(training_mask & layer.observed_mask).read()).all(axis=0)
    if is_empty.any():
        ingestion_log.record_dropped(layer_name, "features", is_empty.sum(), "all values missing")
        ingestion_log.warn(
            f"Layer {layer_name!r}: {is_empty.sum()} features have no training values and are "
            f"excluded ({format_examples(layer.features.index[is_empty])})."
        )
    return layer.select_features(~is_empty)
