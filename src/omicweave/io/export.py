"""Atomic writes, and export of results with protection against CSV formula injection."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.core.storage import store

_SIGNED_NUMBER_PATTERN = r"[-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_FORMULA_PATTERN = re.compile(rf"(?!{_SIGNED_NUMBER_PATTERN}\Z)\s*[=+\-@]")


def format_csv(table: pd.DataFrame) -> str:
    """Format `table` as CSV without its index, escaping formulas with a leading apostrophe."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    table = table.copy()
    for name, column in text_columns.items():
        table[name] = column.astype(object).map(_escape_formula)
    return table.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\n")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` when the context exits without an error.

    Parameters
    ----------
    target : Path
        File or directory to replace. It is removed if nothing is written to the temporary path.

    Yields
    ------
    Path
        Nonexistent path in a hidden sibling directory of `target`.

    Raises
    ------
    UserError
        If an `OSError` occurs.
    """
    temporary_directory = target.parent / f".partial-{uuid4().hex}"
    try:
        temporary_directory.mkdir(parents=True)
        temporary_path = temporary_directory / target.name
        yield temporary_path
        if target.is_dir():  # a rename cannot replace a non-empty directory
            target.rename(temporary_directory / f"old-{target.name}")
        if temporary_path.exists():
            temporary_path.replace(target)
        else:
            target.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot write {target} ({error.strerror or error}). Free some space, close it if it "
            "is open, or check the permissions; then add --only-missing-outputs to resume."
        ) from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def copy_atomically(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source`, or remove `target` if `source` does not exist."""
    with write_atomically(target) as temporary_path:
        if source.exists():
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, temporary_path)


def export_result(value: Any, path: Path) -> None:
    """Write a result in the format that corresponds to its type.

    Parameters
    ----------
    value : object
        A DataFrame is written as CSV, str or bytes as a file, and a dict as a directory with one
        entry per key. `Skipped` writes nothing. Any other value is passed to `store.save`.
    path : Path
        Output file or directory.
    """
    match value:
        case Skipped():
            pass
        case pd.DataFrame():
            export_result(format_csv(value), path)
        case str():
            export_result(value.encode(), path)
        case bytes():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(value)
        case dict():
            for name, item in value.items():
                export_result(item, path / name)
        case _:
            store.save(value, path)
