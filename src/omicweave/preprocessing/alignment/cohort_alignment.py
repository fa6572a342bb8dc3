"""Alignment of new subjects to the schema of a saved model."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.preprocessing.alignment.drift import (
    OUTLIER_WARNING,
    detect_layer_drift,
    detect_table_drift,
    find_outliers,
)
from omicweave.preprocessing.alignment.feature_matching import FeatureMatch
from omicweave.preprocessing.schema import CohortSchema

CELLS_PER_BATCH = 2**21
MIN_BATCH_SIZE = 64
MATCH_STATUS_MESSAGES = {
    "missing": "are missing, and are mean-imputed",
    "other alleles": "have an allele mismatch with the training data, and are mean-imputed",
    "strand flipped": "are on the other strand, and were flipped",
    "strand ambiguous": "are A/T or C/G SNPs, whose strand cannot be checked "
    "(see `prediction.ambiguous_variants`)",
    "alleles not given": "have no allele annotation; the training alleles are assumed",
}

logger = logging.getLogger(__name__)


class LowCoverageError(UserError):
    """Raised if the new data contain too few of a model's features."""


@dataclass(frozen=True)
class CohortAlignment:
    """Match of a new cohort to a training schema.

    Attributes
    ----------
    schema : CohortSchema
        Schema of the training cohort.
    cohort : Cohort
        New subjects.
    matches : dict[str, FeatureMatch]
        Feature match of each model layer that at least one new subject has.
    parameters : PredictionParameters
        Coverage threshold and handling of strand-ambiguous variants.
    """

    schema: CohortSchema
    cohort: Cohort
    matches: dict[str, FeatureMatch]
    parameters: PredictionParameters

    @classmethod
    def from_cohort(
        cls, schema: CohortSchema, cohort: Cohort, parameters: PredictionParameters
    ) -> Self:
        """Match the features of each layer and check their coverage.

        Parameters
        ----------
        schema : CohortSchema
            Schema of the training cohort.
        cohort : Cohort
            New subjects.
        parameters : PredictionParameters
            Coverage threshold and handling of strand-ambiguous variants.

        Returns
        -------
        Self
            The alignment.

        Raises
        ------
        UserError
            If a layer's role differs from training. The subclass `LowCoverageError` if no layer
            matches, or a layer's coverage is below `parameters.min_coverage`.
        """
        matches = {}
        for name, layer_schema in schema.layers.items():
            layer = cohort.layers.get(name)
            if layer is None or not layer.observed_mask.any() or layer_schema.features.empty:
                continue
            if layer.role != layer_schema.role:
                raise UserError(
                    f"`new_layers`: {name!r} has the role {layer.role}, but its training role is "
                    f"{layer_schema.role}; correct `role`."
                )
            match = matches[name] = FeatureMatch.from_layer(layer_schema, layer, parameters)
            usable = match.usable_mask
            if usable.mean() < parameters.min_coverage:
                raise LowCoverageError(
                    f"`new_layers`: {name!r} has {usable.sum():,} of the model's {len(usable):,} "
                    f"features, a coverage of {usable.mean():.0%}, below `prediction.min_coverage` "
                    f"({parameters.min_coverage:.0%}). Missing: "
                    f"{format_examples(layer_schema.features.index[~usable])}; provided: "
                    f"{format_examples(layer.features.index)}; check the names, or omit the layer."
                )
        if not matches:
            raise LowCoverageError(
                f"`new_layers` matches no model layer; expected a member with values among "
                f"{format_examples(schema.layers, 20)}."
            )
        return cls(schema, cohort, matches, parameters)

    def collect_warnings(self) -> list[str]:
        """Return messages about missing features, allele mismatches and distribution shift."""
        messages = []
        for name, match in self.matches.items():
            messages += match.format_warnings(name, MATCH_STATUS_MESSAGES)
            messages += detect_layer_drift(name, match, self.cohort.layers[name])
        encoder = self.schema.covariate_encoder
        return messages + detect_table_drift("covariates", encoder, self.cohort.covariates)

    def build_feature_table(self) -> pd.DataFrame:
        """Tabulate `layer`, `feature`, `status` and `used` for the matched layers' features."""
        tables = []
        for name, match in self.matches.items():
            table = pd.DataFrame({"layer": name, "feature": match.training_schema.features.index})
            tables.append(table.assign(status=match.status, used=match.usable_mask))
        return pd.concat(tables, ignore_index=True)

    def iter_batches(self) -> Iterator[tuple[Cohort, pd.DataFrame]]:
        """Yield aligned subjects in batches of bounded size.

        A layer is masked for a subject whose observed count is below `min_coverage` times the
        training mean. Warnings about such subjects and about outliers are logged after the last
        batch.

        Yields
        ------
        batch : Cohort
            Subjects with the model's features and alleles.
        coverage : DataFrame
            Columns `subject`, `layers_used`, `features_matched` and `coverage`.
        """
        feature_count = sum(len(layer.features) for layer in self.schema.layers.values())
        batch_size = max(MIN_BATCH_SIZE, CELLS_PER_BATCH // feature_count)
        low_coverage_counts = dict.fromkeys(self.matches, 0)
        outlier_masks = {n: np.zeros_like(match.usable_mask) for n, match in self.matches.items()}
        for start in range(0, len(self.cohort), batch_size):
            batch = self.cohort.take(np.arange(start, min(start + batch_size, len(self.cohort))))
            layers, matched_counts = {}, np.zeros(len(batch), np.int64)
            for name, match in self.matches.items():
                values = match.read_aligned_values(batch.layers[name])
                outlier_masks[name] |= find_outliers(match, values)
                observed_counts = np.isfinite(values).sum(axis=1)
                expected_count = match.training_schema.mean_observed_count
                is_low_coverage = observed_counts < self.parameters.min_coverage * expected_count
                values[is_low_coverage] = np.nan
                low_coverage_counts[name] += is_low_coverage[batch.layers[name].observed_mask].sum()
                matched_counts += np.where(is_low_coverage, 0, observed_counts)
                layers[name] = match.make_layer(values)
            batch = replace(batch, layers=layers, outcome=None)
            table = pd.DataFrame({"subject": batch.subjects, "layers_used": batch.patterns})
            coverage = (matched_counts / feature_count).round(4)
            yield batch, table.assign(features_matched=matched_counts, coverage=coverage)
        for name, count in low_coverage_counts.items():
            if outlier_masks[name].any():
                features = self.matches[name].training_schema.features
                feature_names = format_examples(features.index[outlier_masks[name]])
                logger.warning("Layer %r: %s have %s", name, feature_names, OUTLIER_WARNING)
            if count:
                message = "Layer %r: %d subjects have too few values, and are scored without it."
                logger.warning(message, name, count)
