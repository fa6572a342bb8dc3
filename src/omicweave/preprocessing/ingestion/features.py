"""Feature selection by name, deduplication, and mapping of features to genes."""

import fnmatch
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import filterfalse

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.raw_layer import RawLayer
from omicweave.io.references.gene_names import (
    SYMBOL_COLUMN_PATTERN,
    GeneSymbolResolver,
    find_date_like_names,
    is_date_like,
    strip_ensembl_version,
)
from omicweave.io.tables.reader import read_table
from omicweave.parameters.catalog_options import LayerOptions
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog
from omicweave.stats.ld import SNP_NAME

_PEPTIDE_PATTERN = re.compile(r"([^\W_][\w.-]*?)_.+")
_IGNORED_FIELD_PATTERN = re.compile(r"sp|tr|NA|\?|")


def select_feature_mask(
    file_name: str,
    feature_names: np.ndarray,
    options: LayerOptions,
    layer_name: str,
    ingestion_log: IngestionLog,
) -> np.ndarray:
    """Apply the glob patterns in the `columns` and `exclude` options to feature names.

    Parameters
    ----------
    file_name : str
        File name, for error messages.
    feature_names : ndarray of shape (n_features,)
        Feature names.
    options : LayerOptions
        Catalog options of the layer.
    layer_name : str
        Layer name, for messages and exclusion counts.
    ingestion_log : IngestionLog
        Log that receives exclusion counts, warnings and errors.

    Returns
    -------
    ndarray of shape (n_features,)
        True for the selected features.

    Raises
    ------
    UserError
        If a pattern in `columns` matches no feature.
    """
    keep_mask = np.full(len(feature_names), options.columns is None)
    unmatched = []
    for pattern in options.columns or []:
        keep_mask |= (match_mask := _match_glob(feature_names, pattern))
        unmatched += [] if match_mask.any() else [pattern]
    if unmatched:
        raise UserError(
            f"{file_name}: no feature matches {format_examples(unmatched)} in `columns`; it has "
            f"{format_examples(feature_names, 6)}."
        )
    for pattern in options.exclude:
        keep_mask &= ~_match_glob(feature_names, pattern)
    reason = "excluded by `columns` or `exclude`"
    ingestion_log.record_dropped(layer_name, "features", (~keep_mask).sum(), reason)
    return keep_mask


def _match_glob(feature_names: np.ndarray, pattern: str) -> np.ndarray:
    regex = re.compile(fnmatch.translate(pattern.replace("[", "[[]")), re.I)
    return np.array([regex.match(name) is not None for name in feature_names], bool)


def deduplicate_features(
    raw_layer: RawLayer, rule: str | None, layer_name: str, ingestion_log: IngestionLog
) -> RawLayer:
    """Reduce a tabular layer to one feature per name, dropping `_PAR_Y` duplicates.

    Parameters
    ----------
    raw_layer : RawLayer
        Layer as read from its files.
    rule : str or None
        How duplicates are resolved: "first" or "mean". None rejects them.
    layer_name : str
        Layer name, for messages and exclusion counts.
    ingestion_log : IngestionLog
        Log that receives exclusion counts, warnings and errors.

    Returns
    -------
    RawLayer
        The layer with unique feature names.

    Raises
    ------
    UserError
        If there are duplicates and `rule` is None.
    """
    assert isinstance(raw_layer.values, np.ndarray)
    names = raw_layer.features.index.to_numpy(object).copy()
    dates = find_date_like_names(names)
    for j in np.flatnonzero(raw_layer.features.index.duplicated()):
        if names[j] in dates:  # distinct genes converted to the same date by a spreadsheet
            names[j] = f"{names[j]} ({j + 1})"
    features = raw_layer.features.set_axis(pd.Index(names))
    base_ids = pd.Index([strip_ensembl_version(name) for name in names])
    is_par_y = base_ids.str.endswith("_PAR_Y") & base_ids.str.removesuffix("_PAR_Y").isin(base_ids)
    if is_par_y.any():
        reason = "chromosome Y copy of a pseudoautosomal gene"
        ingestion_log.record_dropped(layer_name, "features", is_par_y.sum(), reason)
        ingestion_log.warn(
            f"{raw_layer.name}: the _PAR_Y copies {format_examples(names[is_par_y])} duplicate "
            "genes on chromosome X and are excluded."
        )
    is_duplicate = features.index.duplicated()
    if is_duplicate.any() and rule is None:
        raise UserError(
            f"{raw_layer.name}: duplicate features "
            f"{format_examples(dict.fromkeys(names[is_duplicate]))}; rename them, name a column of "
            "unique IDs with `id`, or set `repeated_features` to first or mean."
        )
    duplicate_count = (is_duplicate & ~is_par_y).sum()
    ingestion_log.record_dropped(layer_name, "features", duplicate_count, "duplicate feature name")
    keep_mask, values = ~is_duplicate & ~is_par_y, raw_layer.values
    if keep_mask.all():
        return replace(raw_layer, features=features)
    if rule == "mean":
        values = pd.DataFrame(values.T).groupby(names).transform("mean").to_numpy(np.float32).T
    return replace(raw_layer, features=features[keep_mask], values=values[:, keep_mask])


def map_features_to_genes(
    raw_layer: RawLayer,
    features: pd.DataFrame,
    options: LayerOptions,
    gene_names: GeneSymbolResolver | None,
    measured_genes: Collection[str],
    ingestion_log: IngestionLog,
) -> list[str]:
    """Map features to genes by the `genes` table, the symbol column or the feature name.

    Parameters
    ----------
    raw_layer : RawLayer
        Layer as read from its files.
    features : DataFrame
        Annotations of the features to map.
    options : LayerOptions
        Catalog options of the layer.
    gene_names : GeneSymbolResolver or None
        Resolver of gene identifiers to current symbols.
    measured_genes : Collection[str]
        Genes of the expression layers, used to recognize peptide names.
    ingestion_log : IngestionLog
        Log that receives exclusion counts, warnings and errors.

    Returns
    -------
    list[str]
        Space-separated gene symbols of each feature; "" if it has none.
    """
    gene_map = _read_gene_table(options.genes, features.index) if options.genes else {}
    resolver = gene_names or GeneSymbolResolver({})
    if options.role == "phenotype" or raw_layer.is_genotypes:
        genes = [""] * len(features)
        if not gene_map:
            return genes
    else:
        if dates := find_date_like_names(raw_layer.features.index):
            ingestion_log.warn(
                f"{raw_layer.name}: {len(dates)} gene names are probably dates produced by a "
                f"spreadsheet ({format_examples(dates, 20)}). They are not corrected and are "
                "excluded from the prior graph."
            )
        symbols = features.get("gene", features.index)
        genes = [
            ""
            if name in dates or (options.role == "variant" and re.match(SNP_NAME, symbol or name))
            else _infer_genes(name, symbol or name, options.role, resolver, measured_genes)
            for name, symbol in zip(features.index, symbols, strict=True)
        ]

    for j, name in enumerate(features.index):
        if (key := make_feature_key(name)) in gene_map:
            mapped = (resolver.get_symbol(g) or strip_ensembl_version(g) for g in gene_map[key])
            genes[j] = " ".join(dict.fromkeys(mapped))
    unresolved = [gene for gene in genes if gene and not resolver.get_symbol(gene.split()[0])]
    if gene_names and unresolved:
        ingestion_log.warn(
            f"{raw_layer.name}: `gene_names` has no unique symbol for {len(unresolved)} of "
            f"{len(genes)} features, such as {format_examples(unresolved)}; their names are used "
            "unchanged."
        )
    return genes


def _infer_genes(
    name: str, symbol: str, role: str, resolver: GeneSymbolResolver, measured_genes: Collection[str]
) -> str:
    """Infer genes from a feature name: APOE for APOE|P02649 and for the peptide APOE_2."""
    if resolved := resolver.get_symbol(name) or resolver.get_symbol(symbol):
        return resolved
    if is_date_like(symbol) or re.fullmatch(r"rs\d+(_\w+)?", symbol):
        return ""
    genes: list[str] = []
    for entry in symbol.split(";"):
        fields = list(filterfalse(_IGNORED_FIELD_PATTERN.fullmatch, entry.strip().split("|")))
        if role == "protein" and fields and fields[0] not in measured_genes:
            fields[0] = _infer_peptide_gene(fields[0], resolver, measured_genes)
        resolved = next(filter(None, map(resolver.get_symbol, fields)), "")
        genes += [resolved] if resolved else map(strip_ensembl_version, fields[:1])
    return " ".join(dict.fromkeys(gene for gene in genes if " " not in gene))


def _infer_peptide_gene(
    name: str, resolver: GeneSymbolResolver, measured_genes: Collection[str]
) -> str:
    """Map APOE_2 to APOE and HLA_DRA to HLA-DRA; leave the accession NP_000032 unchanged."""

    def is_symbol(text: str) -> bool:
        return text in measured_genes or resolver.get_symbol(text).upper() == text.upper()

    if not (peptide := _PEPTIDE_PATTERN.fullmatch(name)):
        return name
    if is_symbol(hyphenated := name.replace("_", "-")):
        return hyphenated
    stem = peptide[1]
    return name if len(stem) < 3 and stem.isalpha() and not is_symbol(stem) else stem


def make_feature_key(feature: str) -> str:
    """Normalize a feature name by case and Ensembl version."""
    return strip_ensembl_version(feature.upper())


def _read_gene_table(filepath: str, features: pd.Index) -> dict[str, list[str]]:
    """Read a feature-to-gene table; a feature may have several rows or genes per cell."""
    table = read_table(filepath)
    symbol_columns = [
        j for j, name in enumerate(table.columns) if SYMBOL_COLUMN_PATTERN.fullmatch(name)
    ]
    gene_column = [*table.find_columns("gene"), *symbol_columns, 1][0]
    feature_column = [*table.find_columns("feature"), int(gene_column == 0)][0]
    if len(table.columns) < 2:
        raise UserError(f"{table.name}: expected the columns `feature` and `gene`.")
    gene_map: dict[str, list[str]] = {}
    feature_names = table.get_text_column(feature_column)
    for feature, cell in zip(feature_names, table.get_text_column(gene_column), strict=True):
        genes = [] if is_date_like(cell) else re.findall(r"[^\s,;|/]+", cell)
        gene_map.setdefault(make_feature_key(feature), []).extend(genes)
    if not any(make_feature_key(feature) in gene_map for feature in features):
        raise UserError(
            f"{table.name}: none of its features ({format_examples(feature_names)}) is in "
            f"the layer ({format_examples(features)}); name its columns `feature` and `gene`."
        )
    return gene_map
