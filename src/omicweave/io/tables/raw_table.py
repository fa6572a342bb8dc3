"""Arrow-backed table with name lookup and on-demand numeric parsing."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.tables.number_parsing import parse_numbers

CELLS_PER_BLOCK = 2**20
TOTAL_LABEL_PATTERN = r"((grand|sub) ?)?(total|sum|mean|average|median)s?:?"


def is_total_label(names: Iterable[str]) -> np.ndarray:
    """Return the mask of `names` that label a summary row or column, such as "Total" or "Mean"."""
    labels, pattern = pa.array(names, pa.string()), f"^{TOTAL_LABEL_PATTERN}$"
    return pc.match_substring_regex(labels, pattern, ignore_case=True).to_numpy(False)


@dataclass(frozen=True, eq=False)
class RawTable:
    """Table of text or numeric columns, whose names may be empty or duplicated."""

    name: str
    """Table name, used in messages."""
    cells: pa.Table
    """Cell values; null is missing."""
    decimal: str | None = "."
    """Decimal mark of the text cells, or None if undetermined."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str) -> Self:
        """Convert a DataFrame. A named or non-default index becomes the leading columns."""
        columns = list(frame.items())
        if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
            levels = map(frame.index.get_level_values, range(frame.index.nlevels))
            columns[:0] = [(level.name or "", level.to_series()) for level in levels]
        arrays = [
            pa.array(column if column.dtype.kind in "iuf" else column.astype("string"))
            for _, column in columns
        ]
        return cls(name, pa.table(arrays, names=[str(label).strip() for label, _ in columns]))

    def __len__(self) -> int:
        return self.cells.num_rows

    @cached_property
    def columns(self) -> list[str]:
        """Column names."""
        return self.cells.column_names

    def find_columns(self, column: str) -> list[int]:
        """Return the indices of exact matches of `column`, else of matches after normalization."""
        matches = self._indices_by_name.get(normalize_column_name(column), [])
        return [j for j in matches if self.columns[j] == column] or matches

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.columns):
            indices.setdefault(normalize_column_name(name), []).append(index)
        return indices

    def get_column_index(self, column: str, config_key: str | None = None) -> int:
        """Return the index of a uniquely named column.

        Parameters
        ----------
        column : str
            Column name, matched as in `find_columns`.
        config_key : str, optional
            Configuration key that specified `column`, for the error message.

        Returns
        -------
        int
            Column index.

        Raises
        ------
        UserError
            If no column or several columns match.
        """
        matches = self.find_columns(column)
        if len(matches) > 1:
            raise UserError(f"{self.name}: several columns are named {column!r}; rename them.")
        if not matches:
            origin = f" (from `{config_key}`)" if config_key else ""
            suggestions = get_close_matches(column, self.columns)
            hint = f"did you mean {format_examples(suggestions)}?"
            if not suggestions:
                hint = f"its columns are {format_examples(self.columns, 8)}."
            raise UserError(f"{self.name}: no column {column!r}{origin}; {hint}")
        return matches[0]

    def get_text_column(self, index: int) -> np.ndarray:
        """Return column `index` as an object array of stripped strings; "" where missing."""
        cells = self.cells.column(int(index))
        if pa.types.is_floating(cells.type):
            values = cells.to_numpy().tolist()
            return np.array([format_cell_number(value) for value in values], object)
        return pc.fill_null(pc.utf8_trim_whitespace(_cast_to_string(cells)), "").to_numpy()

    def get_text_column_by_name(self, column: str, config_key: str | None = None) -> np.ndarray:
        """Return the text column that `get_column_index(column, config_key)` identifies."""
        return self.get_text_column(self.get_column_index(column, config_key))

    def parse_numeric_columns(
        self, indices: Sequence[int], dtype: type = np.float64
    ) -> tuple[np.ndarray, np.ndarray]:
        """Parse columns as numbers.

        Parameters
        ----------
        indices : Sequence[int]
            Column indices.
        dtype : type, default=np.float64
            Floating-point type of the result.

        Returns
        -------
        values : ndarray of shape (n_rows, n_indices)
            NaN for missing and non-numeric cells.
        is_text : ndarray of shape (n_rows, n_indices)
            Mask of the non-numeric cells.
        """
        values: np.ndarray = np.empty((len(indices), len(self)), dtype)
        is_text = np.zeros(values.shape, bool)
        columns = self.cells.select(indices).columns
        text_indices = []
        with np.errstate(over="ignore"):
            for j, column in enumerate(columns):
                if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
                    values[j] = column.to_numpy()
                else:
                    text_indices.append(j)
            step = max(1, CELLS_PER_BLOCK // max(1, len(self)))
            for block in (
                text_indices[start : start + step] for start in range(0, len(text_indices), step)
            ):
                chunks = [chunk for j in block for chunk in _cast_to_string(columns[j]).chunks]
                parsed, mask = parse_numbers(pa.chunked_array(chunks, pa.string()), self.decimal)
                values[block] = parsed.reshape(len(block), len(self))
                is_text[block] = mask.reshape(len(block), len(self))
        return values.T, is_text.T

    def get_numeric_column(self, index: int) -> np.ndarray:
        """Return column `index` as float64, raising `UserError` for a non-numeric cell."""
        values, is_text = self.parse_numeric_columns([index])
        if is_text.any():
            raise self.make_non_numeric_error(int(is_text.argmax()), index)
        return values[:, 0]

    def make_non_numeric_error(
        self, row: int, index: int, row_name: str | None = None
    ) -> UserError:
        """Build the error for a non-numeric cell.

        Parameters
        ----------
        row : int
            Row index.
        index : int
            Column index.
        row_name : str, optional
            Row label in the message. By default the row's first cell, else its 1-based number.

        Returns
        -------
        UserError
            Error that names the cell and the correction.
        """
        cell = self.get_text_column(index)[row]
        hint = "correct it, or add it to `missing`"
        if "," in cell or (self.decimal == "," and "." in cell):
            hint = "use one decimal mark in the whole file, and set `decimal`"
        return UserError(
            f"{self.name}, row {row_name or self.get_text_column(0)[row] or row + 1!r}, column "
            f"{self.columns[index]!r}: {cell!r} is not a number; {hint}."
        )

    def take(self, rows: np.ndarray) -> Self:
        """Select rows by integer indices or by a boolean mask."""
        cells = self.cells.filter(rows) if rows.dtype == bool else self.cells.take(rows)
        return replace(self, cells=cells)


def _cast_to_string(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells if cells.type == pa.string() else cells.cast(pa.string())


def normalize_column_name(name: str) -> str:
    """Apply NFC normalization and case folding, and replace spaces and dots by underscores."""
    return unicodedata.normalize("NFC", name).strip().casefold().replace(" ", "_").replace(".", "_")


def format_cell_number(value: float) -> str:
    """Format a float as cell text: "12" for 12.0, and "" for NaN."""
    if value != value:
        return ""
    return str(int(value)) if value.is_integer() else repr(value)
