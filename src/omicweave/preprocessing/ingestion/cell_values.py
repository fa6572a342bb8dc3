"""Normalization and matching of cell labels, missing-value codes, and row selection."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.tables.raw_table import RawTable, format_cell_number

_BOOLEAN_LABELS = {True: ("true", "yes", "y", "on", "1"), False: ("false", "no", "n", "off", "0")}

NEGATIVE_MISSING_CODES = (-9, -99, -999, -9999, -99999)
CLINICAL_MISSING_CODES = (-1, -4)
POSITIVE_MISSING_CODES = (99, 999, 9999)
MAX_DISCRETE_LEVELS = 10
_DATE_FORMATS = (
    "ISO8601", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y",
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y",
)  # fmt: skip


def normalize_label(label: str) -> str:
    """Return a comparison key that ignores case, whitespace and number formatting."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
    if "_" not in key and "e" not in key:
        with suppress(ValueError):
            return format_cell_number(float(key.replace(",", ".")))
    return key


def match_labels(cells: np.ndarray, labels: Iterable[bool | str]) -> np.ndarray:
    """Compute the mask of the cells that equal one of `labels` after normalization.

    Parameters
    ----------
    cells : ndarray
        Cell values as strings, of shape (n_rows,).
    labels : Iterable[bool or str]
        Labels to match. A bool matches its common spellings, such as "yes" and "1".

    Returns
    -------
    ndarray of shape (n_rows,)
        True where the cell matches.
    """
    keys: set[str] = set()
    for label in labels:
        keys.update(_BOOLEAN_LABELS[label] if isinstance(label, bool) else [normalize_label(label)])
    codes, unique_cells = pd.factorize(cells)
    return np.array([normalize_label(cell) in keys for cell in unique_cells], bool)[codes]


def canonicalize_labels(cells: np.ndarray, preferred: Iterable[str] = ()) -> np.ndarray:
    """Replace the labels that are equal after normalization with a single spelling.

    Parameters
    ----------
    cells : ndarray
        Cell values as strings, of shape (n_rows,).
    preferred : Iterable[str], default=()
        Spellings that take precedence over the most frequent one.

    Returns
    -------
    ndarray of shape (n_rows,)
        The canonical label of each cell.
    """
    counts = Counter(cells)
    ranked = [*sorted(counts, key=lambda cell: (counts[cell], cell)), *preferred]
    by_key = {normalize_label(cell): unicodedata.normalize("NFC", cell) for cell in ranked}
    canonical_by_cell = {cell: by_key[normalize_label(cell)] for cell in counts}
    return np.array([canonical_by_cell[cell] for cell in cells], object)


def format_label_counts(cells: np.ndarray, limit: int = 8) -> str:
    """Format the `limit` most frequent non-empty labels with their counts."""
    counts = Counter(cells[cells != ""]).most_common()
    formatted = ", ".join(f"{label!r} {count}" for label, count in counts[:limit])
    return formatted + (", ..." if len(counts) > limit else "") or "none"


def filter_rows(raw_table: RawTable, where: dict[str, list[bool | str]]) -> RawTable:
    """Select the rows that satisfy all conditions in `where`.

    Parameters
    ----------
    raw_table : RawTable
        Input table.
    where : dict[str, list[bool or str]]
        Accepted labels, by column name.

    Returns
    -------
    RawTable
        The matching rows.

    Raises
    ------
    UserError
        If a column is absent or no row matches.
    """
    for column, labels in where.items():
        cells = raw_table.get_text_column_by_name(column, "where")
        if not (row_mask := match_labels(cells, labels)).any():
            raise UserError(
                f"{raw_table.name}: no row has {format_examples(labels)} in column {column!r}, "
                f"whose values are {format_label_counts(cells)}; correct `where`."
            )
        raw_table = raw_table.take(row_mask)
    return raw_table


def detect_missing_codes(column: np.ndarray, is_clinical: bool) -> list[int]:
    """Detect conventional missing-value codes that are outliers in a column.

    Parameters
    ----------
    column : ndarray of shape (n_rows,)
        Numeric values, with NaN for missing values.
    is_clinical : bool
        Whether to check `CLINICAL_MISSING_CODES` as well.

    Returns
    -------
    list[int]
        The detected codes in ascending order.
    """
    negative_codes = NEGATIVE_MISSING_CODES + (CLINICAL_MISSING_CODES if is_clinical else ())
    code_mask = np.isin(column, negative_codes + POSITIVE_MISSING_CODES)
    remaining = column[~code_mask & ~np.isnan(column)]

    def is_outlying(code: int) -> bool:
        if code in NEGATIVE_MISSING_CODES:
            return not (remaining <= code / 2).any()
        if not len(remaining):
            return False
        if code in POSITIVE_MISSING_CODES:
            return bool(code > 4 * abs(remaining).max())
        if code == -1:  # also a value of scales such as -1, 0, 1
            return bool(remaining.min() > 0 and len(np.unique(remaining)) > MAX_DISCRETE_LEVELS)
        return bool(remaining.min() >= 0)

    return list(filter(is_outlying, map(int, np.unique(column[code_mask]))))


def find_missing_code_columns(values: np.ndarray, is_clinical: bool) -> np.ndarray:
    """Find the columns whose minimum or maximum is a conventional missing-value code.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        Numeric values.
    is_clinical : bool
        Whether the data are clinical. In omics data 99 is a valid count, so a positive code must
        also be the maximum of the matrix.

    Returns
    -------
    ndarray
        Column indices.
    """
    minima = np.fmin.reduce(values, axis=0, initial=np.inf)
    maxima = np.fmax.reduce(values, axis=0, initial=-np.inf)
    negative_codes = NEGATIVE_MISSING_CODES + (CLINICAL_MISSING_CODES if is_clinical else ())
    has_code = np.isin(maxima, POSITIVE_MISSING_CODES) & (is_clinical | (maxima == maxima.max()))
    return np.flatnonzero(has_code | np.isin(minima, negative_codes))


def sort_rows_by_time(raw_table: RawTable, column: str | None, keep_last: bool) -> RawTable:
    """Sort rows stably by a numeric or date column.

    Parameters
    ----------
    raw_table : RawTable
        Input table.
    column : str or None
        Name of the time column. None preserves the row order.
    keep_last : bool
        Whether deduplication retains the last row of each subject. Undated rows then sort first,
        otherwise last, so that a dated row always takes precedence.

    Returns
    -------
    RawTable
        The sorted table.

    Raises
    ------
    UserError
        If the dates cannot be parsed or their order is ambiguous.
    """
    if column is None:
        return raw_table
    column_index = raw_table.get_column_index(column, "order_by")
    times, is_text = (array[:, 0] for array in raw_table.parse_numeric_columns([column_index]))
    if is_text.any():
        times = _rank_dates(raw_table, column_index)
    times = np.nan_to_num(times, nan=-np.inf if keep_last else np.inf)
    return raw_table.take(np.argsort(times, kind="stable"))


def _rank_dates(raw_table: RawTable, column_index: int) -> np.ndarray:
    cells = pd.Series(raw_table.get_text_column(column_index))
    parsed = [pd.to_datetime(cells, format=fmt, errors="coerce") for fmt in _DATE_FORMATS]
    unparsed = [cells[dates.isna() & (cells != "")] for dates in parsed]
    ranks = [dates.rank() for dates, errors in zip(parsed, unparsed, strict=True) if errors.empty]
    error_location = f"{raw_table.name}, column {raw_table.columns[column_index]!r}"
    if not ranks:
        raise UserError(
            f"{error_location}: {min(unparsed, key=len).iloc[0]!r} is not a number or a date "
            "in the column's format; write dates as 2024-01-31."
        )
    if not all(rank.equals(ranks[0]) for rank in ranks):
        raise UserError(
            f"{error_location}: dates such as {cells[cells != ''].iloc[0]!r} may have the day or "
            "the month first; write them as 2024-01-31."
        )
    return ranks[0].to_numpy()
