"""Encoding of covariates and standardization of layers into a design matrix."""

import logging
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.formatting import format_examples
from omicweave.core.jit import compile_kernel
from omicweave.core.layer import Layer
from omicweave.core.storable import Storable
from omicweave.preprocessing.leverage import BoundedRegression
from omicweave.stats import disclosure

logger = logging.getLogger(__name__)
MIN_RELATIVE_SCALE = 1e-6
CELLS_PER_CHUNK = 2**19


@dataclass(frozen=True, eq=False)
class TableEncoder(Storable):
    """Encoder of covariates or exposures as z-scored numeric and indicator columns.

    Missing values and unseen levels are mean-imputed.

    Attributes
    ----------
    terms : list[tuple[str, str or None]]
        Source of each output column: the column name and the indicated level (None if numeric).
    levels : dict[str, list[str]]
        Training levels of each categorical column; the first is the reference level.
    mean : ndarray of shape (n_terms,)
        Training means.
    scale : ndarray of shape (n_terms,)
        Training standard deviations.
    clipped : ndarray or None of shape (n_terms,)
        Mask of the terms with training outliers, whose z-scores are clipped.
    """

    terms: list[tuple[str, str | None]]
    levels: dict[str, list[str]]
    mean: np.ndarray
    scale: np.ndarray
    clipped: np.ndarray | None = None

    @classmethod
    def fit(cls, table: pd.DataFrame, groups: np.ndarray | None = None) -> Self:
        """Fit an encoder with disclosure control, so that a model may store it.

        Rare levels are treated as missing, unsupported numeric columns are dropped, and outliers
        are winsorized. Rows with equal `groups` count once towards a level's size. See
        `omicweave.stats.disclosure`.
        """
        terms, levels = _find_terms(table, disclosure.MIN_SUBJECTS, groups)
        values = _encode_terms(table, terms, levels)
        supported, clipped = disclosure.winsorize_columns(values)
        values, terms = values[:, supported], list(compress(terms, supported))
        mean, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        return cls(terms, levels, mean, scale, clipped[supported])

    @classmethod
    def fit_all_terms(cls, table: pd.DataFrame) -> Self:
        """Fit an encoder without disclosure control, for hypothesis tests; do not store it."""
        terms, levels = _find_terms(table, 1)
        values = _encode_terms(table, terms, levels)
        return cls(terms, levels, np.nanmean(values, axis=0), np.nanstd(values, axis=0))

    @property
    def feature_names(self) -> list[str]:
        """Names of the output columns: "column" or "column=level"."""
        return [name if level is None else f"{name}={level}" for name, level in self.terms]

    def transform(self, table: pd.DataFrame) -> np.ndarray:
        """Encode `table` as a float32 array of shape (n_subjects, n_terms)."""
        values = self.compute_z_scores(table)
        if self.clipped is not None:
            limit = disclosure.MAX_Z_SCORE
            values[:, self.clipped] = values[:, self.clipped].clip(-limit, limit)
        return values

    def compute_z_scores(self, table: pd.DataFrame) -> np.ndarray:
        """Encode `table` like `transform`, but without clipping."""
        values = (_encode_terms(table, self.terms, self.levels) - self.mean) / self.scale
        return np.nan_to_num(values).astype(np.float32)


def _find_terms(
    table: pd.DataFrame, min_level_count: int, groups: np.ndarray | None = None
) -> tuple[list[tuple[str, str | None]], dict[str, list[str]]]:
    terms: list[tuple[str, str | None]] = []
    levels: dict[str, list[str]] = {}
    for name in table:
        if not pd.api.types.is_numeric_dtype(table[name]):
            counts = disclosure.count_subjects(table[name].astype(str), groups)
            levels[name] = sorted(counts.index[counts >= min_level_count])
            terms += [(name, level) for level in levels[name][1:]]
        elif table[name].nunique() > 1:
            terms.append((name, None))
    return terms, levels


def _encode_terms(
    table: pd.DataFrame, terms: list[tuple[str, str | None]], levels: dict[str, list[str]]
) -> np.ndarray:
    values = np.full((len(table), len(terms)), np.nan)
    for index, (name, level) in enumerate(terms):
        if name not in table:
            continue
        if level is None:
            values[:, index] = table[name].to_numpy(float, na_value=np.nan)
        else:
            column = pd.Categorical(table[name].array)
            labels = column.categories.astype(str).tolist()
            indicators = [label == level if label in levels[name] else np.nan for label in labels]
            values[:, index] = np.array([*indicators, np.nan])[column.codes]  # -1 is missing
    return values


@dataclass(frozen=True, eq=False)
class LayerScaler(Storable):
    """Scaler of a layer to z-scored residuals on the covariates; missing values become 0.

    Attributes
    ----------
    features : Index
        Features that vary among enough training subjects; see `omicweave.stats.disclosure`.
    mean : ndarray of shape (n_features,)
        Regression intercepts.
    covariate_coefficients : ndarray of shape (n_covariates, n_features)
        Regression coefficients.
    scale : ndarray of shape (n_features,)
        Residual standard deviations.
    clipped : ndarray or None of shape (n_features,)
        Mask of the features with training outliers, whose z-scores are clipped.
    """

    features: pd.Index
    mean: np.ndarray
    covariate_coefficients: np.ndarray
    scale: np.ndarray
    clipped: np.ndarray | None = None

    @classmethod
    def fit(cls, layer: Layer, covariates: np.ndarray) -> Self:
        """Regress each feature on the covariates, with winsorization and bounded leverage.

        Parameters
        ----------
        layer : Layer
            Layer of the training subjects.
        covariates : ndarray of shape (n_subjects, n_covariates)
            Encoded covariates.

        Returns
        -------
        Self
            The fitted scaler.
        """
        covariates = covariates[layer.observed_mask].astype(np.float64)
        layer = layer.take(layer.observed_mask)
        mean, scale = np.zeros((2, layer.n_features))
        coefficients = np.zeros((covariates.shape[1], layer.n_features))
        is_empty, supported, clipped = np.zeros((3, layer.n_features), bool)
        if len(covariates):
            center = covariates.mean(axis=0)
            centered = covariates - center
            regression = BoundedRegression.fit(centered)
            for chunk in layer.iter_chunks(max(1, CELLS_PER_CHUNK // len(covariates))):
                values = layer.read(chunk).astype(np.float64, order="C")
                supported[chunk], clipped[chunk] = disclosure.winsorize_columns(values)
                missing = np.isnan(values)
                is_empty[chunk] = missing.all(axis=0)
                count = np.maximum(len(values) - missing.sum(axis=0), 1)
                values[missing] = 0
                mean[chunk] = values.sum(axis=0) / count
                values -= mean[chunk]
                values[missing] = 0
                if len(coefficients):
                    missing_supported = missing & supported[chunk]
                    coefficients[:, chunk], intercepts = regression.solve(values, missing_supported)
                    mean[chunk] += intercepts
                    values -= centered @ coefficients[:, chunk]
                    values -= intercepts
                    values[missing] = 0
                scale[chunk] = np.sqrt(np.einsum("ij,ij->j", values, values) / count)
            mean -= center @ coefficients
        if is_empty.any():
            message = "No training subject has a value for %d feature(s), excluded from a fit: %s."
            logger.info(message, is_empty.sum(), format_examples(layer.features.index[is_empty]))
        keep_mask = supported & (scale > MIN_RELATIVE_SCALE * np.abs(mean))
        return cls(
            layer.features.index[keep_mask],
            mean[keep_mask].astype(np.float32),
            coefficients[:, keep_mask].astype(np.float32, order="C"),
            scale[keep_mask].astype(np.float32),
            clipped[keep_mask],
        )

    def select_features(self, indices: np.ndarray) -> Self:
        """Return the scaler restricted to the features at `indices`."""
        mean, scale = self.mean[indices], self.scale[indices]
        coefficients = self.covariate_coefficients[..., indices]
        clipped = None if self.clipped is None else self.clipped[indices]
        return type(self)(self.features[indices], mean, coefficients, scale, clipped)

    def transform(self, layer: Layer | None, covariates: np.ndarray) -> np.ndarray:
        """Compute z-scored residuals, matching features by name.

        Parameters
        ----------
        layer : Layer or None
            Layer to transform; None if it is missing for all subjects.
        covariates : ndarray of shape (n_subjects, n_covariates)
            Encoded covariates.

        Returns
        -------
        ndarray of shape (n_subjects, n_features)
            Float32 z-scores, with 0 for missing values.
        """
        scaled = np.zeros((len(covariates), len(self.features)), np.float32)
        self.transform_into(scaled, np.arange(len(self.features)), layer, covariates)
        return scaled

    def transform_into(
        self, out: np.ndarray, columns: np.ndarray, layer: Layer | None, covariates: np.ndarray
    ) -> None:
        """Write the result of `transform` into a preallocated matrix.

        Parameters
        ----------
        out : ndarray of shape (n_subjects, n_columns)
            Float32 matrix with zeros in `columns`.
        columns : ndarray of shape (n_features,)
            Destination column of each feature.
        layer : Layer or None
            Layer to transform; None if it is missing for all subjects.
        covariates : ndarray of shape (n_subjects, n_covariates)
            Encoded covariates.
        """
        if layer is None or not layer.n_features:
            return
        indices = layer.features.index.get_indexer(self.features)
        rows = np.flatnonzero(layer.observed_mask)
        mean = np.where(indices < 0, np.nan, self.mean)
        arrays = covariates, mean, self.covariate_coefficients, self.scale
        # Uniform dtype and order limit the kernel to one compiled signature.
        statistics = [np.array(array, np.float32, order="C") for array in arrays]
        source = _get_source_matrix(layer.take(rows), indices)
        _standardize_residuals(out, rows, columns, *source, *statistics)
        if self.clipped is not None and len(clipped := columns[self.clipped]):
            limit = disclosure.MAX_Z_SCORE
            out[:, clipped] = out[:, clipped].clip(-limit, limit)


def _get_source_matrix(
    layer: Layer, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a float32 matrix with the row and column indices of `features` in it."""
    source = layer.source
    if (
        isinstance(source, np.ndarray)
        and source.dtype == np.float32
        and source.flags.carray
        and layer.allele_swap_mask is None
    ):
        return source, layer.rows, layer.columns[features]
    values = np.ascontiguousarray(layer.read(features))
    return values, np.arange(len(values)), np.arange(len(features))


@compile_kernel(error_model="numpy")
def _standardize_residuals(
    out: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    source: np.ndarray,
    source_rows: np.ndarray,
    source_columns: np.ndarray,
    covariates: np.ndarray,
    mean: np.ndarray,
    coefficients: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Write z-scored residuals; unlike BLAS, rounding is independent of the other rows."""
    values, effects = np.empty_like(mean), np.empty_like(mean)
    # Unsigned indices let Numba omit the negative-index check.
    out_indices, source_indices = columns.astype(np.uintp), source_columns.astype(np.uintp)
    for subject, row in enumerate(rows):
        source_row, scaled = source[source_rows[subject]], out[row]
        for j in range(len(mean)):
            values[j] = source_row[source_indices[j]]
        effects[:] = 0
        for term, covariate in enumerate(covariates[row]):
            for j in range(len(mean)):
                effects[j] += covariate * coefficients[term, j]
        for j in range(len(mean)):
            z_score = (values[j] - mean[j] - effects[j]) / scale[j]
            values[j] = np.float32(0) if np.isnan(z_score) else z_score
        for j in range(len(mean)):
            scaled[out_indices[j]] = values[j]


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """Finite float32 representation of a cohort.

    Attributes
    ----------
    values : ndarray of shape (n_subjects, n_covariates + n_features)
        Covariates followed by the features of each layer.
    covariates : ndarray of shape (n_subjects, n_covariates)
        Encoded covariates.
    layer_values : dict[str, ndarray]
        View of each layer's columns in `values`.
    """

    values: np.ndarray
    covariates: np.ndarray
    layer_values: dict[str, np.ndarray]

    @property
    def transposed(self) -> np.ndarray:
        """C-contiguous transpose of `values`."""
        return np.ascontiguousarray(self.values.T)


@dataclass(frozen=True, eq=False)
class CohortScaler(Storable):
    """Transformer of a cohort to a `DesignMatrix`.

    Attributes
    ----------
    covariate_encoder : TableEncoder
        Encoder of the covariates.
    layer_scalers : dict[str, LayerScaler]
        Scaler of each layer, by layer name.
    """

    covariate_encoder: TableEncoder
    layer_scalers: dict[str, LayerScaler]

    @classmethod
    def fit(cls, cohort: Cohort) -> Self:
        """Fit the covariate encoder and the layer scalers on a training cohort."""
        encoder = TableEncoder.fit(cohort.covariates, cohort.groups)
        covariates = encoder.transform(cohort.covariates)
        scalers = {n: LayerScaler.fit(layer, covariates) for n, layer in cohort.layers.items()}
        return cls(encoder, scalers)

    @property
    def feature_table(self) -> pd.DataFrame:
        """The `layer` and `feature` of each design column; `layer` is "" for covariates."""
        rows = [("", name) for name in self.covariate_encoder.feature_names]
        for layer_name, scaler in self.layer_scalers.items():
            rows += [(layer_name, feature) for feature in scaler.features.tolist()]
        return pd.DataFrame(rows, columns=["layer", "feature"])

    def transform(self, cohort: Cohort) -> DesignMatrix:
        """Build the design matrix, imputing missing layers, features and covariates with 0."""
        covariates = self.covariate_encoder.transform(cohort.covariates)
        start = covariates.shape[1]
        column_count = start + sum(len(scaler.features) for scaler in self.layer_scalers.values())
        values, layer_values = np.zeros((len(cohort), column_count), np.float32), {}
        values[:, :start] = covariates
        for name, scaler in self.layer_scalers.items():
            stop = start + len(scaler.features)
            layer = cohort.layers.get(name)
            scaler.transform_into(values, np.arange(start, stop), layer, covariates)
            layer_values[name], start = values[:, start:stop], stop
        return DesignMatrix(values, covariates, layer_values)
