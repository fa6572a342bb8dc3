"""Reading of the subject table and parsing of its columns."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.references.gene_names import is_date_like
from omicweave.io.tables.raw_table import RawTable, is_total_label, normalize_column_name
from omicweave.io.tables.reader import read_table
from omicweave.parameters.catalog_options import IdOptions, JoinedTableOptions, SubjectOptions
from omicweave.preprocessing.ingestion.cell_values import (
    canonicalize_labels,
    detect_missing_codes,
    filter_rows,
    match_labels,
    normalize_label,
    sort_rows_by_time,
)
from omicweave.preprocessing.ingestion.identifiers import (
    IdentifierIndex,
    argsort_natural,
    extract_identifiers,
    make_exact_key,
)
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog
from omicweave.preprocessing.ingestion.sources import DataSource, SubjectSource

MAX_CATEGORIES = 100
MAX_ORDINAL_LEVELS = 6

_MISSING_LABELS = (".", "?")
_DEFAULT_MISSING_CODES = ("-9", "-99", "-999", "-9999")

MAX_SUBJECTS = 100_000
_UNNAMED_PATTERN = re.compile(r"|Unnamed: \d+|X|\.\.\.1")
_ID_NAME_PATTERN = re.compile(r"id$|(subject|patient|sample|participant)[ ._]?(n\w+|code)?$", re.I)


@dataclass(frozen=True, eq=False)
class SubjectTable:
    """Table with one row per subject, in natural order of ID.

    Attributes
    ----------
    ids : ndarray of shape (n_subjects,)
        Subject IDs.
    id_column : str
        Name of the ID column.
    raw_table : RawTable
        Unparsed cells.
    missing_codes : list[str] or dict[str, list[str]] or None
        The `missing` option: codes for all columns or by column; None if undeclared.
    ingestion_log : IngestionLog
        Log that receives warnings.
    source_rows : ndarray of shape (n_subjects,)
        Row index of each subject in the input table, after `where` and `order_by`.
    """

    ids: np.ndarray
    id_column: str
    raw_table: RawTable
    missing_codes: list[str] | dict[str, list[str]] | None
    ingestion_log: IngestionLog
    source_rows: np.ndarray

    def take(self, subjects: np.ndarray) -> Self:
        """Select subjects by index or boolean mask."""
        ids, source_rows = self.ids[subjects], self.source_rows[subjects]
        return replace(
            self, ids=ids, raw_table=self.raw_table.take(subjects), source_rows=source_rows
        )

    def build_identifier_index(self, column: str | None) -> IdentifierIndex:
        """Index the subjects by the unique values of `column`, or by ID if it is None."""
        if column is None:
            return IdentifierIndex(self.ids)
        cells = self.raw_table.get_text_column_by_name(column, "match")
        is_duplicate = pd.Index(map(make_exact_key, cells)).duplicated() & (cells != "")
        if is_duplicate.any():
            raise UserError(
                f"{self.format_error_location(column)}: {format_examples(cells[is_duplicate])} "
                "belongs to several subjects, so `match` cannot use this column."
            )
        return IdentifierIndex(cells)

    def format_error_location(self, column: str) -> str:
        """Format the file name and `column` as the prefix of a message."""
        return f"{self.raw_table.name}, column {column!r}"

    def parse_labels(self, column: str, parameter_key: str) -> np.ndarray:
        """Parse a column as text labels.

        Parameters
        ----------
        column : str
            Column name.
        parameter_key : str
            Parameter that names `column`, for error messages.

        Returns
        -------
        ndarray of shape (n_subjects,)
            Canonical labels, with "" for missing values.
        """
        index = self.raw_table.get_column_index(column, parameter_key)
        cells, codes = self.raw_table.get_text_column(index), self._get_missing_codes(index)
        labels = [*_MISSING_LABELS, *(_DEFAULT_MISSING_CODES if codes is None else codes)]
        return canonicalize_labels(np.where(match_labels(cells, labels), "", cells))

    def parse_numeric(
        self, column: str, parameter_key: str, ignored: Sequence[bool | str] = ()
    ) -> np.ndarray:
        """Parse a column as numbers.

        Parameters
        ----------
        column : str
            Column name.
        parameter_key : str
            Parameter that names `column`, for error messages.
        ignored : Sequence[bool or str], default=()
            Additional labels to treat as missing.

        Returns
        -------
        ndarray of shape (n_subjects,)
            Values, with NaN for missing values.

        Raises
        ------
        UserError
            If a cell is non-numeric, infinite, or resembles an undeclared missing-value code.
        """
        index = self.raw_table.get_column_index(column, parameter_key)
        values, is_text = self._parse_values(index, ignored)
        if (invalid := np.flatnonzero(is_text | np.isinf(values))).size:
            raise self.raw_table.make_non_numeric_error(invalid[0], index, self.ids[invalid[0]])
        is_undeclared = self._get_missing_codes(index) is None
        if is_undeclared and (codes := detect_missing_codes(values, is_clinical=True)):
            raise UserError(
                f"{self.format_error_location(column)}: {codes[0]} is a likely missing-value "
                f"code; set `missing: {{{column}: {codes}}}` on the subject table, or an empty "
                "list if it is a measurement."
            )
        return values

    def is_numeric(self, column: str, parameter_key: str) -> bool:
        """Return whether a column is numeric, allowing for typos; grades (2a, <65) are not."""
        index = self.raw_table.get_column_index(column, parameter_key)
        values, is_text = self._parse_values(index)
        numbers = values[~np.isnan(values)]
        cells = self.raw_table.get_text_column(index)
        texts, levels = cells[is_text], set(cells[is_text | ~np.isnan(values)])
        if len(levels) <= MAX_ORDINAL_LEVELS and re.search("[<>\u2264\u2265]", "".join(levels)):
            return False
        if any(re.fullmatch(r"[+-]?[\d.,]*\d[.,]\d+", text) for text in texts):
            return not any(map(is_date_like, texts))
        is_ordinal = len(np.unique(numbers)) <= MAX_ORDINAL_LEVELS and (abs(numbers) < 10).all()
        is_ordinal = is_ordinal and (numbers == numbers.round()).all()
        return not len(texts) or (len(numbers) > len(texts) and not is_ordinal)

    def parse_categorical(self, column: str, parameter_key: str) -> pd.Categorical:
        """Parse a column as a categorical variable.

        Parameters
        ----------
        column : str
            Column name.
        parameter_key : str
            Parameter that names `column`, for error messages.

        Returns
        -------
        Categorical
            Values with sorted categories.

        Raises
        ------
        UserError
            If the column contains dates or too many levels.
        """
        cells = self.parse_labels(column, parameter_key)
        levels = sorted(set(cells) - {""})
        if levels and all(map(is_date_like, levels)):
            raise UserError(
                f"{self.format_error_location(column)}: dates cannot be in `{parameter_key}`; use "
                "an age or a number of days instead."
            )
        if len(levels) > min(MAX_CATEGORIES, max(MAX_ORDINAL_LEVELS, len(cells) / 2)):
            raise UserError(
                f"{self.format_error_location(column)}: {len(levels)} different labels, such as "
                f"{format_examples(levels)}, are too many for `{parameter_key}`; use numeric "
                "values, or merge the categories."
            )
        raw_labels = set(self.raw_table.get_text_column_by_name(column)[cells != ""])
        raw_labels = {unicodedata.normalize("NFC", cell) for cell in raw_labels}
        if merged_labels := sorted(raw_labels - {*levels}):
            self.ingestion_log.warn(
                f"{self.format_error_location(column)}: {format_examples(merged_labels)} treated "
                f"as other spellings of {format_examples(levels, 6)}. If they are distinct "
                "categories, rename them."
            )
        return pd.Categorical([cell or None for cell in cells], levels)

    def parse_variable(self, column: str, parameter_key: str, is_categorical: bool) -> pd.Series:
        """Parse a covariate or exposure: as floats if numeric and not `is_categorical`."""
        if not is_categorical and self.is_numeric(column, parameter_key):
            return pd.Series(self.parse_numeric(column, parameter_key))
        return pd.Series(self.parse_categorical(column, parameter_key))

    def _get_missing_codes(self, index: int) -> list[str] | None:
        """Return the `missing` codes declared for the column at `index`."""
        if not isinstance(self.missing_codes, dict):
            return self.missing_codes
        by_column = {normalize_label(name): codes for name, codes in self.missing_codes.items()}
        return by_column.get(normalize_label(self.raw_table.columns[index]))

    def _parse_values(
        self, index: int, ignored: Sequence[bool | str] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        values, is_text = (part[:, 0] for part in self.raw_table.parse_numeric_columns([index]))
        codes = [*(self._get_missing_codes(index) or []), *ignored]
        is_missing = match_labels(self.raw_table.get_text_column(index), codes)
        return np.where(is_missing, np.nan, values), is_text & ~is_missing


def read_subject_table(source: SubjectSource, ingestion_log: IngestionLog) -> SubjectTable:
    """Read, concatenate, filter and join the files of the subject table.

    Duplicate IDs are collected as an error; their first row is used so that validation can
    continue.

    Parameters
    ----------
    source : SubjectSource
        Files and catalog options of the table, or a data frame.
    ingestion_log : IngestionLog
        Log that receives exclusion counts, warnings and errors.

    Returns
    -------
    SubjectTable
        One row per subject.
    """
    if isinstance(source, pd.DataFrame):
        source = DataSource("subjects", [source.copy], SubjectOptions())
    options = source.options
    parts = [source.read_part(part) for part in source.expand_parts()]
    raw_table = _concatenate_tables(parts, options.file_labels)
    ingestion_log.subject_row_count = len(raw_table)
    table = _select_subject_rows(raw_table, options, "subjects", ingestion_log)
    table = replace(table, missing_codes=options.missing)
    for join_options in options.join:
        with ingestion_log.collect_errors():
            table = _join_table(table, join_options, ingestion_log)
    return table


def _select_subject_rows(
    table: RawTable, options: IdOptions, name: str, ingestion_log: IngestionLog
) -> SubjectTable:
    id_column = table.get_column_index(options.id, "id") if options.id else _find_id_column(table)
    row_count, table = len(table), filter_rows(table, options.where)
    ingestion_log.record_dropped(name, "rows", row_count - len(table), "excluded by `where`")
    table = sort_rows_by_time(table, options.order_by, options.replicates == "last")
    ids = extract_identifiers(table.get_text_column(id_column), options.id_pattern)
    has_id = (ids != "") & ~is_total_label(ids)
    ingestion_log.record_dropped(name, "rows", (~has_id).sum(), "missing ID or summary total")
    if not has_id.any():
        raise UserError(
            f"{table.name}: column {table.columns[id_column]!r} contains no ID; check `id` "
            "and `id_pattern`."
        )
    if options.replicates == "mean":
        raise UserError(f"{table.name}: `replicates`: expected 'first' or 'last', got 'mean'.")
    keys = pd.Index(map(make_exact_key, ids))
    is_duplicate = keys.duplicated(options.replicates or "first") & has_id
    if is_duplicate.any() and options.replicates is None:
        ingestion_log.errors.append(_make_duplicate_id_error(table, id_column, ids[is_duplicate]))
    reason = "repeated visit"
    ingestion_log.record_dropped(name, "rows", is_duplicate.sum(), reason)
    rows = np.flatnonzero(has_id & ~is_duplicate)
    if len(rows) > MAX_SUBJECTS:
        raise UserError(
            f"{table.name}: expected at most {MAX_SUBJECTS:,} subjects, got {len(rows):,}; "
            "select a subset with `where`."
        )
    rows = rows[argsort_natural(ids[rows])]
    return SubjectTable(
        ids[rows], table.columns[id_column], table.take(rows), None, ingestion_log, rows
    )


def _join_table(
    table: SubjectTable, options: JoinedTableOptions, ingestion_log: IngestionLog
) -> SubjectTable:
    raw_table = read_table(options.filepath, **options.reader_kwargs)
    joined = _select_subject_rows(raw_table, options, raw_table.name, ingestion_log)
    subjects = table.build_identifier_index(options.match).get_indexer(joined.ids)
    if (subjects < 0).all():
        raise UserError(
            f"{raw_table.name}: 0 of its IDs ({format_examples(joined.ids)}) match the subjects; "
            "set its `id`, `id_pattern` or `match`."
        )
    rows = np.full(len(table.ids), -1)
    rows[subjects[subjects >= 0]] = np.flatnonzero(subjects >= 0)
    cells = table.raw_table.cells
    for index, name in enumerate(raw_table.columns):
        if not table.raw_table.find_columns(name):
            column = np.append(joined.raw_table.get_text_column(index), "")[rows]
            is_missing = match_labels(column, ["", *options.missing])
            cells = cells.append_column(name, pa.array(column, pa.string(), mask=is_missing))
    decimal = _get_decimal_separator([table.raw_table, raw_table])
    return replace(table, raw_table=replace(table.raw_table, cells=cells, decimal=decimal))


def _get_decimal_separator(tables: list[RawTable]) -> str | None:
    separators = {table.decimal for table in tables} - {None}
    if len(separators) > 1:
        raise UserError(
            f"{format_examples(table.name for table in tables)} mix decimal points and decimal "
            "commas; use one decimal separator."
        )
    return next(iter(separators), None)


def is_row_number_column(raw_table: RawTable, index: int) -> bool:
    """Return whether column `index` is unnamed and integer, like an R or pandas row index."""
    if not _UNNAMED_PATTERN.fullmatch(raw_table.columns[index]):
        return False
    numbers = raw_table.parse_numeric_columns([index])[0][:, 0]
    return bool((numbers == numbers.round()).all())


def _find_id_column(table: RawTable) -> int:
    """Return 0, unless that column holds PLINK family IDs or row numbers before an ID column."""
    has_family_ids = table.find_columns("IID") == [1] and table.columns[0] != "obs_names"
    return 1 if has_family_ids else find_id_column_after_row_numbers(table)


def find_id_column_after_row_numbers(table: RawTable) -> int:
    """Return the index of the ID column that follows row numbers, or 0 if there is none."""
    index = next((j for j in range(len(table.columns)) if not is_row_number_column(table, j)), 0)
    is_named_id = _ID_NAME_PATTERN.search(table.columns[index])
    cells = table.get_text_column(index)
    is_unique_text = table.parse_numeric_columns([index])[1].all() and len(set(cells)) == len(cells)
    return index if is_named_id or is_unique_text else 0


def _concatenate_tables(tables: list[RawTable], labels: list[str] | None) -> RawTable:
    """Concatenate rows, aligning columns by name and adding a `file` column."""
    if len(tables) == 1:
        return tables[0]
    labels = labels or [table.name for table in tables]
    if len(labels) != len(tables):
        raise UserError(f"subjects: expected {len(tables)} `file_labels`, got {len(labels)}.")
    frames, canonical_names = [], dict[str, str]()
    for label, table in zip(labels, tables, strict=True):
        columns = {}
        for j, name in enumerate(table.columns):
            canonical = canonical_names.setdefault(normalize_column_name(name), name)
            columns[name if canonical in table.columns else canonical] = table.get_text_column(j)
        frames.append(pd.DataFrame(columns).assign(file=label))
    combined = pd.concat(frames)
    cells = pa.Table.from_pandas(combined.mask(combined == ""), preserve_index=False)
    name = f"{tables[0].name} and {len(tables) - 1} more"
    return RawTable(name, cells, _get_decimal_separator(tables))


def _make_duplicate_id_error(
    table: RawTable, id_column: int, duplicate_ids: np.ndarray
) -> UserError:
    visit_pattern = re.compile("vis|date|time|month|wave", re.I)
    visit_column = next(filter(visit_pattern.search, table.columns), "visit")
    return UserError(
        f"{table.name}, column {table.columns[id_column]!r}: duplicate IDs, such as "
        f"{format_examples(dict.fromkeys(duplicate_ids))}; name the subject ID column with `id`, "
        f"choose one visit with `where: {{{visit_column}: ...}}`, or set `replicates` to first or "
        "last."
    )
