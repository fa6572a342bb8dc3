"""Column lookup and value parsing for the readers of reference files."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.files import FilePath
from omicweave.io.tables.raw_table import RawTable, is_total_label
from omicweave.io.tables.reader import read_table

FilePaths = FilePath | Sequence[FilePath]

_GROUPED_DIGITS_PATTERN = re.compile(r"[1-9]\d{0,2}([,.'\s]\d{3})+")
# R writes 1e+08 only where that is exact; a spreadsheet's 4.49E+07 has lost digits.
_EXACT_INTEGER_PATTERN = re.compile(r"\d+([.,]0+)?|\d(\.\d+)?e\+\d\d")
_MISSING_POSITIONS = ("", ".", "-", "NR")

logger = logging.getLogger(__name__)


def list_files(filepath: FilePaths) -> list[FilePath]:
    """Expand a path or list of paths, replacing each directory by its sorted, non-hidden files."""
    if isinstance(filepath, list | tuple):
        return [file for item in filepath for file in list_files(item)]
    directory = Path(str(filepath))
    if not directory.is_dir():
        return [str(filepath)]
    files = sorted(file for file in directory.iterdir() if file.is_file() and file.name[0] != ".")
    if not files:
        raise UserError(f"{directory}: no files in directory; correct its path in the catalog.")
    return list(files)


def read_reference_table(filepath: FilePath, **options: Any) -> RawTable:
    """Call `read_table`, and drop summary rows (such as "Total") with a warning."""
    table = read_table(filepath, **options)
    names = table.get_text_column(0)
    if (is_total := is_total_label(names)).any():
        logger.warning(f"{table.name}: dropped the summary row {format_examples(names[is_total])}.")
        return table.take(~is_total)
    return table


def locate_columns(
    table: RawTable,
    aliases: Mapping[str, Sequence[str]],
    columns: Mapping[str, str] | None,
    required: Sequence[str],
) -> dict[str, int]:
    """Find the column index of each field.

    Parameters
    ----------
    table : RawTable
        Input table.
    aliases : Mapping[str, Sequence[str]]
        Conventional column names of each field, tried in order before the field name itself.
    columns : Mapping[str, str] or None
        User-specified column name by field; overrides `aliases`.
    required : Sequence[str]
        Fields that must be present.

    Returns
    -------
    dict[str, int]
        Column index of each field that is present.

    Raises
    ------
    UserError
        If `columns` has an invalid key, or a required or user-specified column is missing.
    """
    columns = columns or {}
    if invalid_keys := sorted(set(columns) - set(aliases)):
        raise UserError(
            f"{table.name}: `columns` has no key {format_examples(invalid_keys)}; "
            f"use {', '.join(aliases)}."
        )
    indices = {}
    for field, field_aliases in aliases.items():
        name = columns.get(field) or next(filter(table.find_columns, [*field_aliases, field]), None)
        if name:
            indices[field] = table.get_column_index(name, f"columns.{field}")
        elif field in required:
            raise UserError(
                f"{table.name}: no column for {field} among {format_examples(table.columns, 6)}; "
                f"set `columns: {{{field}: ...}}`."
            )
    return indices


def get_text_field(
    table: RawTable, indices: Mapping[str, int], field: str, default: str = ""
) -> pd.Series:
    """Return the text column `indices[field]`, or a column of `default` if `field` is absent."""
    if field not in indices:
        return pd.Series(default, pd.RangeIndex(len(table)), object)
    return pd.Series(table.get_text_column(indices[field]), dtype=object)


def parse_genomic_positions(table: RawTable, column: int, fill_value: int = 0) -> np.ndarray:
    """Parse base-pair positions, with or without thousands separators.

    Parameters
    ----------
    table : RawTable
        Input table.
    column : int
        Column index.
    fill_value : int, default=0
        Value for missing positions.

    Returns
    -------
    ndarray of shape (n_rows,)
        Positions as int64.

    Raises
    ------
    UserError
        If a cell is not an exact non-negative integer.
    """
    cells = table.get_text_column(column)
    for row in np.flatnonzero([not cell.isdecimal() for cell in cells]):
        cell = cells[row]
        if _GROUPED_DIGITS_PATTERN.fullmatch(cell):
            cells[row] = re.sub(r"\D", "", cell)
        elif _EXACT_INTEGER_PATTERN.fullmatch(cell):
            cells[row] = round(float(cell.replace(",", ".")))
        elif cell in _MISSING_POSITIONS:
            cells[row] = fill_value
        else:
            raise UserError(
                f"{table.name}, column {table.columns[column]!r}: expected a base-pair position "
                f"(an unrounded non-negative integer), got {cell!r}."
            )
    return cells.astype(np.int64)


def parse_p_values(table: RawTable, column: int) -> np.ndarray:
    """Parse the column at index `column`, raising `UserError` for values outside [0, 1]."""
    values = table.get_numeric_column(column)
    if (is_invalid := (values < 0) | (values > 1)).any():
        raise UserError(
            f"{table.name}, column {table.columns[column]!r}: expected untransformed p-values "
            f"in [0, 1], got {values[is_invalid][0]:g}."
        )
    return values
