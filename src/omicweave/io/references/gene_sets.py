"""Readers of pathway and disease gene sets."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from omicweave.core.errors import UserError
from omicweave.io.files import FilePath, get_file_name, read_text
from omicweave.io.references.parsing import (
    FilePaths,
    get_text_field,
    list_files,
    locate_columns,
    read_reference_table,
)

TERM_ID_PATTERN = re.compile(r"[A-Z][A-Za-z-]*[:-]\d+")
TERM_NAME_WITH_ID_PATTERN = re.compile(rf"(.*?)\s*\(({TERM_ID_PATTERN.pattern})\)")
DISEASE_COLUMNS = {
    "gene": ("geneSymbol", "gene_symbol"),
    "disease_id": ("diseaseId", "diseaseUMLSCUI"),
    "disease": ("diseaseName", "disease_name"),
    "score": (),
}
JENSEN_COLUMNS = ("protein", "gene", "disease_id", "disease", "source", "evidence", "score")


def read_gene_sets(filepath: FilePaths, encoding: str | None = None) -> pd.DataFrame:
    """Read gene sets from GMT files.

    A term's ID is the parenthesized suffix of its name, else its description if that matches
    `TERM_ID_PATTERN`, else its name.

    Parameters
    ----------
    filepath : str, path-like or list of these
        Files or directories.
    encoding : str, optional
        Text encoding. By default UTF-8, or the encoding of the byte-order mark.

    Returns
    -------
    DataFrame
        One row per term and gene, with categorical columns `term_id`, `term` and `gene`.

    Raises
    ------
    UserError
        If a file contains no gene set.
    """
    rows = []
    for file in list_files(filepath):
        lines = io.StringIO(read_text(file, encoding), newline=None)
        records = [
            [cell.strip() for cell in cells]
            for line in lines
            for cells in csv.reader([line.rstrip()], delimiter="\t")
            if len(cells) > 2 and not cells[0].startswith("#")
        ]
        if not records:
            raise UserError(
                f"{get_file_name(file)}: no gene sets; expected GMT lines with a name, a "
                "description and the genes, separated by tabs."
            )
        for name, description, *genes in records:
            term_id = description if TERM_ID_PATTERN.fullmatch(description) else name
            if match := TERM_NAME_WITH_ID_PATTERN.fullmatch(name):
                name, term_id = match.groups()
            rows += [(term_id, name, gene) for gene in genes]
    return _clean_gene_sets(pd.DataFrame(rows, columns=["term_id", "term", "gene"]))


def read_disease_genes(
    filepath: FilePath,
    columns: Mapping[str, str] | None = None,
    min_score: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Read gene-disease associations from DISEASES, HPO, DisGeNET or a custom table.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    columns : Mapping[str, str], optional
        Column name in the file for each key of `DISEASE_COLUMNS` to override.
    min_score : float, optional
        Minimum association score.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame
        One row per disease and gene, with the columns of `read_gene_sets`.

    Raises
    ------
    UserError
        If a required column is missing.
    """
    table = read_reference_table(filepath, **options)
    if len(table.columns) == len(JENSEN_COLUMNS) and TERM_ID_PATTERN.fullmatch(table.columns[2]):
        options["header"] = False  # DISEASES files have no header
        table = read_reference_table(filepath, **options)
        cells = table.cells.select(range(len(JENSEN_COLUMNS))).rename_columns(JENSEN_COLUMNS)
        table = replace(table, cells=cells)
    required = ["gene"] if min_score is None else ["gene", "score"]
    indices = locate_columns(table, DISEASE_COLUMNS, columns, required)
    if "disease_id" not in indices:
        indices = locate_columns(table, DISEASE_COLUMNS, columns, ["disease"])
    if min_score is not None:
        table = table.take(table.get_numeric_column(indices["score"]) >= min_score)
    ids, names = (get_text_field(table, indices, key) for key in ("disease_id", "disease"))
    terms = {"term_id": ids.where(ids != "", names), "term": names.where(names != "", ids)}
    return _clean_gene_sets(pd.DataFrame(terms | {"gene": get_text_field(table, indices, "gene")}))


def _clean_gene_sets(rows: pd.DataFrame) -> pd.DataFrame:
    is_valid = ~rows["gene"].isin(["", "-"]) & (rows["term_id"] != "")
    return rows[is_valid].drop_duplicates(["term_id", "gene"], ignore_index=True).astype("category")
