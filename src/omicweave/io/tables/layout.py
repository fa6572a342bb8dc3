"""Detection of the separator and header row from the first lines of a table."""

import csv
import re
from collections import Counter
from itertools import islice

from omicweave.io.tables.number_parsing import parse_number

MAX_SNIFF_ROWS = 60
MAX_SNIFF_CHARACTERS = 20_000
SEPARATORS = ("\t", ";", ",", "|")

Rows = list[list[str]]


def get_leading_lines(text: str) -> list[str]:
    """Return the first lines of `text`, with line terminators, for format detection."""
    lines: list[str] = []
    excess_line_count = 0
    for match in islice(re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text), MAX_SNIFF_ROWS):
        lines.append(match.group())
        excess_line_count += match.end() > MAX_SNIFF_CHARACTERS
        if excess_line_count > 3:
            break
    return lines


def split_lines(lines: list[str], separator: str, quoted: bool) -> tuple[Rows, list[int]]:
    """Split lines into rows of stripped cells.

    Parameters
    ----------
    lines : list[str]
        Lines with their terminators.
    separator : str
        Field delimiter.
    quoted : bool
        Whether double quotes enclose fields.

    Returns
    -------
    rows : list of list of str
        Cells of each row.
    start_indices : list of int
        Index of the first line of each row, followed by the total line count.
    """
    quote = '"' if quoted else None
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=quote)
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    rows, start_indices = [], [0]
    for row in reader:
        rows.append(list(map(str.strip, row)))
        start_indices.append(reader.line_num)
    return rows, start_indices


def infer_column_count(rows: Rows) -> int:
    """Return the most frequent cell count of the last five non-empty rows."""
    widths = Counter(map(len, islice(filter(any, reversed(rows)), 5)))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def infer_separator(lines: list[str], quoted: bool) -> str:
    """Return the separator that gives the most rows of equal length, or " " if none splits them."""
    match_counts = {}
    for separator in SEPARATORS:
        if any(separator in line for line in lines):
            rows = split_lines(lines, separator, quoted)[0]
            if (width := infer_column_count(rows)) > 1:
                match_counts[separator] = sum(len(row) in (width - 1, width) for row in rows if row)
    return max(match_counts, key=match_counts.__getitem__, default=" ")


def find_header_row(rows: Rows) -> int:
    """Return the index of the header row, skipping titles, export metadata and comments."""
    indices = [i for i, row in enumerate(rows) if any(row)]
    column_count = max(sum(map(bool, rows[i])) for i in indices[-5:])
    comment_count = next((n for n, i in enumerate(indices) if not rows[i][0].startswith("#")), 0)
    del indices[: max(comment_count - 1, 0)]  # only the last comment can be a header
    for n, index in enumerate(indices[:-1]):
        row, following_rows = rows[index], [rows[i] for i in indices[n + 1 :]]
        name_count = sum(map(bool, row))
        is_comment = row[0].startswith("#")
        if name_count <= column_count / 2 and column_count > 2:
            continue
        if name_count >= column_count and not is_comment:
            return index
        # A missing name indicates R's row names or an unnamed index, unless a header follows.
        is_isolated = indices[n + 1] > index + 1 or name_count == 1
        has_numbers = sum(map(_is_text_row, following_rows[1:])) < len(following_rows[1:]) / 2
        is_superseded = _is_text_row(following_rows[0]) and (has_numbers or is_isolated)
        if not row[0] or not (is_superseded or (is_comment and name_count < column_count)):
            return index
    return indices[-1]


def _is_text_row(row: list[str]) -> bool:
    return all(parse_number(cell, ".") is None and parse_number(cell, ",") is None
               for cell in row[:50] if cell)  # fmt: skip
