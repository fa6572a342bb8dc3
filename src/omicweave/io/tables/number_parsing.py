"""Parsing of numbers with locale-specific separators, censoring and missing-value markers."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NA_VALUES = (
    "", "NA", "na", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "#N/A",
    "[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]", "[Discrepancy]",
)  # fmt: skip
"""Missing-value markers recognized in every column."""

_MISSING_PATTERN = re.compile(
    r"[.?\u2013\u2014-]*|n\.?/?[ad]\.?|none|null|missing|unknown|filtered|#[a-z/0]+[!?]", re.I
)
_FLOAT_PATTERN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_CENSORING_PATTERN = re.compile(r"^(?:[<>]=?|[\u2264\u2265]) ?|(?<=\d) ?\+$")
_GROUPED_DIGITS = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}
_DECIMAL_POINT = re.compile(r"[+-]?[\d,]*\.\d+([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.\s]*\d,\d+([eE][+-]?\d+)?")
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}


def infer_decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """Infer the decimal mark by majority.

    Parameters
    ----------
    cells : Iterable[str]
        Sample of cell text.
    separator : str
        Field delimiter. With ";", "1,234" counts as a decimal comma; otherwise it is ambiguous.

    Returns
    -------
    str or None
        "." or ",", or None if no cell is informative.
    """
    point_count = comma_count = 0
    for cell in cells:
        if "," in cell and _DECIMAL_COMMA.fullmatch(cell):
            comma_count += separator == ";" or not _GROUPED_DIGITS["."].fullmatch(cell)
        elif "." in cell and _DECIMAL_POINT.fullmatch(cell):
            point_count += separator != ";" or not _GROUPED_DIGITS[","].fullmatch(cell)
    if comma_count > point_count:
        return ","
    return "." if point_count else None


def parse_numbers(cells: pa.ChunkedArray, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Parse text cells as numbers. A censored value, such as 90+ or >1700, is read as its limit.

    Parameters
    ----------
    cells : pyarrow.ChunkedArray
        Strings; null is missing.
    decimal : {".", ","} or None
        Decimal mark. With None, a point is assumed and thousands separators are rejected.

    Returns
    -------
    values : ndarray of shape (n_cells,)
        Float64 values; NaN for missing and non-numeric cells.
    is_text : ndarray of shape (n_cells,)
        Mask of the non-numeric cells.
    """
    normalized = cells
    if decimal == ",":
        normalized = pc.replace_substring(pc.replace_substring(cells, ".", " "), ",", ".")
    try:
        values = pc.cast(normalized, pa.float64()).to_numpy()
        return values, np.zeros(len(values), bool)
    except pa.ArrowInvalid:
        is_float = pc.fill_null(pc.match_substring_regex(normalized, f"^{_FLOAT_PATTERN}$"), True)
    values = pc.cast(pc.if_else(is_float, normalized, None), pa.float64()).to_numpy().copy()
    is_text = ~is_float.to_numpy()
    encoded = cells.filter(is_text).combine_chunks().dictionary_encode()
    unique_values = [parse_number(text, decimal) for text in encoded.dictionary.to_pylist()]
    codes = encoded.indices.to_numpy()
    values[is_text] = np.array(unique_values, float)[codes]
    is_text[is_text] = np.array([number is None for number in unique_values], bool)[codes]
    return values, is_text


def parse_number(text: str, decimal: str | None) -> float | None:
    """Parse one cell as `parse_numbers` does. Return NaN if missing and None if non-numeric."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()
    if text in NA_VALUES or _MISSING_PATTERN.fullmatch(text):
        return np.nan
    text = _CENSORING_PATTERN.sub("", text)
    if decimal and _GROUPED_DIGITS[decimal].fullmatch(text):
        text = re.sub(rf"[^\d+\-{decimal}]", "", text)
    elif decimal == "," and "." in text:
        return None
    if decimal == ",":
        text = text.replace(",", ".")
    if re.fullmatch(f"{_FLOAT_PATTERN}|[+-]?inf(inity)?", text, re.I):
        return float(text)
    return _BOOLEAN_VALUES.get(text.lower())
