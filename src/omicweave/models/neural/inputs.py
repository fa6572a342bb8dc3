"""Encoding of a cohort as a network's input matrix, and univariate feature screening."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch

from omicweave.core.cohort import Cohort
from omicweave.core.storable import Storable
from omicweave.models.neural.jobs import TrainingData
from omicweave.models.neural.losses import compute_loss_gradients, encode_targets
from omicweave.preprocessing.scaling import CohortScaler, TableEncoder
from omicweave.preprocessing.screening import select_top_features
from omicweave.stats.likelihoods import Link


@dataclass(frozen=True, eq=False)
class InputEncoder(Storable):
    """A transformer from a cohort to a float32 input matrix.

    The columns are the standardized features of each layer, followed by the auxiliary inputs: layer
    indicators, if enabled, and covariates. A feature that is constant or missing in the training
    subjects remains as a column of zeros, so that the networks of all folds have the same shape.

    Attributes
    ----------
    features : dict of str to Index
        Feature names by layer name, in column order.
    scaler : CohortScaler
        Scalers of the layers and encoder of the covariates.
    link : Link
        Encoder of the outcome.
    add_indicator : bool
        Whether to add one column per layer that is 1 where the layer is observed.
    """

    features: dict[str, pd.Index]
    scaler: CohortScaler
    link: Link
    add_indicator: bool = False

    @classmethod
    def fit(
        cls, cohort: Cohort, features: dict[str, pd.Index], add_indicator: bool = False
    ) -> Self:
        """Fit the scalers and the link.

        Parameters
        ----------
        cohort : Cohort
            Training subjects.
        features : dict of str to Index
            Feature names by layer name; they need not all be in `cohort`.
        add_indicator : bool, default=False
            Whether to add the layer indicators.

        Returns
        -------
        encoder : InputEncoder
            The fitted encoder.
        """
        layers = {
            name: layer.select_features(layer.features.index.isin(features[name]))
            for name, layer in cohort.layers.items()
            if name in features and layer.observed_mask.any()
        }
        scaler = CohortScaler.fit(replace(cohort, layers=layers))
        return cls(features, scaler, Link.fit(cohort.target), add_indicator)

    @property
    def n_features(self) -> int:
        """Number of feature columns."""
        return sum(map(len, self.features.values()))

    @property
    def n_auxiliary_inputs(self) -> int:
        """Number of indicator and covariate columns."""
        return self.add_indicator * len(self.features) + len(self.scaler.covariate_encoder.terms)

    @property
    def unused_mask(self) -> np.ndarray:
        """Boolean mask of the columns that are always zero."""
        mask = np.arange(self.n_features + self.n_auxiliary_inputs) < self.n_features
        for name in self.scaler.layer_scalers:
            mask[self._get_scaled_columns(name)] = False
        return mask

    def get_layer_slice(self, layer: str) -> slice:
        """Return the column slice of the features of `layer`."""
        layers = list(self.features)
        start = sum(len(self.features[name]) for name in layers[: layers.index(layer)])
        return slice(start, start + len(self.features[layer]))

    def get_observed_mask(self, cohort: Cohort) -> np.ndarray:
        """Return the (n_subjects, n_layers) mask of layers that are observed and have a scaler."""
        observed_mask = np.zeros((len(cohort), len(self.features)), bool)
        for index, name in enumerate(self.features):
            if name in cohort.layers and name in self.scaler.layer_scalers:
                observed_mask[:, index] = cohort.layers[name].observed_mask
        return observed_mask

    def transform(self, cohort: Cohort) -> np.ndarray:
        """Return the (n_subjects, n_inputs) input matrix, with mean imputation."""
        covariates = self.scaler.covariate_encoder.transform(cohort.covariates)
        indicators = [self.get_observed_mask(cohort)] if self.add_indicator else []
        inputs = np.zeros((len(cohort), self.n_features + self.n_auxiliary_inputs), np.float32)
        inputs[:, self.n_features :] = np.hstack([*indicators, covariates])
        for name, scaler in self.scaler.layer_scalers.items():
            layer = cohort.layers.get(name)
            scaler.transform_into(inputs, self._get_scaled_columns(name), layer, covariates)
        return inputs

    def build_training_data(self, cohort: Cohort) -> TrainingData:
        """Encode the inputs and the targets of a cohort of labelled subjects."""
        layer_indices = np.arange(len(self.features))
        input_layer_indices = np.concatenate([
            layer_indices.repeat([len(names) for names in self.features.values()]),
            layer_indices if self.add_indicator else layer_indices[:0],
            np.full(len(self.scaler.covariate_encoder.terms), -1),
        ])  # fmt: skip
        inputs, targets = self.transform(cohort), encode_targets(self.link, cohort.target)
        observed_mask = self.get_observed_mask(cohort)
        return TrainingData(self.link.kind, inputs, targets, observed_mask, input_layer_indices)

    def build_feature_table(self) -> pd.DataFrame:
        """Build a table with the `layer` and `feature` of each feature column."""
        tables = [pd.DataFrame({"layer": n, "feature": f}) for n, f in self.features.items()]
        return pd.concat(tables, ignore_index=True)

    def _get_scaled_columns(self, layer: str) -> np.ndarray:
        """Return the column indices of the features that the scaler of `layer` retains."""
        features = self.scaler.layer_scalers[layer].features
        return self.get_layer_slice(layer).start + self.features[layer].get_indexer(features)


def screen_features(cohort: Cohort, max_features: int) -> dict[str, pd.Index]:
    """Select the features most correlated with the outcome, adjusted for covariates.

    Parameters
    ----------
    cohort : Cohort
        Labelled training subjects.
    max_features : int
        Maximum number of features per layer.

    Returns
    -------
    features : dict of str to Index
        Selected feature names by layer name.
    """
    residuals = _compute_null_residuals(cohort).T[None]
    return {
        name: layer.features.index[select_top_features(layer, residuals, max_features)[0]]
        for name, layer in cohort.layers.items()
    }


def _compute_null_residuals(cohort: Cohort) -> np.ndarray:
    """Return the (n_subjects, n_outputs) loss gradient at zero, with covariates regressed out."""
    link = Link.fit(cohort.target)
    targets = torch.from_numpy(encode_targets(link, cohort.target))[None]
    outputs = targets.new_zeros((1, cohort.target.n_outputs, len(cohort)))
    weights = targets.new_ones((1, len(cohort)))
    gradient = compute_loss_gradients(link.kind, outputs, targets, weights)[0].T.numpy()
    covariates = TableEncoder.fit(cohort.covariates, cohort.groups).transform(cohort.covariates)
    design = np.column_stack([np.ones(len(cohort), np.float32), covariates])
    return gradient - design @ np.linalg.lstsq(design, gradient)[0]
