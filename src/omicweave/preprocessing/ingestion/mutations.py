"""Reading and filtering of somatic mutation tables, such as MAF files."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.layer import Layer, replace_source
from omicweave.io.raw_layer import RawLayer, validate_matrix_size
from omicweave.io.references.gene_names import GeneSymbolResolver, resolve_gene_symbols
from omicweave.io.tables.raw_table import RawTable, is_total_label
from omicweave.preprocessing.ingestion.cell_values import canonicalize_labels
from omicweave.preprocessing.ingestion.identifiers import argsort_natural
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog
from omicweave.preprocessing.ingestion.matrix_reader import MatrixReader
from omicweave.preprocessing.ingestion.variant_qc import AlleleCounts, filter_cohort_variants

MAF_GENE_COLUMN = "Hugo_Symbol"
MAF_SAMPLE_COLUMN = "Tumor_Sample_Barcode"
MAF_EFFECT_COLUMN = "Variant_Classification"

_SILENT_EFFECT_PATTERN = re.compile(
    r"silent|synonymous.*|intron.*|igr|intergenic.*|(linc)?rna|.*utr.*|.*flank|splice_region"
    r"|targeted_region|(up|down)stream.*|non_?coding.*",
    re.I,
)


def is_mutation_table(raw_table: RawTable, effect: str | None) -> bool:
    """Return whether the `effect` option is set or `raw_table` has MAF columns."""
    return effect is not None or bool(
        raw_table.find_columns(MAF_GENE_COLUMN)
        and raw_table.find_columns(MAF_SAMPLE_COLUMN) + raw_table.find_columns(MAF_EFFECT_COLUMN)
    )


def read_mutations(
    table: RawTable, reader: MatrixReader, gene_names: GeneSymbolResolver | None
) -> RawLayer:
    """Convert a table with one row per mutation to a binary matrix of samples by genes.

    Parameters
    ----------
    table : RawTable
        Mutation table.
    reader : MatrixReader
        Reader configured for the layer.
    gene_names : GeneSymbolResolver or None
        Resolver of gene identifiers to current symbols.

    Returns
    -------
    RawLayer
        1 where a sample has a protein-altering mutation. All listed samples are included, even
        those with only silent mutations.
    """
    options, name = reader.sample_mapper.options, reader.layer_name
    ingestion_log, is_total = reader.ingestion_log, is_total_label(table.get_text_column(0))
    ingestion_log.record_dropped(name, "rows", is_total.sum(), "summary total")
    table = table.take(~is_total) if is_total.any() else table
    if table.find_columns(MAF_SAMPLE_COLUMN) and not options.id:
        sample_column = table.get_column_index(MAF_SAMPLE_COLUMN)
    else:
        sample_column = reader.find_sample_column(table)
    rows, samples = pd.factorize(table.get_text_column(sample_column))
    symbols = canonicalize_labels(table.get_text_column_by_name(MAF_GENE_COLUMN))
    genes = resolve_gene_symbols(symbols, gene_names)
    keep_mask = (genes != "") & (genes != "Unknown")
    ingestion_log.record_dropped(
        name, "rows", (~keep_mask).sum(), "mutation without a gene annotation"
    )
    if options.effect or table.find_columns(MAF_EFFECT_COLUMN):
        cells = table.get_text_column_by_name(options.effect or MAF_EFFECT_COLUMN, "effect")
        codes, effects = pd.factorize(cells)
        is_silent = np.fromiter(map(_SILENT_EFFECT_PATTERN.fullmatch, effects), bool)[codes]
        silent_count = (keep_mask & is_silent).sum()
        ingestion_log.record_dropped(name, "rows", silent_count, "silent or non-coding")
        keep_mask &= ~is_silent
    columns, gene_ids = pd.factorize(genes[keep_mask])
    validate_matrix_size(table.name, len(samples), len(gene_ids))
    values = np.zeros((len(samples), len(gene_ids)), np.int8)
    values[rows[keep_mask], columns] = 1
    features = pd.DataFrame({"scale": "mutated"}, index=gene_ids)
    return RawLayer(table.name, samples, features, values)


def run_mutation_rate_filter(
    layer: Layer,
    training_mask: np.ndarray,
    min_rate: float,
    layer_name: str,
    ingestion_log: IngestionLog,
) -> Layer:
    """Select the genes that are mutated in enough training subjects.

    Parameters
    ----------
    layer : Layer
        Input layer.
    training_mask : ndarray
        Boolean mask of the training subjects, of shape (n_subjects,).
    min_rate : float
        Minimum mutated fraction of the sequenced training subjects.
    layer_name : str
        Layer name, for messages and exclusion counts.
    ingestion_log : IngestionLog
        Log that receives exclusion counts, warnings and errors.

    Returns
    -------
    Layer
        The genes that pass, in natural order.

    Raises
    ------
    UserError
        If no gene passes.
    """
    layer = layer.select_features(argsort_natural(layer.features.index))
    [allele_counts], _ = AlleleCounts.from_subject_masks(layer, training_mask[None])
    filtered = filter_cohort_variants(layer, allele_counts, min_rate, 0.0)
    rare_count = layer.n_features - filtered.n_features
    reason = f"mutation frequency below {min_rate:.1%}"
    ingestion_log.record_dropped(layer_name, "features", rare_count, reason)
    if not filtered.n_features:
        raise UserError(
            f"Layer {layer_name!r}: no gene is mutated in {min_rate:.1%} of its subjects; lower "
            "`ingestion.min_mutation_rate`."
        )
    return filtered


def assign_gene_aliases(layer: Layer, gene_names: GeneSymbolResolver | None) -> Layer:
    """Add an `aliases` annotation, so that a saved model can match genes by any name."""
    aliases_by_symbol = defaultdict(list)
    for identifier, symbol in gene_names.symbols.items() if gene_names else ():
        aliases_by_symbol[symbol].append(identifier)
    aliases = ["|".join(aliases_by_symbol[gene]) for gene in layer.features.index]
    return replace(layer, features=layer.features.assign(aliases=aliases))


def reindex_to_training_genes(
    layer: Layer, training_features: pd.DataFrame, gene_names: GeneSymbolResolver | None
) -> Layer:
    """Reindex a mutation layer to the training genes, matching by name, symbol or alias.

    Parameters
    ----------
    layer : Layer
        Input layer.
    training_features : DataFrame
        Feature annotations of the training layer.
    gene_names : GeneSymbolResolver or None
        Resolver of gene identifiers to current symbols.

    Returns
    -------
    Layer
        The layer with exactly the training genes. An unlisted gene is not mutated (0).
    """
    indices_by_name = defaultdict(list)
    for index, name in enumerate(layer.features.index):
        indices_by_name[name.upper()].append(index)
    sequenced = layer.take(layer.observed_mask)
    values = np.zeros((len(sequenced.rows), len(training_features)), np.float32)
    aliases = training_features.get("aliases", [""] * len(training_features))
    symbols = resolve_gene_symbols(training_features.index, gene_names)
    for j, synonyms in enumerate(zip(training_features.index, symbols, aliases, strict=True)):
        keys = set("|".join(synonyms).upper().split("|"))
        if indices := [index for key in keys for index in indices_by_name[key]]:
            values[:, j] = sequenced.read(np.array(indices)).max(axis=1)
    features = pd.DataFrame({"scale": "mutated"}, index=training_features.index)
    layer = replace(layer, features=features, columns=np.arange(len(training_features)))
    return replace_source(layer, values)
