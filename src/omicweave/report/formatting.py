"""Formatting of numbers and lists, and the display labels defined in glossary.toml."""

import math
import re
import tomllib
from collections.abc import Callable, Iterable
from importlib.resources import files
from numbers import Integral, Real

import numpy as np
import pandas as pd

from omicweave.parameters.methods import METHODS

MISSING_VALUE_TEXT = "\N{EN DASH}"


def format_number(value: float) -> str:
    """Format `value` to about three significant digits, in scientific notation below 0.001."""
    if math.isnan(value):
        return MISSING_VALUE_TEXT
    if value == 0:
        return "0"
    if abs(value) < 0.001:
        return f"{value:.1e}".replace("e-0", "e-")
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) <= 1 else f"{value:#.3g}".rstrip(".")


def format_cell(value: object) -> str:
    """Format a table cell according to its type; a missing value becomes an en dash."""
    if pd.isna(value):
        return MISSING_VALUE_TEXT
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    return format_number(float(value)) if isinstance(value, Real) else str(value)


def format_interval(estimate: float, low: float, high: float) -> str:
    """Format as "estimate (low to high)", or as the estimate alone if a bound is NaN."""
    if math.isnan(low) or math.isnan(high):
        return format_number(estimate)
    return f"{format_number(estimate)} ({format_number(low)} to {format_number(high)})"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage without rounding to an integer: 0.025 is "2.5%"."""
    return f"{100 * fraction:g}%"


def format_list(items: Iterable[object], max_items: int | None = None) -> str:
    """Join `items` as "a, b and c", or as "a, b and 5 more" beyond `max_items`."""
    labels = [str(item) for item in items]
    if max_items is not None and len(labels) > max_items:
        labels = [*labels[:max_items], f"{len(labels) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(labels[:-1]), *labels[-1:]]))


def truncate_text(text: object, width: int = 42) -> str:
    """Shorten `text` to one line of at most `width` characters.

    The ellipsis replaces the middle, because names often differ only in their suffix.
    """
    line = " ".join(str(text).split())
    if len(line) <= width:
        return line
    suffix_length = width // 3
    return f"{line[: width - suffix_length - 1]}\N{HORIZONTAL ELLIPSIS}{line[-suffix_length:]}"


_GLOSSARY = tomllib.loads(files("omicweave.report").joinpath("glossary.toml").read_text("utf-8"))

METHOD_GLOSSARY = {name: [method.title, method.description] for name, method in METHODS.items()}
METRIC_GLOSSARY: dict[str, list[str]] = _GLOSSARY["metrics"]
TERM_GLOSSARY: dict[str, str] = _GLOSSARY["terms"]
_LABELS = _GLOSSARY["columns"] | {name: label for name, (label, _) in METRIC_GLOSSARY.items()}


def get_method_label(method: str) -> str:
    """Return the display label of `method`, or `method` itself for a custom estimator."""
    return METHODS[method].title if method in METHODS else method


def get_metric_label(metric: str) -> str:
    """Return the display label of `metric`."""
    return get_column_label(metric)


def get_column_label(column: str) -> str:
    """Return the table header for `column`."""
    return _LABELS.get(column, column[:1].upper() + column[1:].replace("_", " "))


def get_definitions(glossary: dict[str, list[str]], keys: pd.Series) -> dict[str, str]:
    """Map label to definition for the entries of `glossary` that occur in `keys`."""
    unique_keys = set(keys)
    return {name: definition for key, (name, definition) in glossary.items() if key in unique_keys}


def apply_display_labels(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `rows` with method and metric keys replaced by their display labels."""
    labelers: dict[str, Callable[[str], str]]
    labelers = dict.fromkeys(["method", "against", "reference"], get_method_label)
    labelers["metric"] = get_metric_label
    return rows.assign(**{key: rows[key].map(labelers[key]) for key in labelers if key in rows})


def format_feature_labels(rows: pd.DataFrame, column: str = "feature") -> list[str]:
    """Label each row as "feature (gene)", or as "gene (feature)" if the feature is a gene ID.

    Parameters
    ----------
    rows : DataFrame
        Has the columns `gene` and `column`.
    column : str
        Column of feature names.

    Returns
    -------
    list of str
        One label per row. The gene symbol is omitted if the feature name contains it.
    """
    names, genes = rows[column].astype(str), rows["gene"].fillna("")
    return list(map(_format_feature_label, names, genes, strict=True))


def _format_feature_label(name: str, gene: str) -> str:
    if gene.lower() in name.lower():
        return name
    return f"{gene} ({name})" if re.fullmatch(r"\d+|ENS[A-Z]+[\d.]+", name) else f"{name} ({gene})"
