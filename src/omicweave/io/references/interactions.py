"""Reader of gene networks: Reactome functional interactions, STRING links and edge lists."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.files import FilePath, get_file_format
from omicweave.io.references.parsing import locate_columns, read_reference_table
from omicweave.io.tables.raw_table import RawTable
from omicweave.io.tables.reader import read_table

STRING_HIGH_CONFIDENCE = 0.7
STRING_SCORE_SCALE = 1000
_ENDPOINT_COLUMNS = [
    ("preferredName_A", "preferredName_B"),
    ("Official Symbol Interactor A", "Official Symbol Interactor B"),
    ("source_genesymbol", "target_genesymbol"),
    *(
        (f"{prefix}{separator}{suffix_1}", f"{prefix}{separator}{suffix_2}")
        for prefix in ("gene", "protein", "node", "symbol", "interactor")
        for separator in ("", "_", " ", ".")
        for suffix_1, suffix_2 in ("12", "ab")
    ),
    ("source", "target"),
    ("from", "to"),
    ("gene", "partner"),
]
_SCORE_COLUMNS = ["combined_score", "score", "weight", "confidence"]


def read_interactions(
    filepath: FilePath,
    genes: FilePath | None = None,
    min_score: float | None = None,
    predicted: bool = True,
    columns: Mapping[str, str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Read the undirected edges of a gene network.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    genes : str or path-like, optional
        STRING's protein.info file, which maps protein IDs to symbols.
    min_score : float, optional
        Minimum edge score. STRING scores are scaled to [0, 1], and their default minimum is 0.7.
    predicted : bool, default=True
        Whether to keep the edges that Reactome annotates only as predicted.
    columns : Mapping[str, str], optional
        Column names in the file for `gene1`, `gene2` and `score`.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame
        Columns `gene1` and `gene2`.

    Raises
    ------
    UserError
        If no edge remains, a required column is missing, or STRING IDs are not mapped.
    """
    table, indices = _read_edge_table(filepath, columns, options)
    edges = pd.DataFrame({end: table.get_text_column(indices[end]) for end in ("gene1", "gene2")})
    keep_mask = (edges != "").all(axis=1).to_numpy(copy=True)
    is_string_db = bool(table.find_columns("combined_score"))
    if min_score is None and is_string_db:
        min_score = STRING_HIGH_CONFIDENCE
    if min_score is not None:
        keep_mask &= _parse_scores(table, indices, is_string_db) >= min_score
    if not predicted:
        keep_mask &= table.get_text_column_by_name("Annotation", "predicted") != "predicted"
    edges = edges[keep_mask].reset_index(drop=True)
    if edges.empty:
        raise UserError(f"{table.name}: no edges remain with {min_score=} and {predicted=}.")
    if genes is not None:
        proteins = read_table(genes)
        ids = proteins.get_text_column_by_name("string_protein_id")
        symbols = proteins.get_text_column_by_name("preferred_name")
        symbols_by_id = dict(zip(ids, symbols, strict=True))
        edges = edges.map(lambda protein: symbols_by_id.get(protein, protein))
    if edges["gene1"].str.match(r"\d+\.ENS[A-Z]*P\d").all():
        raise UserError(
            f"{table.name}: {format_examples(edges['gene1'].unique(), 2)} are STRING protein IDs; "
            "set `genes` to the protein.info file of the same species."
        )
    return edges


def _read_edge_table(
    filepath: FilePath, columns: Mapping[str, str] | None, options: dict[str, Any]
) -> tuple[RawTable, dict[str, int]]:
    """Read the table and locate its endpoints by name, else as columns 1 and 2 (SIF: 1 and 3)."""
    table = read_reference_table(filepath, **options)
    matches = [pair for pair in _ENDPOINT_COLUMNS if all(map(table.find_columns, pair))]
    if matches or columns:
        endpoints = matches[0] if matches else ()
        aliases = {"gene1": endpoints[:1], "gene2": endpoints[1:], "score": _SCORE_COLUMNS}
        return table, locate_columns(table, aliases, columns, ["gene1", "gene2"])
    table = read_reference_table(filepath, **dict[str, Any](options, header=False))
    target_index = 2 if get_file_format(filepath) == "sif" else 1
    if len(table.columns) <= target_index:
        raise UserError(f"{table.name}: expected two gene columns (source and target) per row.")
    indices = {"gene1": 0, "gene2": target_index}
    if len(table.columns) == 3 and target_index == 1:
        indices["score"] = 2
    return table, indices


def _parse_scores(table: RawTable, indices: dict[str, int], is_string_db: bool) -> np.ndarray:
    if "score" not in indices:
        raise UserError(f"{table.name}: `min_score` requires a score column; set `columns.score`.")
    scores = table.get_numeric_column(indices["score"])
    return scores / STRING_SCORE_SCALE if is_string_db and (scores > 1).any() else scores
