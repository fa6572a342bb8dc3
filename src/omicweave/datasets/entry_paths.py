"""Traversal of the paths in a catalog entry."""

from collections.abc import Callable
from typing import Any

PATH_KEYS = ("filepath", "path", "genes", "samples", "publish")
NAME_MAPPING_KEYS = ("where", "missing", "columns", "sha256")
"""Keys of mappings in which a key such as `path` is a column or file name."""


def map_paths(config: Any, transform: Callable[..., Any], parent_key: str = "") -> Any:
    """Return a copy of a configuration with a function applied to each path.

    Parameters
    ----------
    config : Any
        Catalog, entry or nested value.
    transform : Callable[..., Any]
        Called with each path; its result replaces the path.
    parent_key : str
        Key under which `config` is stored, set during recursion.
    """
    if isinstance(config, dict) and parent_key not in NAME_MAPPING_KEYS:
        # Keys under `members` are arbitrary layer names, whose value may be a bare path.
        return {
            key: map_paths(item, transform, "filepath" if parent_key == "members" else key)
            for key, item in config.items()
        }
    if isinstance(config, list):
        return [map_paths(item, transform, parent_key) for item in config]
    return transform(config) if parent_key in PATH_KEYS and isinstance(config, str) else config


def list_paths(config: Any) -> list[str]:
    """Return the distinct paths, patterns and URLs in `config`, in order."""
    paths: list[str] = []
    map_paths(config, paths.append)
    return list(dict.fromkeys(paths))
