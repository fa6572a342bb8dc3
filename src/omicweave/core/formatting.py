"""Formatting of counts and example values for messages."""

from collections.abc import Iterable
from itertools import islice


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    """Format `number` with `noun` or its plural, such as "1 locus" or "2,000 SNPs"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_examples(items: Iterable[object], limit: int = 3) -> str:
    """Quote and join the first `limit` items, with an ellipsis if there are more."""
    quoted = [repr(str(item)) for item in islice(items, limit + 1)]
    return ", ".join(quoted[:limit]) + (", ..." if len(quoted) > limit else "")
