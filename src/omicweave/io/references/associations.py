"""Readers of eQTL tables, the GWAS Catalog and GWAS Atlas exports."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from omicweave.core.errors import UserError
from omicweave.io.files import FilePath, get_file_name
from omicweave.io.genotypes.variants import normalize_chromosomes, normalize_genome_build
from omicweave.io.references.gene_names import resolve_gene_symbols
from omicweave.io.references.parsing import (
    FilePaths,
    get_text_field,
    list_files,
    locate_columns,
    parse_genomic_positions,
    parse_p_values,
    read_reference_table,
)
from omicweave.io.tables.raw_table import RawTable

EQTL_COLUMNS = {
    "variant": ("rs_id_dbSNP151_GRCh38p7", "rs_id_dbSNP155_GRCh38p13", "rsid", "snp"),
    "site": ("variant_id",),
    "chromosome": (),
    "position": (),
    "effect_allele": (),
    "other_allele": (),
    "gene": ("gene_name", "geneSymbol", "gene_id", "phenotype_id"),
    "tissue": (),
    "slope": ("beta",),
    "p_value": ("pval_nominal", "pvalue", "p"),
    "p_threshold": ("pval_nominal_threshold",),
    "q_value": ("qval",),
}
GTEX_VARIANT_ID_PATTERN = (
    r"^(?P<chromosome>\w+?)_(?P<position>\d+)_(?P<other_allele>[A-Z]+)_(?P<effect_allele>[A-Z]+)"
    r"_b(?P<build>3[78])$"
)
MAX_EQTL_Q_VALUE = 0.05
GWAS_CATALOG_COLUMNS = {
    "SNPS": "variant",
    "CHR_ID": "chromosome",
    "MAPPED_GENE": "gene",
    "DISEASE/TRAIT": "trait",
    "PUBMEDID": "pubmed",
}
GWAS_ATLAS_COLUMNS = {
    "query": (),
    "domain": (),
    "trait": (),
    "p_value": ("P-value",),
    "pubmed": ("PMID",),
}
GENOME_WIDE_SIGNIFICANCE = 5e-8


def read_eqtls(
    filepath: FilePaths,
    columns: Mapping[str, str] | None = None,
    tissues: Sequence[str] = (),
    max_p: float | None = None,
    build: str = "",
    **options: Any,
) -> pd.DataFrame:
    """Read GTEx variant-gene pairs or eGenes, or another eQTL table with named columns.

    Parameters
    ----------
    filepath : str, path-like or list of these
        Files or directories. The tissue is the file name up to the first dot, unless the file has a
        `tissue` column or `tissues` is set.
    columns : Mapping[str, str], optional
        Column name in the file for each key of `EQTL_COLUMNS` to override.
    tissues : Sequence[str], default=()
        Names of per-tissue p-value columns, for a table in wide format.
    max_p : float, optional
        Significance threshold. By default, significance is determined by the file's q-values, else
        its p-value thresholds, else Bonferroni correction over the tissue's rows.
    build : str, default=""
        Genome build of the positions. GTEx variant IDs override it.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame
        One row per tissue, variant and gene, with `tissue`, `variant`, `chromosome`, `position`,
        `effect_allele`, `other_allele`, `build`, `gene`, `slope`, `p_value` and `significant`.

    Raises
    ------
    UserError
        If a required column is missing, or a position or p-value is invalid.
    """
    tables = []
    for file in list_files(filepath):
        raw_table = read_reference_table(file, **options)
        required = ["gene"] if tissues else ["gene", "p_value"]
        indices = locate_columns(raw_table, EQTL_COLUMNS, columns, required)
        pairs = _parse_eqtl_pairs(raw_table, indices, file, build)
        tissue_indices = {name: raw_table.get_column_index(name, "tissues") for name in tissues}
        for tissue, column_index in (tissue_indices or {"": indices["p_value"]}).items():
            p_values = parse_p_values(raw_table, column_index)
            table = pairs.assign(tissue=tissue or pairs["tissue"], p_value=p_values)
            table["significant"] = _get_significance_mask(table, raw_table, indices, max_p)
            tables.append(table[table["p_value"].notna() & (table["gene"] != "")])
    return pd.concat(tables, ignore_index=True)


def _parse_eqtl_pairs(
    table: RawTable, indices: dict[str, int], file: FilePath, build: str
) -> pd.DataFrame:
    fields = ("variant", "chromosome", "position", "effect_allele", "other_allele")
    pairs = pd.DataFrame({field: get_text_field(table, indices, field) for field in fields})
    default_tissue = get_file_name(file).split(".")[0]
    pairs.insert(0, "tissue", get_text_field(table, indices, "tissue", default_tissue))
    pairs["build"] = normalize_genome_build(build)
    if "position" in indices:
        pairs["position"] = parse_genomic_positions(table, indices["position"])
    site_ids = get_text_field(table, indices, "site")
    id_fields = pc.extract_regex(pa.array(site_ids, pa.string()), GTEX_VARIANT_ID_PATTERN)
    is_gtex_id = id_fields.is_valid().to_numpy(zero_copy_only=False)
    for field in id_fields.type.names:
        values = id_fields.field(field).to_pandas().astype(object)
        values = "GRCh" + values if field == "build" else values
        pairs[field] = np.where(is_gtex_id, values, pairs[field])
    is_unnamed = pairs["variant"].isin(["", "."])
    pairs["variant"] = pairs["variant"].mask(is_unnamed, site_ids.mask(is_gtex_id, ""))
    pairs["chromosome"] = normalize_chromosomes(pairs["chromosome"])
    pairs["position"] = pd.to_numeric(pairs["position"]).fillna(0).astype(np.int64)
    if not ((pairs["variant"] != "") | (pairs["position"] > 0)).any():
        raise UserError(
            f"{table.name}: no variant ID column; set `columns.variant`, or set "
            "`columns.chromosome` and `columns.position`."
        )
    # Without a resolver, this only strips Ensembl versions.
    pairs["gene"] = resolve_gene_symbols(table.get_text_column(indices["gene"]), None)
    pairs["slope"] = table.get_numeric_column(indices["slope"]) if "slope" in indices else np.nan
    return pairs


def _get_significance_mask(
    table: pd.DataFrame, raw_table: RawTable, indices: dict[str, int], max_p: float | None
) -> np.ndarray:
    p_values = table["p_value"].to_numpy()
    if max_p is not None:
        return p_values <= max_p
    if "q_value" in indices:
        return parse_p_values(raw_table, indices["q_value"]) <= MAX_EQTL_Q_VALUE
    if "p_threshold" in indices:
        return p_values <= parse_p_values(raw_table, indices["p_threshold"])
    test_counts = table.groupby("tissue")["p_value"].transform("count").to_numpy()
    return p_values * test_counts <= MAX_EQTL_Q_VALUE


def read_gwas_catalog(filepath: FilePath, **options: Any) -> pd.DataFrame:
    """Read the associations file of the NHGRI-EBI GWAS Catalog.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame
        One row per association, SNP and overlapping or flanking gene. `log10_p` is -log10(p),
        `significant` marks genome-wide significance, and `position` is 0 for multi-SNP entries.
    """
    raw_table = read_reference_table(filepath, **options)
    fields = GWAS_CATALOG_COLUMNS.items()
    table = pd.DataFrame({field: raw_table.get_text_column_by_name(name) for name, field in fields})
    table["log10_p"] = raw_table.get_numeric_column(raw_table.get_column_index("PVALUE_MLOG"))
    table["gene"] = table["gene"].str.split(r"\s*[,;]\s*| - | x ", regex=True)
    table["variant"] = table["variant"].str.split(r"\s*[,;]\s*| x ", regex=True)
    is_single_site = (table["variant"].str.len() == 1) & ~table["chromosome"].str.contains(";| x ")
    table["position"] = 0
    sites = raw_table.take(is_single_site.to_numpy(bool))
    positions = parse_genomic_positions(sites, sites.get_column_index("CHR_POS"))
    table.loc[is_single_site, "position"] = positions
    table = table.dropna(subset="log10_p").explode("variant").explode("gene")
    table = table.drop_duplicates(ignore_index=True)
    table = table.assign(effect_allele="", other_allele="", build="GRCh38", domain="")
    is_significant = table["log10_p"] >= -np.log10(GENOME_WIDE_SIGNIFICANCE) - 1e-6
    return table.assign(source="GWAS Catalog", significant=is_significant)


def read_gwas_atlas(
    filepath: FilePaths,
    columns: Mapping[str, str] | None = None,
    source: str = "GWAS Atlas",
    tests: int = 4756,
    **options: Any,
) -> pd.DataFrame:
    """Read PheWAS exports of the GWAS Atlas.

    Parameters
    ----------
    filepath : str, path-like or list of these
        Files or directories. Each file is named after its SNP or gene, unless it has a `query`
        column.
    columns : Mapping[str, str], optional
        Column name in the file for each key of `GWAS_ATLAS_COLUMNS` to override.
    source : str, default="GWAS Atlas"
        Value of the `source` column.
    tests : int, default=4756
        Number of studies for the Bonferroni correction. An export omits non-significant
        associations, so its row count is not the number of tests.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame
        One row per association, with the columns of `read_gwas_catalog`.
    """
    tables = []
    for file in list_files(filepath):
        raw_table = read_reference_table(file, **options)
        indices = locate_columns(raw_table, GWAS_ATLAS_COLUMNS, columns, ["trait", "p_value"])
        default_query = get_file_name(file).split(".")[0]
        queries = get_text_field(raw_table, indices, "query", default_query)
        table = pd.DataFrame({"variant": queries, "gene": queries, "position": 0})
        for field in ("domain", "trait", "pubmed"):
            table[field] = get_text_field(raw_table, indices, field)
        p_values = parse_p_values(raw_table, indices["p_value"])
        table["log10_p"] = -np.log10(np.maximum(p_values, np.finfo(float).tiny))
        tables.append(table.assign(source=source, significant=p_values * tests <= 0.05))
    table = pd.concat(tables).dropna(subset="log10_p").reset_index(drop=True)
    return table.assign(chromosome="", effect_allele="", other_allele="", build="")
