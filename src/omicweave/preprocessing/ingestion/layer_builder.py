"""Construction of subject-aligned layers from their data sources."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer
from omicweave.io.genotypes.variants import normalize_genome_build
from omicweave.io.raw_layer import RawLayer, validate_matrix_size
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.parameters.catalog_options import LayerOptions
from omicweave.parameters.preprocessing import IngestionParameters
from omicweave.preprocessing.ingestion import measurements, mutations, variant_qc
from omicweave.preprocessing.ingestion.cell_values import match_labels
from omicweave.preprocessing.ingestion.features import make_feature_key, map_features_to_genes
from omicweave.preprocessing.ingestion.identifiers import (
    SampleSubjectMapper,
    argsort_natural,
    get_non_primary_sample_mask,
)
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog
from omicweave.preprocessing.ingestion.matrix_reader import MatrixReader, make_id_mismatch_error
from omicweave.preprocessing.ingestion.raw_layers import read_raw_layer, to_sample_layer
from omicweave.preprocessing.ingestion.sources import DataSource
from omicweave.preprocessing.ingestion.subject_table import SubjectTable


def align_samples_to_subjects(
    raw_layer: RawLayer,
    sample_mapper: SampleSubjectMapper,
    layer_name: str,
    ingestion_log: IngestionLog,
) -> Layer:
    """Convert a raw layer to a layer with at most one sample per subject.

    Parameters
    ----------
    raw_layer : RawLayer
        Layer as read from its files.
    sample_mapper : SampleSubjectMapper
        Mapping from sample names to subjects.
    layer_name : str
        Layer name, for messages and exclusion counts.
    ingestion_log : IngestionLog
        Log that receives exclusion counts, warnings and errors.

    Returns
    -------
    Layer
        A layer over all subjects of `sample_mapper`; those without a sample are unobserved.

    Raises
    ------
    UserError
        If no sample matches a subject, or there are replicates and no `replicates` option.
    """
    assert sample_mapper.subject_index is not None
    options, ids = sample_mapper.options, sample_mapper.subject_index.identifiers
    subjects = sample_mapper.get_subject_indices(raw_layer.samples)
    unmatched_count = int((subjects < 0).sum())
    if unmatched_count == len(subjects):
        details = f"it has {len(subjects)}, such as {format_examples(raw_layer.samples)}"
        raise make_id_mismatch_error(raw_layer.name, details, sample_mapper)
    ingestion_log.record_dropped(layer_name, "samples", unmatched_count, "not in the subject table")
    if unmatched_count > len(subjects) / 2 and len(subjects) - unmatched_count < len(ids) / 2:
        ingestion_log.warn(
            f"{raw_layer.name}: only {len(subjects) - unmatched_count} of its {len(subjects)} "
            f"samples are among the {len(ids)} subjects. Check that both files use the same ID "
            "format."
        )
    is_non_primary = get_non_primary_sample_mask(raw_layer.samples, subjects, ids)
    reason = "normal tissue or non-primary tumour"
    ingestion_log.record_dropped(layer_name, "samples", is_non_primary.sum(), reason)
    samples = np.flatnonzero((subjects >= 0) & ~is_non_primary)
    subject_indices = pd.Index(subjects[samples])
    is_replicate = subject_indices.duplicated("last" if options.replicates == "last" else "first")
    if is_replicate.any() and options.replicates is None:
        subject = subject_indices[is_replicate][0]
        replicate_names = format_examples(raw_layer.samples[samples[subject_indices == subject]])
        raise UserError(
            f"{raw_layer.name}: duplicate IDs; {subject_indices[is_replicate].nunique()} of the "
            f"subjects have several samples, such as {ids[subject]!r} ({replicate_names}); choose "
            "rows with `where`, or set `replicates` to first, last or mean."
        )
    reason = f"replicate sample (rule: {options.replicates})"
    ingestion_log.record_dropped(layer_name, "samples", is_replicate.sum(), reason)
    rows = np.full(len(ids), -1)
    rows[subject_indices[~is_replicate]] = samples[~is_replicate]
    build = normalize_genome_build(options.build) or raw_layer.build
    layer = replace(to_sample_layer(raw_layer), role=options.role, build=build)
    if is_replicate.any() and options.replicates == "mean":
        validate_matrix_size(raw_layer.name, len(samples), layer.n_features)
        means = pd.DataFrame(layer.take(samples).read()).groupby(subject_indices.to_numpy()).mean()
        rows[means.index] = np.arange(len(means))
        layer = replace(layer, source=means.to_numpy(np.float32))
    return replace(layer, rows=rows)


@dataclass
class LayerBuilder:
    """Builder of the layers of one cohort.

    Attributes
    ----------
    subject_table : SubjectTable or None
        Subjects to which samples are matched; None if the layers define the subjects.
    gene_names : GeneSymbolResolver or None
        Resolver of gene identifiers to current symbols.
    ingestion_log : IngestionLog
        Log that receives exclusion counts and warnings.
    """

    subject_table: SubjectTable | None
    gene_names: GeneSymbolResolver | None
    ingestion_log: IngestionLog
    _measured_genes: set[str] = field(default_factory=set)

    def read(
        self, source: DataSource[LayerOptions], expected_features: Collection[str] = ()
    ) -> tuple[RawLayer, SampleSubjectMapper]:
        """Read and validate the files of a layer.

        Parameters
        ----------
        source : DataSource[LayerOptions]
            Files and catalog options of the layer.
        expected_features : Collection[str], default=()
            Training feature names, which determine the orientation if there is no subject table.

        Returns
        -------
        raw_layer : RawLayer
            Samples by features.
        sample_mapper : SampleSubjectMapper
            Mapping from its samples to subjects.
        """
        options, table = source.options, self.subject_table
        subject_index = table.build_identifier_index(options.match) if table else None
        mapper = SampleSubjectMapper(options, subject_index)
        id_name = options.match or (table.id_column if table else None)
        reader = MatrixReader(source.name, mapper, self.ingestion_log, id_name, expected_features)
        raw_layer = read_raw_layer(source, reader, self.gene_names)
        if not len(raw_layer.features):
            raise UserError(f"{raw_layer.name}: no measurement columns; check `separator`.")
        if not raw_layer.is_genotypes and not raw_layer.is_mutations:
            raw_layer = measurements.validate_measurements(raw_layer, options)
        return raw_layer, mapper

    def build_training_layer(
        self,
        source: DataSource[LayerOptions],
        parameters: IngestionParameters,
        design_columns: list[str],
        training_mask: np.ndarray,
    ) -> Layer:
        """Build a layer whose filters, counted alleles and scale are fitted on training subjects.

        Parameters
        ----------
        source : DataSource[LayerOptions]
            Files and catalog options of the layer.
        parameters : IngestionParameters
            Quality control and PCA parameters.
        design_columns : list[str]
            Names of the outcome, group and fold columns. Measurements with these names are excluded
            to prevent leakage.
        training_mask : ndarray
            Boolean mask of the training subjects, of shape (n_subjects,).

        Returns
        -------
        Layer
            The filtered and annotated layer.
        """
        name, ingestion_log = source.name, self.ingestion_log
        raw_layer, sample_mapper = self.read(source)
        layer = align_samples_to_subjects(raw_layer, sample_mapper, name, ingestion_log)
        if raw_layer.is_genotypes:
            layer = variant_qc.sort_and_deduplicate_variants(layer, name, ingestion_log)
            layer = self._annotate_genes(layer, raw_layer, source.options)
            layer = variant_qc.run_genotype_qc(
                layer, training_mask, parameters, name, ingestion_log
            )
            if "position" not in layer.features:
                ingestion_log.warn(
                    f"{raw_layer.name}: its SNPs have no positions, so they are assumed to be in "
                    "genomic order, and have no nearby genes. Put their .bim or .pvar file in the "
                    "same directory."
                )
        elif raw_layer.is_mutations:
            layer = self._annotate_genes(layer, raw_layer, source.options)
            layer = mutations.assign_gene_aliases(layer, self.gene_names)
            layer = mutations.run_mutation_rate_filter(
                layer, training_mask, parameters.min_mutation_rate, name, ingestion_log
            )
        else:
            is_design_column = match_labels(layer.features.index.to_numpy(), design_columns)
            if is_design_column.any():
                reason = "outcome, group or fold column"
                ingestion_log.record_dropped(name, "features", is_design_column.sum(), reason)
                ingestion_log.warn(
                    f"Layer {name!r}: "
                    f"{format_examples(layer.features.index[is_design_column])} is excluded, "
                    "because the study uses a column of that name as its outcome, groups or folds."
                )
            layer = layer.select_features(~is_design_column)
            log = source.options.log
            if log is None:
                log = measurements.is_linear_scale(layer.take(training_mask))
            layer = self._transform_scale(layer, log, raw_layer, name)
            layer = measurements.drop_empty_features(layer, training_mask, name, ingestion_log)
            if not layer.n_features:
                raise UserError(f"{raw_layer.name}: no feature has a training value.")
            layer = self._annotate_genes(layer, raw_layer, source.options)
        return self._record_layer(layer, raw_layer, name)

    def build_prediction_layer(
        self,
        name: str,
        raw_layer: RawLayer,
        sample_mapper: SampleSubjectMapper,
        training_features: pd.DataFrame,
    ) -> Layer:
        """Build a layer with the scale and the feature names of the training layer.

        A subject's values do not depend on the other subjects in the file.

        Parameters
        ----------
        name : str
            Layer name, for messages and exclusion counts.
        raw_layer : RawLayer
            Layer as read from its files.
        sample_mapper : SampleSubjectMapper
            Mapping from sample names to subjects.
        training_features : DataFrame
            Feature annotations of the training layer.

        Returns
        -------
        Layer
            The annotated layer, without feature filters.
        """
        layer = align_samples_to_subjects(raw_layer, sample_mapper, name, self.ingestion_log)
        if raw_layer.is_genotypes:
            layer = variant_qc.sort_and_deduplicate_variants(layer, name, self.ingestion_log)
        elif raw_layer.is_mutations:
            layer = mutations.reindex_to_training_genes(layer, training_features, self.gene_names)
        else:
            log = sample_mapper.options.log
            if log is None:
                log = "log2" in list(training_features.get("scale", []))
            layer = self._transform_scale(layer, log, raw_layer, name)
            layer = _harmonize_feature_names(layer, training_features.index)
        layer = self._annotate_genes(layer, raw_layer, sample_mapper.options)
        return self._record_layer(layer, raw_layer, name)

    def _transform_scale(self, layer: Layer, log: bool, raw_layer: RawLayer, name: str) -> Layer:
        layer = layer.select_features(argsort_natural(layer.features.index))
        scaled = measurements.transform_to_analysis_scale(layer, log, raw_layer.name)
        empty_count = layer.observed_mask.sum() - scaled.observed_mask.sum()
        self.ingestion_log.record_dropped(name, "samples", empty_count, "all values missing")
        return scaled

    def _annotate_genes(self, layer: Layer, raw_layer: RawLayer, options: LayerOptions) -> Layer:
        genes = map_features_to_genes(
            raw_layer,
            layer.features,
            options,
            self.gene_names,
            self._measured_genes,
            self.ingestion_log,
        )
        if options.role == "gene":
            self._measured_genes.update(genes)
        features = layer.features.assign(gene=np.array(genes, object))
        if raw_layer.is_genotypes:
            features["scale"] = "as read"
        return replace(layer, features=features)

    def _record_layer(self, layer: Layer, raw_layer: RawLayer, name: str) -> Layer:
        dropped_count = self.ingestion_log.count_dropped(name, "features")
        row = {
            "layer": name,
            "role": layer.role,
            "file": raw_layer.name,
            "samples_read": len(raw_layer.samples),
            "subjects_used": int(layer.observed_mask.sum()),
            "features_read": layer.n_features + dropped_count,
            "features_kept": layer.n_features,
            "features_with_gene": sum(map(bool, layer.features["gene"])),
            "scale": layer.features["scale"].iloc[0],
        }
        self.ingestion_log.layers.append(row)
        return layer


def _harmonize_feature_names(layer: Layer, training_names: pd.Index) -> Layer:
    """Rename features that differ from a training name only in case or Ensembl version."""
    missing_names = training_names.difference(layer.features.index)
    by_key = {make_feature_key(name): name for name in missing_names}
    feature_names = [
        name if name in training_names else by_key.pop(make_feature_key(name), name)
        for name in layer.features.index
    ]
    return replace(layer, features=layer.features.set_axis(pd.Index(feature_names)))
