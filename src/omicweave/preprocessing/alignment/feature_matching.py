"""Matching of a model's training features to the features of a new layer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from omicweave.core.alleles import ALLELE_COLUMNS, compare_alleles
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.preprocessing.schema import LayerSchema


@dataclass(frozen=True)
class FeatureMatch:
    """Match of each training feature to a new layer, based on annotations only.

    Attributes
    ----------
    training_schema : LayerSchema
        Schema of the training layer, which defines the feature order.
    feature_indices : ndarray of shape (n_features,)
        Index in the new layer, or -1 if the feature is unusable.
    swapped_indices : ndarray
        Indices in the new layer of the usable SNPs that count the other allele.
    status : ndarray of shape (n_features,)
        Match status, such as "matched", "missing" or "strand flipped".
    """

    training_schema: LayerSchema
    feature_indices: np.ndarray
    swapped_indices: np.ndarray
    status: np.ndarray

    @classmethod
    def from_layer(
        cls, training_schema: LayerSchema, layer: Layer, parameters: PredictionParameters
    ) -> Self:
        """Match features by name, then by genomic position (SNPs) or gene (expression).

        Parameters
        ----------
        training_schema : LayerSchema
            Schema of the training layer.
        layer : Layer
            New layer.
        parameters : PredictionParameters
            Provides `ambiguous_variants`, the handling of A/T and C/G SNPs.

        Returns
        -------
        Self
            The match.
        """
        reference, query = training_schema.features, layer.features
        indices = query.index.get_indexer(reference.index)
        has_alleles = all(ALLELE_COLUMNS[0] in table for table in (reference, query))
        if (indices < 0).any():
            builds = training_schema.build, layer.build
            same_build = builds[0] == builds[1] or None in builds
            if has_alleles and same_build and "position" in reference and "position" in query:
                indices = _match_remaining(indices, *map(_make_position_keys, (reference, query)))
            elif training_schema.role == "gene":
                indices = _match_remaining(indices, reference["gene"], query["gene"])

        is_matched = indices >= 0
        status = np.where(is_matched, "matched", "missing").astype(object)
        swap_mask = np.zeros(len(reference), bool)
        if has_alleles and is_matched.any():
            comparison = compare_alleles(reference[is_matched], query.iloc[indices[is_matched]])
            status[is_matched], swap_mask[is_matched] = comparison
        elif ALLELE_COLUMNS[0] in reference:
            status[is_matched] = "alleles not given"
        unusable = status == "other alleles"
        if parameters.ambiguous_variants == "drop":
            unusable |= status == "strand ambiguous"
        swapped_indices = indices[swap_mask & ~unusable]
        return cls(training_schema, np.where(unusable, -1, indices), swapped_indices, status)

    @property
    def usable_mask(self) -> np.ndarray:
        """Boolean mask of the training features that have a usable match."""
        return self.feature_indices >= 0

    def read_aligned_values(self, layer: Layer) -> np.ndarray:
        """Read (n_subjects, n_features) values in training order and alleles; NaN if missing."""
        layer = layer.swap_allele_counts(self.swapped_indices)
        values = layer.read(np.maximum(self.feature_indices, 0))
        values[:, ~self.usable_mask] = np.nan
        return values

    def align_layer(self, layer: Layer) -> Layer:
        """Select the usable features lazily, with their training annotations and alleles."""
        layer = layer.swap_allele_counts(self.swapped_indices)
        layer = layer.select_features(self.feature_indices[self.usable_mask])
        return replace(layer, features=self.training_schema.features[self.usable_mask])

    def format_warnings(self, layer_name: str, descriptions: dict[str, str]) -> list[str]:
        """Return a message for each status in `descriptions` that some features have."""
        return [
            f"Layer {layer_name!r}: {len(features):,} of the model's {len(self.status):,} "
            f"features {description}: {format_examples(features, 10)}."
            for status, description in descriptions.items()
            if len(features := self.training_schema.features.index[self.status == status])
        ]

    def make_layer(self, values: np.ndarray) -> Layer:
        """Wrap aligned `values` as a layer with the training annotations."""
        layer = Layer.from_array(values, self.training_schema.role, self.training_schema.features)
        return replace(layer, build=self.training_schema.build)


def _make_position_keys(snps: pd.DataFrame) -> pd.Series:
    keys = snps["chromosome"] + ":" + snps["position"].astype(str)
    return keys.where(snps["position"] > 0, "")


def _match_remaining(
    indices: np.ndarray, reference_keys: pd.Series, query_keys: pd.Series
) -> np.ndarray:
    """Match the unmatched features by a secondary key that is unique on both sides."""
    reference = reference_keys.reset_index(drop=True)[indices < 0]
    query = query_keys.reset_index(drop=True).drop(indices[indices >= 0])
    reference, query = (keys[keys != ""].drop_duplicates(keep=False) for keys in (reference, query))
    updated = indices.copy()
    updated[reference.index] = np.append(query.index, -1)[pd.Index(query).get_indexer(reference)]
    return updated
