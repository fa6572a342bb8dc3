"""Completion of catalog entries with absolute paths, default types and preview settings."""

import logging
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.datasets import DEFAULT_TYPES
from omicweave.datasets.read_only import FILE_KEYS
from omicweave.interpretation.followups.registry import REFERENCE_NAMES

DATAFRAME_TYPES = ("Table", "Interactions")
"""Types for which any Kedro dataset that loads a DataFrame may be substituted."""

logger = logging.getLogger(__name__)


def resolve_path(path: str, base_directory: Path) -> str:
    """Resolve `path` relative to `base_directory`; URLs are returned unchanged."""
    if "://" in path:
        return path
    return (base_directory / Path(path.strip().replace("\\", "/")).expanduser()).as_posix()


def complete_catalog_entries(
    entries: dict[str, tuple[Path, Any]], declared: dict[str, Any]
) -> dict[str, Any]:
    """Validate catalog entries, and add their default types and kedro-viz metadata.

    Parameters
    ----------
    entries : dict[str, tuple[Path, Any]]
        Configuration file and entry, by dataset name.
    declared : dict[str, Any]
        Entries of the base environment. The follow-up references are added, as `Absent`.

    Returns
    -------
    dict[str, Any]
        Catalog configuration.

    Raises
    ------
    UserError
        If an entry is malformed, has a misspelled name or has an unsupported type.
    """
    absent = {name: {"type": "omicweave.datasets.Absent"} for name in REFERENCE_NAMES}
    entries = {name: (Path(), entry) for name, entry in absent.items()} | entries
    declared, catalog = absent | declared, {}
    for name, (file, entry) in entries.items():
        if entry is None and name in declared:
            entry = declared[name]
        if not isinstance(entry, dict):
            raise UserError(f"{file}: '{name}' must be a mapping: `{name}: {{filepath: ...}}`.")
        if name not in declared:
            if matches := get_close_matches(str(name).lower(), declared, 1, 0.8):
                raise UserError(f"{file}: no pipeline reads '{name}'. Did you mean '{matches[0]}'?")
            logger.warning("%s: no pipeline reads '%s'.", file, name)
        if name in DEFAULT_TYPES and entry is not declared.get(name):
            entry = _apply_default_type(f"{file}: '{name}'", entry, DEFAULT_TYPES[name])
            if entry["type"].endswith("FollowupReference"):
                entry |= {"entry_name": name}
        elif "type" not in entry:
            raise UserError(
                f"{file}: '{name}' is not an input dataset. Indent it if it is a key of the "
                f"previous entry; the input datasets are {', '.join(DEFAULT_TYPES)}."
            )
        # Previews are disabled by default, since most tables hold subject-level rows.
        viz = {
            "preview": False,
            "layer": _get_viz_metadata(declared.get(name, {})).get("layer", "raw"),
        }
        metadata = (entry.get("metadata") or {}) | {"kedro-viz": viz | _get_viz_metadata(entry)}
        catalog[name] = entry | {"metadata": metadata}
    return catalog


def _apply_default_type(context: str, entry: dict[str, Any], class_name: str) -> dict[str, Any]:
    """Return an input entry with its default type, rejecting incompatible types."""
    default_type = f"omicweave.datasets.{class_name}"
    entry_type = str(entry.get("type") or default_type)
    if entry_type.endswith(("Absent", "Artifact")):
        return entry
    if entry_type not in (default_type, class_name):
        if class_name in DATAFRAME_TYPES and not entry_type.startswith("omicweave."):
            return _wrap_frame_entry(entry | {"type": entry_type})
        raise UserError(
            f"{context} cannot have the type {entry_type}. Omit `type`, or use {default_type}."
        )
    if class_name not in ("Table", "Layers") and not entry.get("filepath"):
        keys = format_examples(entry, 9) or "no keys"
        raise UserError(f"{context} requires the key `filepath`; got {keys}.")
    model_keys = {"type", "filepath", "metadata", "sha256", "origin"}
    if class_name == "Model" and (unknown := entry.keys() - model_keys):
        raise UserError(
            f"{context} accepts only the key `filepath`; remove {format_examples(unknown)}."
        )
    return entry | {"type": default_type}


def _wrap_frame_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Wrap a kedro-datasets entry that has any of `FILE_KEYS`, which its class would reject."""
    if entry.keys().isdisjoint(FILE_KEYS):
        return entry
    outer = {key: entry[key] for key in ("metadata", "origin", "optional") if key in entry}
    inner = {key: value for key, value in entry.items() if key not in outer}
    return outer | {"type": "omicweave.datasets.VerifiedFrame", "dataset": inner}


def _get_viz_metadata(entry: dict[str, Any]) -> dict[str, Any]:
    return (entry.get("metadata") or {}).get("kedro-viz") or {}
