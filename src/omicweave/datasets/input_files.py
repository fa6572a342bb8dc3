"""Resolution of the catalog keys `download_from` and `sha256`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.datasets.entry_paths import list_paths, map_paths
from omicweave.io.files import expand_glob, get_file_name, get_local_path, is_url, verify_checksum
from omicweave.io.genotypes.plink import get_sidecar_paths

NESTED_ENTRY_KEYS = ("filepath", "dataset", "join", "samples")

type Checksums = list[tuple[str, str]]
"""Pairs of a path or URL and its expected SHA-256."""


def list_files(location: str, list_sidecars: Callable[[str], list[str]]) -> list[str]:
    """Expand a path, pattern, directory or URL into its files and their PLINK sidecar files."""
    if not is_url(location) and Path(location).is_dir():
        return [file.as_posix() for file in Path(location).rglob("*") if file.is_file()]
    files = expand_glob(location) or [location]
    return [path for file in files for path in (file, *list_sidecars(file))]


def is_missing(location: str) -> bool:
    """Return whether `location` is a local path or pattern that matches nothing."""
    return "://" not in location and not (Path(location).exists() or expand_glob(location))


def locate_files(entry: dict[str, Any]) -> dict[str, Any]:
    """Return `entry` without the file keys, and with missing paths as `download_from` URLs."""
    return _resolve_entry(entry, None, verify=False)


def verify_files(entry: dict[str, Any]) -> dict[str, Any]:
    """Return `locate_files(entry)`, after checking each `sha256`; URLs with one are downloaded."""
    return _resolve_entry(entry, None, verify=True)


def _resolve_entry(entry: Any, base_url: str | None, verify: bool) -> Any:
    if isinstance(entry, list):
        return [_resolve_entry(item, base_url, verify) for item in entry]
    if not isinstance(entry, dict):
        return entry
    entry = dict(entry)
    base_url, sha256 = entry.pop("download_from", None) or base_url, entry.pop("sha256", None)
    for key in entry.keys() & NESTED_ENTRY_KEYS:
        entry[key] = _resolve_entry(entry[key], base_url, verify)
    if isinstance(members := entry.get("members"), dict):
        entry["members"] = {
            name: _resolve_entry(member, base_url, verify) for name, member in members.items()
        }
    if base_url:
        entry = map_paths(entry, lambda path: _select_location(path, base_url))
    if verify and sha256 is not None:
        checksums = dict(_match_checksums(entry, sha256))
        for location, digest in checksums.items():
            verify_checksum(location, digest)
        entry = _use_verified_copies(entry, set(checksums))
    return entry


def _select_location(path: str, base_url: str) -> str:
    if "*" in get_file_name(path) or not is_missing(path):
        return path
    if not is_url(base_url):
        raise UserError(
            f"{path}: no such file, and download_from={base_url!r} is not an http, https or ftp "
            "URL; correct it, or the global `download_mirror`."
        )
    return f"{str(base_url).rstrip('/')}/{quote(get_file_name(path))}"


def _match_checksums(entry: dict[str, Any], sha256: Any) -> Checksums:
    """Pair files with `sha256`: one digest for a single file, or a mapping by file name."""
    if not isinstance(sha256, dict):
        locations = list_paths({"filepath": entry.get("filepath")})
        files = [file for path in locations for file in list_files(path, lambda _: [])]
        if len(files) != 1:
            raise UserError(
                f"`sha256` is a single digest, but `filepath` matches {len(files)} files; "
                "use a mapping: `sha256: {<file name>: <digest>, ...}`."
            )
        return [(files[0], _parse_digest(files[0], sha256))]
    files = [file for path in list_paths(entry) for file in list_files(path, get_sidecar_paths)]
    checksums = []
    for name, digest in sha256.items():
        matches = [file for file in files if _get_path_component(file).endswith(f"/{name}")]
        if not matches:
            raise UserError(
                f"`sha256` names {name!r}, which is not among the entry's files "
                f"({format_examples(map(get_file_name, files), 6)}); correct the name."
            )
        checksums += [(file, _parse_digest(file, digest)) for file in matches]
    return checksums


def _get_path_component(location: str) -> str:
    if is_url(location):
        return unquote(urlsplit(location).path)
    return Path(location).absolute().as_posix()


def _parse_digest(location: str, digest: Any) -> str:
    if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
        raise UserError(
            f"{get_file_name(location)}: sha256={digest!r} is not a SHA-256 digest; expected a "
            "quoted string of 64 hexadecimal digits, as printed by `sha256sum`."
        )
    return digest.strip().lower()


def _use_verified_copies(config: Any, verified_locations: set[str]) -> Any:
    """Replace verified URLs in third-party datasets with cache paths, to avoid a new download."""
    if isinstance(config, list):
        return [_use_verified_copies(item, verified_locations) for item in config]
    if not isinstance(config, dict):
        return config
    if "type" in config:
        return map_paths(
            config, lambda path: str(get_local_path(path)) if path in verified_locations else path
        )
    return {key: _use_verified_copies(item, verified_locations) for key, item in config.items()}
