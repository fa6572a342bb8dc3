"""Schema of a training cohort, stored with a model to align new data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer, Role
from omicweave.core.storable import Storable
from omicweave.preprocessing.scaling import LayerScaler, TableEncoder


@dataclass(frozen=True, eq=False)
class LayerSchema(Storable):
    """Annotations and summary statistics of a training layer.

    Attributes
    ----------
    role : Role
        Role of the layer.
    features : DataFrame
        Annotations, training `mean` and `sd` of each non-constant feature.
    build : str or None
        Genome build, if it is specified.
    mean_observed_count : float
        Mean number of those features observed per training subject with the layer.
    """

    role: Role
    features: pd.DataFrame
    build: str | None
    mean_observed_count: float

    @classmethod
    def fit(cls, layer: Layer) -> Self:
        """Compute the schema of a training layer."""
        scaler = LayerScaler.fit(layer, np.empty((len(layer.rows), 0)))
        # `frequency` minus `mean` would disclose the genotypes of subjects outside the fit.
        features = layer.features.loc[scaler.features].drop(columns="frequency", errors="ignore")
        is_varying = layer.features.index.isin(scaler.features)
        varying = layer.take(layer.observed_mask).select_features(is_varying)
        value_count = sum(np.isfinite(varying.read(chunk)).sum() for chunk in varying.iter_chunks())
        features = features.assign(mean=scaler.mean, sd=scaler.scale)
        return cls(layer.role, features, layer.build, value_count / max(1, len(varying.rows)))


@dataclass(frozen=True, eq=False)
class CohortSchema(Storable):
    """Names and aggregate statistics of a training cohort, without subject-level data.

    Attributes
    ----------
    layers : dict[str, LayerSchema]
        Schema of each layer, by layer name.
    covariate_encoder : TableEncoder
        Encoder of the covariates.
    exposure_encoder : TableEncoder
        Encoder of the exposures.
    outcome : Outcome or None
        Kind, name and classes of the outcome, without values.
    ancestry_variants : dict[str, DataFrame]
        By layer name, the SNPs from which the principal component covariates are computed.
    ancestry_loadings : dict[str, DataFrame]
        By layer name, the principal component loadings of those SNPs.
    """

    layers: dict[str, LayerSchema]
    covariate_encoder: TableEncoder
    exposure_encoder: TableEncoder
    outcome: Outcome | None
    ancestry_variants: dict[str, pd.DataFrame]
    ancestry_loadings: dict[str, pd.DataFrame]

    @classmethod
    def fit(cls, cohort: Cohort, full_cohort: Cohort | None = None) -> Self:
        """Compute the schema of a training cohort.

        Parameters
        ----------
        cohort : Cohort
            Training cohort, possibly restricted to the features that a model uses.
        full_cohort : Cohort or None, default=None
            The cohort before that restriction, which provides the PCA loadings.

        Returns
        -------
        Self
            The schema.
        """
        variants, loadings = {}, {}
        for name, layer in (full_cohort or cohort).layers.items():
            if layer.loadings is not None:
                variants[name] = layer.features[layer.features.index.isin(layer.loadings.index)]
                loadings[name] = layer.loadings
        return cls(
            {name: LayerSchema.fit(layer) for name, layer in cohort.layers.items()},
            TableEncoder.fit(cohort.covariates, cohort.groups),
            TableEncoder.fit(cohort.exposures, cohort.groups),
            cohort.outcome and cohort.outcome.take(np.arange(0)),
            variants,
            loadings,
        )

    def encode_adjustments(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariate terms followed by the exposure terms, and the latter alone."""
        exposures = self.exposure_encoder.transform(cohort.exposures)
        covariates = self.covariate_encoder.transform(cohort.covariates)
        return np.hstack([covariates, exposures]), exposures
