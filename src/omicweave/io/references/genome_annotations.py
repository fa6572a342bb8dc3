"""Readers of gene locations, binding sites and chromatin loops, in 1-based closed coordinates."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from omicweave.core.errors import UserError
from omicweave.io.files import FilePath, get_file_format, get_file_name, read_text
from omicweave.io.genotypes.variants import normalize_chromosomes, normalize_genome_build
from omicweave.io.references.parsing import (
    get_text_field,
    locate_columns,
    parse_genomic_positions,
    read_reference_table,
)
from omicweave.io.tables.raw_table import TOTAL_LABEL_PATTERN, RawTable

BUILD_DIAGNOSTIC_GENE_STARTS = {
    "GRCh37": {"APOE": 45_409_039, "TP53": 7_571_720, "EGFR": 55_086_725},
    "GRCh38": {"APOE": 44_905_749, "TP53": 7_668_402, "EGFR": 55_019_032},
}
GENE_START_TOLERANCE = 20_000
STRAND_CODES = {"+": "+", "1": "+", "+1": "+", "-": "-", "-1": "-", "\N{MINUS SIGN}1": "-"}

_LOCATION_COLUMNS = {
    "gene": ["symbol", "gene_name", "Gene name", "hgnc_symbol", "gene_symbol", "name2"],
    "entrez": ["entrez_id", "entrezgene_id"],
    "ensembl": ["ensgene", "gene_id", "ensembl_gene_id", "Gene stable ID"],
    "chromosome": ["chr", "chrom", "chromosome_name", "Chromosome/scaffold name", "seqnames"],
    "start": ["start_position", "Gene start (bp)", "txStart"],
    "end": ["end_position", "Gene end (bp)", "txEnd", "stop"],
    "strand": [],
}
_MAGMA_COLUMNS = {"entrez": 0, "chromosome": 1, "start": 2, "end": 3, "strand": 4, "gene": 5}
_BED_COLUMNS = {"chromosome": 0, "start": 1, "end": 2, "gene": 3, "strand": 5}
_RSIDS_PATTERN = r"(?P<variant>[rs]s\d+(?:;[rs]s\d+)*)"
_SITE_PATTERNS = [
    pattern
    for separator in (r'[\s"]+', r'"?[,;][ "]*')
    for pattern in (
        rf'^[\s"]*{_RSIDS_PATTERN}(?:{separator}(?P<chromosome>\w+){separator}(?P<position>\d+)(?:{separator}|$)|[\s,;"]*$)',
        rf'^[\s"]*(?P<chromosome>\w+){separator}\d+{separator}(?P<position>\d+)(?:{separator}|$)(?:.*?\b{_RSIDS_PATTERN})?',
    )
]

logger = logging.getLogger(__name__)


def read_gene_locations(
    filepath: FilePath,
    build: str | None = None,
    columns: Mapping[str, str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Read a MAGMA gene location file, a six-column BED file or a table with a header.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    build : str, optional
        Genome build. By default a human build is inferred from the start positions of APOE, TP53
        and EGFR.
    columns : Mapping[str, str], optional
        Column name in the file for each output column to override.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame
        Columns `gene`, `entrez`, `ensembl`, `chromosome`, `start`, `end`, `strand` and `build`.

    Raises
    ------
    UserError
        If a column is missing, an interval or strand is invalid, or `build` differs from the
        inferred build.
    """
    table = read_reference_table(filepath, **options)
    is_bed = get_file_format(filepath) == "bed"
    if columns or any(map(table.find_columns, ["strand", "start", "chr", "chromosome"])):
        required = ["gene", "chromosome", "start", "end", "strand"]
        indices = locate_columns(table, _LOCATION_COLUMNS, columns, required)
    else:
        indices = _BED_COLUMNS if is_bed else _MAGMA_COLUMNS
        table = _read_positional_table(filepath, options, ", ".join(indices))
    genes = pd.DataFrame({name: get_text_field(table, indices, name) for name in _LOCATION_COLUMNS})
    genes["chromosome"] = normalize_chromosomes(genes["chromosome"])
    genes["start"], genes["end"] = _parse_intervals(table, indices["start"], indices["end"])
    # BED files and UCSC tables have 0-based starts.
    genes["start"] += is_bed or indices["start"] in table.find_columns("txStart")
    is_invalid = ~genes["strand"].isin(list(STRAND_CODES))
    if is_invalid.any():
        gene, strand = genes.loc[is_invalid.idxmax(), ["gene", "strand"]]
        raise UserError(f"{table.name}, gene {gene!r}: expected strand + or -, got {strand!r}.")
    genes["strand"] = genes["strand"].map(STRAND_CODES)
    for identifier in ("ensembl", "entrez"):
        genes["gene"] = genes["gene"].mask(genes["gene"] == "", genes[identifier])
    inferred_build = _infer_genome_build(genes)
    if build and inferred_build and normalize_genome_build(build) != inferred_build:
        raise UserError(f"{table.name}: positions match {inferred_build}, but {build=}.")
    return genes.assign(build=normalize_genome_build(build) or inferred_build)


def read_binding_sites(
    filepath: FilePath, build: str | None = "GRCh37", encoding: str | None = None
) -> pd.DataFrame:
    """Read SNPs from any SNP2TFBS format, including the ragged ones, or from a list of rsIDs.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    build : str, default="GRCh37"
        Genome build of the positions.
    encoding : str, optional
        Text encoding. By default UTF-8, or the encoding of the byte-order mark.

    Returns
    -------
    DataFrame
        Columns `variant` ("" if missing), `chromosome`, `position` (0 if missing) and `build`.

    Raises
    ------
    UserError
        If a line does not match the detected format.
    """
    lines = pa.array(read_text(filepath, encoding).splitlines(), pa.large_string())
    summary_pattern = rf'^[\s,;"]*{TOTAL_LABEL_PATTERN}([\s,;"]|$)'
    is_summary = pc.match_substring_regex(lines, summary_pattern, ignore_case=True)
    if pc.any(is_summary).as_py():
        line = pc.index(is_summary, True).as_py() + 1
        logger.warning(f"{get_file_name(filepath)}: dropped the summary row at line {line}.")
        lines = pc.if_else(is_summary, "", lines)
    has_content = pc.match_substring_regex(lines, r'^[\s,;"]*[^\s,;"#\x1a]').to_numpy(False)
    pattern = min(_SITE_PATTERNS, key=lambda regex: pc.extract_regex(lines[:200], regex).null_count)
    fields = pc.extract_regex(lines, pattern)
    is_parsed = fields.is_valid().to_numpy(False)
    is_preamble = ~np.logical_or.accumulate(is_parsed)
    leading_lines = lines[: is_preamble.sum()].to_pylist()
    is_preamble[is_preamble] = [not re.search(_RSIDS_PATTERN, line) for line in leading_lines]
    is_malformed = has_content & ~is_parsed & ~is_preamble
    if is_malformed.any() or not is_parsed.any():
        line = is_malformed.argmax() + 1 if is_malformed.any() else 1
        raise UserError(
            f"{get_file_name(filepath)}, line {line}: expected a "
            "chromosome, start and end, or an rsID, as in SNP2TFBS's files; check the file."
        )
    sites = pa.Table.from_struct_array(fields.drop_null()).to_pandas()
    sites["chromosome"] = normalize_chromosomes(sites["chromosome"])
    sites["position"] = sites["position"].replace("", "0").astype(np.int64)
    is_merged = sites["variant"].str.contains(";")
    split_sites = sites[is_merged].assign(variant=sites.loc[is_merged, "variant"].str.split(";"))
    sites = pd.concat([sites[~is_merged], split_sites.explode("variant")], ignore_index=True)
    return sites[["variant", "chromosome", "position"]].assign(build=normalize_genome_build(build))


def read_loops(filepath: FilePath, build: str | None = None, **options: Any) -> pd.DataFrame:
    """Read chromatin loops from a BEDPE file, with or without a header.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    build : str, optional
        Genome build of the positions.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame
        Columns `chromosome1`, `start1`, `end1`, `chromosome2`, `start2`, `end2` and `build`.

    Raises
    ------
    UserError
        If the file has fewer than six columns or an invalid interval.
    """
    table = _read_positional_table(filepath, options, "chromosome, start and end of both anchors")
    loops = {}
    for anchor, first_column in (("1", 0), ("2", 3)):
        start, end = _parse_intervals(table, first_column + 1, first_column + 2)
        loops["chromosome" + anchor] = normalize_chromosomes(table.get_text_column(first_column))
        loops["start" + anchor], loops["end" + anchor] = start + 1, end
    return pd.DataFrame(loops).assign(build=normalize_genome_build(build))


def _read_positional_table(filepath: FilePath, options: dict[str, Any], expected: str) -> RawTable:
    """Read a table of six or more columns, from the first row whose third column is numeric."""
    table = read_reference_table(filepath, **dict[str, Any](options, header=False))
    if len(table.columns) < 6:
        raise UserError(f"{table.name}: expected {expected}, got {len(table.columns)} columns.")
    is_data = np.logical_or.accumulate([cell[:1].isdigit() for cell in table.get_text_column(2)])
    if not is_data.any():
        raise UserError(f"{table.name}: no positions in column 3; expected {expected}.")
    return table.take(is_data)


def _parse_intervals(table: RawTable, start_column: int, end_column: int) -> np.ndarray:
    columns = (start_column, end_column)
    bounds = np.array([parse_genomic_positions(table, j, fill_value=-1) for j in columns])
    start, end = bounds
    if (is_invalid := (start < 0) | (start > end)).any():
        row = is_invalid.argmax()
        interval = " to ".join(table.get_text_column(j)[row] or "NA" for j in columns)
        raise UserError(
            f"{table.name}, data row {row + 1}: expected integers with start <= end, "
            f"got {interval}."
        )
    return bounds


def _infer_genome_build(genes: pd.DataFrame) -> str:
    starts = genes.groupby("gene")["start"].min()
    for build, expected_starts in BUILD_DIAGNOSTIC_GENE_STARTS.items():
        distances = (starts - pd.Series(expected_starts)).abs().dropna()
        if len(distances) and distances.median() < GENE_START_TOLERANCE:
            return build
    return ""
