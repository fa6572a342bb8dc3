"""Reading and concatenation of a layer's files in any supported format."""

from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer, read_compact_values
from omicweave.io.assays.anndata import is_annotated_data, read_anndata
from omicweave.io.files import get_file_format
from omicweave.io.genotypes.plink import read_bed, read_pgen, read_raw
from omicweave.io.genotypes.vcf import read_vcf
from omicweave.io.raw_layer import RawLayer, validate_matrix_size
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.parameters.catalog_options import LayerOptions
from omicweave.preprocessing.ingestion.cell_values import filter_rows, sort_rows_by_time
from omicweave.preprocessing.ingestion.features import deduplicate_features, select_feature_mask
from omicweave.preprocessing.ingestion.matrix_reader import MatrixReader
from omicweave.preprocessing.ingestion.mutations import is_mutation_table, read_mutations
from omicweave.preprocessing.ingestion.sources import DataSource, FileOrLoader
from omicweave.stats.ld import UNKNOWN_CHROMOSOME

GENOTYPE_READERS = {"bed": read_bed, "pgen": read_pgen, "raw": read_raw}
GENOTYPE_READERS |= dict.fromkeys(("vcf", "bgz", "bcf"), read_vcf)
UNSUPPORTED_FORMAT_HINTS = {
    **dict.fromkeys(("bim", "fam"), "name the .bed file"),
    **dict.fromkeys(("pvar", "psam"), "name the .pgen file"),
    **dict.fromkeys(("bgen", "ped", "traw"), "convert it with plink2 --make-pgen"),
    **dict.fromkeys(("rds", "rda", "rdata", "mat", "sav", "dta"), "export it as CSV"),
}


def read_raw_layer(
    source: DataSource[LayerOptions], reader: MatrixReader, gene_names: GeneSymbolResolver | None
) -> RawLayer:
    """Read all files of a layer and concatenate them along samples or features.

    Parameters
    ----------
    source : DataSource[LayerOptions]
        Files and catalog options of the layer.
    reader : MatrixReader
        Reader configured for the layer.
    gene_names : GeneSymbolResolver or None
        Resolver of gene identifiers to current symbols.

    Returns
    -------
    RawLayer
        Samples by features, before matching to subjects.

    Raises
    ------
    UserError
        If a format is unsupported or the files are inconsistent.
    """
    parts, counters, ingestion_log = [], [], reader.ingestion_log
    for file in source.expand_parts():
        part_log = replace(ingestion_log, dropped=Counter())
        parts.append(_read_part(source, file, replace(reader, ingestion_log=part_log), gene_names))
        counters.append(part_log.dropped)
    first_part = parts[0]
    is_sample_split = len(parts) > 1 and (
        first_part.is_mutations or {*first_part.samples} != {*parts[1].samples}
    )
    for key, count in sum(counters, Counter()).items():
        is_shared = is_sample_split and key[1] == "features"  # each file drops the same features
        ingestion_log.dropped[key] += (
            max(counter[key] for counter in counters) if is_shared else count
        )
    if len(parts) == 1:
        return first_part
    name = f"{first_part.name} and {len(parts) - 1} more"
    if is_sample_split:
        return _deduplicate_layer(_concatenate_samples(name, parts, reader), reader)
    return _deduplicate_layer(_concatenate_features(name, parts), reader)


def _read_part(
    source: DataSource[LayerOptions],
    part: FileOrLoader,
    reader: MatrixReader,
    gene_names: GeneSymbolResolver | None,
) -> RawLayer:
    options, ingestion_log = source.options, reader.ingestion_log
    file_format = get_file_format(part) if isinstance(part, str) else ""
    file_name = source.get_part_name(part)
    if hint := UNSUPPORTED_FORMAT_HINTS.get(file_format):
        raise UserError(f"{file_name}: unsupported layer format {file_format!r}; {hint}.")
    if file_format in GENOTYPE_READERS:
        if options.role != "variant":
            raise UserError(f"{file_name}: expected `role: variant`, got {options.role!r}.")
        raw_layer = GENOTYPE_READERS[file_format](str(part))
    elif not callable(part) and is_annotated_data(part):
        if options.where or options.order_by:
            raise UserError(
                f"{file_name}: `where` and `order_by` require a table; select samples "
                "with a `samples` table."
            )
        modality = options.modality or source.name
        raw_layer = read_anndata(part, modality, options.matrix, options.id)
    else:
        unfiltered = source.read_part(part)
        raw_table = filter_rows(unfiltered, options.where)
        dropped_count = len(unfiltered) - len(raw_table)
        ingestion_log.record_dropped(source.name, "rows", dropped_count, "excluded by `where`")
        raw_table = sort_rows_by_time(raw_table, options.order_by, options.replicates == "last")
        if not (options.role == "variant" and is_mutation_table(raw_table, options.effect)):
            return _deduplicate_layer(reader.read(raw_table), reader)
        raw_layer = read_mutations(raw_table, reader, gene_names)
    for reason, count in raw_layer.dropped_feature_counts.items():
        ingestion_log.record_dropped(source.name, "features", count, reason)
    if options.columns or options.exclude:
        names = raw_layer.features.index.to_numpy()
        keep_mask = select_feature_mask(raw_layer.name, names, options, source.name, ingestion_log)
        validate_matrix_size(raw_layer.name, len(raw_layer.samples), keep_mask.sum())
        values = _read_values(raw_layer, np.flatnonzero(keep_mask))
        raw_layer = replace(raw_layer, features=raw_layer.features[keep_mask], values=values)
    return _deduplicate_layer(raw_layer, reader)


def _deduplicate_layer(raw_layer: RawLayer, reader: MatrixReader) -> RawLayer:
    if raw_layer.is_genotypes or raw_layer.is_mutations:
        return raw_layer
    rule = reader.sample_mapper.options.repeated_features
    return deduplicate_features(raw_layer, rule, reader.layer_name, reader.ingestion_log)


def to_sample_layer(raw_layer: RawLayer) -> Layer:
    """Wrap `raw_layer` as a `Layer` with one subject per sample."""
    rows, columns = np.arange(len(raw_layer.samples)), np.arange(len(raw_layer.features))
    return Layer("variant", raw_layer.features, raw_layer.values, rows, columns, raw_layer.build)


def _read_values(raw_layer: RawLayer, features: np.ndarray | slice = np.s_[:]) -> np.ndarray:
    layer = to_sample_layer(raw_layer).select_features(features)
    return read_compact_values(layer, raw_layer.is_genotypes or raw_layer.is_mutations)


def _concatenate_matrices(matrices: list[np.ndarray], axis: int) -> np.ndarray:
    if len({matrix.dtype for matrix in matrices}) > 1:
        matrices = [Layer.from_array(matrix, "variant").read() for matrix in matrices]
    return np.concatenate(matrices, axis)


def _concatenate_features(name: str, parts: list[RawLayer]) -> RawLayer:
    """Concatenate files with identical samples, such as per-chromosome files."""
    samples = parts[0].samples
    features = pd.concat([part.features for part in parts]).fillna({"gene": ""})
    if "position" in features:  # a file without a map contributes SNPs without a position
        features = features.fillna({"chromosome": UNKNOWN_CHROMOSOME, "position": 0})
        features = features.astype({"position": np.int64})
    validate_matrix_size(name, len(samples), len(features))
    order = np.argsort(samples, kind="stable")
    for part in parts:
        if sorted(part.samples) != list(samples[order]):
            raise UserError(
                f"{part.name}: its samples differ from those of {parts[0].name} "
                f"({format_examples(sorted(set(samples) ^ set(part.samples)))}); all files "
                "must have the same samples."
            )
    matrices = [_read_values(part)[np.argsort(part.samples, kind="stable")] for part in parts]
    values = _concatenate_matrices(matrices, 1)
    return RawLayer(name, samples[order], features, values, parts[0].build)


def _concatenate_samples(name: str, parts: list[RawLayer], reader: MatrixReader) -> RawLayer:
    """Concatenate batches of samples on their common features (all genes, for mutations)."""
    if any(part.is_genotypes for part in parts):
        raise UserError(f"{name}: these genotype files differ in samples; merge them with PLINK.")
    feature_indexes = [part.features.index for part in parts]
    all_features = reduce(pd.Index.union, feature_indexes)
    samples = np.concatenate([part.samples for part in parts])
    if parts[0].is_mutations:
        frames = [pd.DataFrame(part.values, columns=part.features.index) for part in parts]
        values = pd.concat(frame.reindex(columns=all_features, fill_value=0) for frame in frames)
        features = pd.DataFrame({"scale": "mutated"}, index=all_features)
        return RawLayer(name, samples, features, values.to_numpy(np.int8))
    common = reduce(pd.Index.intersection, feature_indexes)
    if common.empty:
        raise UserError(f"{name}: expected files with identical samples or common features.")
    validate_matrix_size(name, len(samples), len(common))
    dropped_count = len(all_features) - len(common)
    reader.ingestion_log.record_dropped(
        reader.layer_name, "features", dropped_count, "missing from some files"
    )
    matrices = [_read_values(part, part.features.index.get_indexer(common)) for part in parts]
    features = parts[0].features.loc[common]
    return RawLayer(name, samples, features, _concatenate_matrices(matrices, 0))
