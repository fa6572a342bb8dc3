"""Reading of a replication cohort and harmonization with the discovery cohort."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters
from omicweave.preprocessing.alignment.feature_matching import FeatureMatch
from omicweave.preprocessing.ingestion.cohort import LayerSources, build_cohort
from omicweave.preprocessing.ingestion.sources import SubjectSource
from omicweave.preprocessing.schema import LayerSchema
from omicweave.stats.ld import center_and_impute

MATCH_STATUS_MESSAGES = {
    "other alleles": "have an allele mismatch in the replication cohort, and are unmatched",
    "strand flipped": "are on the other strand in the replication cohort, and were flipped",
    "strand ambiguous": "are A/T or C/G SNPs, whose replication strand cannot be checked",
}

logger = logging.getLogger(__name__)


def read_replication_cohort(
    subjects: SubjectSource,
    layers: LayerSources,
    study: StudyParameters,
    replication_study: StudyParameters | None,
    parameters: IngestionParameters,
    gene_names: GeneSymbolResolver | None,
) -> Cohort:
    """Read a replication cohort with the ingestion parameters of the discovery cohort.

    Parameters
    ----------
    subjects : SubjectSource
        Subject table.
    layers : LayerSources
        Data source of each layer, by layer name.
    study : StudyParameters
        Study parameters of the discovery cohort.
    replication_study : StudyParameters or None
        Study parameters that replace `study`, if the columns differ. Without an outcome, that of
        `study` applies.
    parameters : IngestionParameters
        Quality control and PCA parameters.
    gene_names : GeneSymbolResolver or None
        Resolver of gene identifiers to current symbols.

    Returns
    -------
    Cohort
        The cohort, without exposures or scores.

    Raises
    ------
    UserError
        If the inputs are invalid.
    """
    outcome = (replication_study and replication_study.outcome) or study.outcome
    study = replication_study or study
    study = study.model_copy(update={"outcome": outcome, "exposures": [], "scores": []})
    try:
        return build_cohort(subjects, layers, study, parameters, gene_names)[0]
    except UserError as error:
        raise UserError(f"Replication cohort (see `replication.study`): {error}") from error


@dataclass(frozen=True, eq=False)
class HarmonizedCohort:
    """Replication cohort with the features, alleles and scales of the discovery cohort.

    Attributes
    ----------
    cohort : Cohort
        Labelled subjects, with the matched features under their discovery names.
    source_indices : Mapping[str, ndarray]
        By layer name, the source measurement of each matched feature. Features derived from the
        same measurement have equal indices.
    feature_matching : DataFrame
        Counts per layer: `layer`, `features`, `by_name`, `by_gene` and `unmatched`.
    """

    cohort: Cohort
    source_indices: Mapping[str, np.ndarray]
    feature_matching: pd.DataFrame

    @classmethod
    def from_cohorts(cls, discovery: Cohort, replication: Cohort, rescale: bool) -> Self:
        """Harmonize a replication cohort with a discovery cohort.

        Parameters
        ----------
        discovery : Cohort
            Discovery cohort.
        replication : Cohort
            Replication cohort.
        rescale : bool
            Whether to give non-variant features their discovery mean and standard deviation.

        Returns
        -------
        Self
            The harmonized cohort.

        Raises
        ------
        UserError
            If the layers or outcomes are incompatible, or no feature matches.
        """
        _validate_compatibility(discovery, replication)
        layers, source_indices, match_counts = {}, {}, []
        for name, layer in replication.layers.items():
            schema = LayerSchema.fit(discovery.layers[name])
            layer, match = _match_features(schema, layer)
            for message in match.format_warnings(name, MATCH_STATUS_MESSAGES):
                logger.warning(message)
            usable, indices = match.usable_mask, match.feature_indices[match.usable_mask]
            is_renamed = layer.features.index[indices] != schema.features.index[usable]
            # A SNP matched by position is counted as matched by name.
            gene_matches = 0 if layer.role == "variant" else is_renamed.sum()
            name_matches = usable.sum() - gene_matches
            match_counts.append((name, len(usable), name_matches, gene_matches, np.sum(~usable)))
            if usable.any():
                aligned = match.align_layer(layer)
                values, features = aligned.read(), aligned.features
                if rescale and layer.role != "variant":
                    values = _rescale_to_discovery(values, features)
                layers[name] = Layer.from_array(values, layer.role, features)
                source_indices[name] = indices
        if not layers:
            name, layer = next(iter(replication.layers.items()))
            raise UserError(
                f"`replication_layers`: no feature matches the discovery cohort; in {name!r}, "
                f"expected {format_examples(discovery.layers[name].features.index)}, got "
                f"{format_examples(layer.features.index)}. Rename the features, or set `genes`."
            )
        cohort = replace(replication, layers=layers)
        cohort = cohort.take(np.flatnonzero(cohort.observed_mask.any(axis=1))).select_labelled()
        columns = ["layer", "features", "by_name", "by_gene", "unmatched"]
        return cls(cohort, source_indices, pd.DataFrame(match_counts, columns=columns))


def _validate_compatibility(discovery: Cohort, replication: Cohort) -> None:
    for name, layer in replication.layers.items():
        if name not in discovery.layers or layer.role != discovery.layers[name].role:
            valid_layers = ", ".join(f"{n} ({other.role})" for n, other in discovery.layers.items())
            raise UserError(
                f"`replication_layers`: the discovery cohort has no {layer.role} layer {name!r}; "
                f"expected one of {valid_layers}."
            )
    expected, actual = discovery.target, replication.outcome

    if (
        actual is None
        or actual.kind != expected.kind
        or (actual.kind == "multiclass" and actual.classes != expected.classes)
    ):
        labels = format_examples(expected.classes, 20)
        classes = f" with the classes {labels}" if expected.classes else ""
        raise UserError(
            f"parameters.yml, replication.study.outcome: expected {expected.kind}{classes}, as in "
            f"the discovery cohort, got {(actual.kind, *actual.classes) if actual else None}."
        )
    if actual.classes != expected.classes and actual.classes == expected.classes[::-1]:
        raise UserError(
            f"parameters.yml, replication.study.outcome: expected the positive class "
            f"{expected.classes[1]!r}, got {actual.classes[1]!r}; swap `positive` and `negative`."
        )


def _match_features(schema: LayerSchema, layer: Layer) -> tuple[Layer, FeatureMatch]:
    """Match features as for prediction, then match the remaining ones by gene.

    An unmatched transcript or peptide is matched to the mean of the measurements of its genes.
    These means are appended to the returned layer.
    """
    match = FeatureMatch.from_layer(schema, layer, PredictionParameters())
    if layer.role not in ("gene", "protein"):
        return layer, match
    unmatched_genes = schema.features["gene"].where(~match.usable_mask, "")
    measured_genes = layer.features["gene"].reset_index(drop=True).str.split().explode().dropna()
    indices_by_gene = measured_genes.index.groupby(measured_genes.to_numpy())
    source_indices = {
        genes: np.unique(np.concatenate(groups))
        for genes in unmatched_genes.unique()
        if (groups := [indices_by_gene[gene] for gene in genes.split() if gene in indices_by_gene])
    }
    if not source_indices:
        return layer, match
    values = pd.DataFrame(layer.read())
    offsets = values.mean()
    index_groups = source_indices.values()
    gene_means = [(values[j] - offsets[j]).mean(axis=1) + offsets[j].mean() for j in index_groups]
    mean_names = [f"mean of {genes}" for genes in source_indices]
    gene_indices = pd.Index(source_indices).get_indexer(unmatched_genes)
    indices = np.where(gene_indices < 0, match.feature_indices, layer.n_features + gene_indices)
    features = pd.concat([layer.features, pd.DataFrame({"gene": list(source_indices)}, mean_names)])
    layer = Layer.from_array(np.column_stack([values, *gene_means]), layer.role, features)
    return layer, replace(match, feature_indices=indices)


def _rescale_to_discovery(values: np.ndarray, features: pd.DataFrame) -> np.ndarray:
    observed_mask, deviations = ~np.isnan(values), center_and_impute(values)
    scale = np.sqrt((deviations**2).sum(axis=0) / np.maximum(observed_mask.sum(axis=0), 1))
    z_scores = deviations / np.where(scale > 0, scale, np.inf)
    rescaled = z_scores * features["sd"].to_numpy() + features["mean"].to_numpy()
    return np.where(observed_mask, rescaled, np.nan)
