"""Reader of delimited text, spreadsheet and Parquet files."""

import io
import re
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.files import (
    FilePath,
    get_file_format,
    get_file_name,
    make_read_error,
    open_binary,
    read_text,
)
from omicweave.io.tables import layout
from omicweave.io.tables.number_parsing import NA_VALUES, infer_decimal_mark
from omicweave.io.tables.raw_table import RawTable, format_cell_number

WORKBOOK_FORMATS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
MAX_TABLE_BYTES = 2**31 - 1
MAX_COLUMNS = 200_000


def read_table(
    filepath: FilePath,
    *,
    header: bool = True,
    skip: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    quoted: bool = True,
) -> RawTable:
    """Read a table, detecting the format options that are not specified.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL, optionally compressed. The extension selects the file format.
    header : bool, default=True
        Whether the table has a header row. If not, columns are named "1", "2" and so on.
    skip : int, optional
        Number of lines before the header.
    separator : str, optional
        Field delimiter; " " matches any run of spaces and tabs.
    decimal : str, optional
        Decimal mark, "." or ",".
    sheet : str or int, optional
        Worksheet name or 1-based number; required if a workbook has several tables.
    encoding : str, optional
        Text encoding. By default UTF-8, or the encoding of the byte-order mark.
    quoted : bool, default=True
        Whether double quotes enclose fields.

    Returns
    -------
    RawTable
        The table. In text files and workbooks, blank rows and unnamed empty columns are dropped.

    Raises
    ------
    UserError
        If the file is missing, malformed, empty or too large.
    """
    name, file_format = get_file_name(filepath), get_file_format(filepath)
    if file_format in ("parquet", "pq"):
        table = _read_parquet(filepath)
    elif file_format in WORKBOOK_FORMATS:
        name += f", sheet {sheet!r}" if sheet is not None else ""
        table = _parse_cells(name, _read_workbook(filepath, sheet)[skip:], header, skip, decimal)
    else:
        table = _parse_text(name, read_text(filepath, encoding), header, skip, separator, quoted)
    if not len(table):
        raise UserError(f"{name}: the table has no rows of data; export it again.")
    return replace(table, decimal=decimal) if decimal else table


def _read_parquet(filepath: FilePath) -> RawTable:
    try:
        with open_binary(filepath) as file:
            cells = parquet.ParquetFile(pa.BufferReader(file.read())).read(use_threads=False)
    except pa.ArrowException as error:
        raise make_read_error(filepath, error) from error
    index_columns = (cells.schema.pandas_metadata or {}).get("index_columns", [])
    names = cells.column_names
    order = sorted(range(len(names)), key=lambda j: names[j] not in index_columns)
    labels = ["" if names[j].startswith("__index_level_") else names[j].strip() for j in order]
    cells = cells.select(order).rename_columns(labels)
    for level in index_columns:  # pandas stores a RangeIndex in the metadata only
        if isinstance(level, dict) and (level["name"] or level["start"]):
            values = np.arange(level["start"], level["stop"], level["step"])
            cells = cells.add_column(0, level["name"] or "", pa.array(values))
    return RawTable(get_file_name(filepath), cells)


def _read_workbook(filepath: FilePath, sheet: str | int | None) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open_binary(filepath) as file:
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        titles = workbook.sheet_names
        matches = [name for n, name in enumerate(titles, 1) if str(sheet or n) in (name, str(n))]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in matches]
        # Ignore empty sheets and notes, which have a single row or column.
        sheets = [s for s in sheets if s.width > 1 and s.height > 1] or sheets[:1]
        if len(sheets) != 1:
            hint = f"set `sheet` to one of its sheets: {format_examples(titles, 10)}"
            raise UserError(f"{get_file_name(filepath)}: {hint}.")
        return sheets[0].to_python(skip_empty_area=False)
    except CalamineError as error:
        raise make_read_error(filepath, error) from error


def _parse_cells(
    name: str, grid: list[list[Any]], header: bool, skip: int | None, decimal: str | None
) -> RawTable:
    leading_cells = chain.from_iterable(grid[: layout.MAX_SNIFF_ROWS])
    text_cells = (cell for cell in leading_cells if isinstance(cell, str))
    decimal = decimal or infer_decimal_mark(text_cells, "") or "."

    def format_cell(cell: object) -> str:
        if type(cell) is float:
            return format_cell_number(cell).replace(".", decimal)
        return str(cell).strip()

    rows = [list(map(format_cell, row)) for row in grid]
    names, data_row = _parse_header(name, rows[: layout.MAX_SNIFF_ROWS], header, skip)
    body = [row for row in rows[data_row:] if any(row)]
    n_columns = len(rows[0])
    cells = pa.array(chain.from_iterable(zip(*body, strict=True)), pa.string())
    cells = pc.if_else(pc.is_in(cells, pa.array(NA_VALUES)), None, cells)
    columns = [cells.slice(j * len(body), len(body)) for j in range(n_columns)]
    return RawTable(name, _build_arrow_table(name, columns, names), decimal)


def _parse_text(
    name: str, text: str, header: bool, skip: int | None, separator: str | None, quoted: bool
) -> RawTable:
    if len(text) > MAX_TABLE_BYTES:
        raise UserError(f"{name}: text table exceeds 2 GB; convert it to Parquet or split it.")
    preamble = re.match(rf"(?:[^\r\n]*(?:\r\n?|\n|$)){{{skip or 0}}}(?:##[^\r\n]*[\r\n]+)*", text)
    offset = preamble.end() if preamble else 0
    lines = [] if separator == " " else layout.get_leading_lines(text[offset:])
    separator = separator or layout.infer_separator(lines, quoted)
    if separator == " ":
        text = text[:offset] + _collapse_whitespace(text[offset:])
        lines = layout.get_leading_lines(text[offset:])
    rows, start_indices = layout.split_lines(lines, separator, quoted)
    names, data_row = _parse_header(name, rows, header, skip)
    offset += sum(map(len, lines[: start_indices[data_row]]))
    n_columns = layout.infer_column_count(rows[data_row:]) or len(names or "")
    if n_columns > MAX_COLUMNS:
        raise UserError(
            f"{name}: expected at most {MAX_COLUMNS:,} columns, got {n_columns:,}; transpose "
            "the table, or convert genotypes to a PLINK bed file."
        )
    columns = _split_body(name, text, offset, separator, quoted, n_columns)
    sample_cells = islice(chain.from_iterable(row[:200] for row in rows[data_row:]), 2000)
    decimal = infer_decimal_mark(sample_cells, separator)
    return RawTable(name, _build_arrow_table(name, columns, names), decimal)


def _collapse_whitespace(text: str) -> str:
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").replace(" \r", "\r").strip(" ")


def _parse_header(
    name: str, rows: layout.Rows, header: bool, skip: int | None
) -> tuple[list[str] | None, int]:
    """Return the column names and the index of the first data row."""
    indices = [index for index, row in enumerate(rows) if any(row)]
    if not indices:
        raise UserError(f"{name}: the file is empty; export it again.")
    if not header:
        return None, next((i for i in indices if not rows[i][0].startswith("#")), len(rows))
    index = layout.find_header_row(rows) if skip is None else indices[0]
    leading_name, *remaining_names = rows[index]
    return [leading_name.lstrip("#").strip(), *remaining_names], index + 1


def _split_body(
    name: str, text: str, offset: int, separator: str, quoted: bool, n_columns: int
) -> list[pa.ChunkedArray]:
    invalid_rows = []

    def handle_invalid_row(row: csv.InvalidRow) -> str:
        if row.text.strip(f'{separator} \t"\x1a'):
            invalid_rows.append(row)
        return "skip"

    names = list(map(str, range(n_columns)))
    body = text[offset:].encode() + b"\n"
    # Use large blocks, because the overhead per block is proportional to the column count.
    block_size = min(len(body), max(2**22, 10_000 * n_columns), 2**30) + 1
    try:
        table = csv.read_csv(
            pa.BufferReader(body),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
            csv.ParseOptions(
                delimiter=separator, quote_char=quoted and '"',
                newlines_in_values=quoted and b'"' in body,
                invalid_row_handler=handle_invalid_row,
            ),
            csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string()),
                null_values=NA_VALUES, strings_can_be_null=True,
            ),
        )  # fmt: skip
    except pa.ArrowInvalid as error:
        raise make_read_error(name, error) from error
    if invalid_rows:
        match = re.search(rf"(?<![^\r\n]){re.escape(invalid_rows[0].text)}(?![^\r\n])", text)
        line_number = len(re.findall(r"\r\n?|\n", text[: match.start() if match else 0])) + 1
        raise UserError(
            f"{name}, line {line_number}: expected {n_columns} cells, got "
            f"{invalid_rows[0].actual_columns}; check for a footnote, an extra separator or "
            "quote, or a truncated file."
        )
    return table.columns


def _build_arrow_table(name: str, columns: list[Any], names: list[str] | None) -> pa.Table:
    """Assign names to the columns, dropping blank rows and unnamed empty columns."""

    def is_empty(column: Any) -> bool:
        return not pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py()

    if names is None:
        names = [str(j + 1) for j in range(len(columns))]
    while len(names) > len(columns) and not names[-1]:
        names = names[:-1]
    while len(columns) > 1 and not any(names[len(columns) - 1 :]) and is_empty(columns[-1]):
        columns, names = columns[:-1], names[: len(columns) - 1]
    if len(names) == len(columns) - 1:  # R writes no header cell for the row names
        names = ["", *names]
    if len(names) != len(columns):
        raise UserError(
            f"{name}: expected {len(columns)} header cells (the row length), got {len(names)}; set "
            "`skip` to the number of lines above the header, and check `separator` and `decimal`."
        )
    if not names[-1] and len(columns[-1]) and not columns[-1].null_count:
        raise UserError(
            f"{name}: the last column has no name, so the header may be shifted left by one "
            "cell; name every column."
        )
    keep_indices = [j for j, label in enumerate(names) if label or not is_empty(columns[j])]
    table = pa.table([columns[j] for j in keep_indices], names=[names[j] for j in keep_indices])
    is_blank = np.ones(table.num_rows, bool)
    for column in table.itercolumns():
        is_blank &= pc.fill_null(pc.equal(pc.utf8_trim_whitespace(column), ""), True).to_numpy()
        if not is_blank.any():
            return table
    return table.filter(~is_blank)
