"""Path resolution, decompression and decoding of local and remote input files."""

import glob
import importlib
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from pathlib import Path, PurePath
from types import ModuleType
from typing import IO
from urllib.parse import unquote, urlsplit

import fsspec

from omicweave.core.errors import UserError
from omicweave.core.extras import format_install_command
from omicweave.core.storage.store import compute_file_hash

FilePath = str | os.PathLike[str]

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst")
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstd.ZstdError)


def is_url(filepath: FilePath) -> bool:
    """Return whether `filepath` is an HTTP, HTTPS or FTP URL."""
    return str(filepath).startswith(("http://", "https://", "ftp://"))


def get_local_path(filepath: FilePath) -> Path:
    """Return the local path of an existing file, or raise `UserError`.

    A URL is downloaded once into the cache directory, which $OMICWEAVE_CACHE overrides.
    """
    if is_url(filepath):
        from omicweave.io.download import download_file

        return download_file(str(filepath))
    path = Path(filepath).expanduser()
    if not path.is_file():
        raise UserError(f"{path}: no such file; correct its path in the catalog.")
    return path


def verify_checksum(filepath: FilePath, sha256: str) -> None:
    """Raise `UserError` unless the file has this digest. A URL is downloaded into the cache."""
    from omicweave.io.download import download_file, format_checksum_mismatch

    if is_url(filepath):
        download_file(str(filepath), sha256)
        return
    if "://" in str(filepath):
        raise UserError(f"{filepath}: `sha256` requires a local path or an http, https or ftp URL.")
    try:
        actual_sha256 = compute_file_hash(get_local_path(filepath))
    except OSError as error:
        raise make_read_error(filepath, error) from error
    if actual_sha256 != sha256:
        raise UserError(f"{filepath}: {format_checksum_mismatch(actual_sha256, sha256)}")


def find_first_file(candidates: Sequence[str], cache_absence: bool = False) -> str | None:
    """Return the first candidate that exists. Cached URLs take priority.

    Parameters
    ----------
    candidates : Sequence[str]
        Either local paths or URLs. A URL is tested by downloading it.
    cache_absence : bool, default=False
        Whether to record a URL with HTTP status 404 or 410, and not request it again.

    Returns
    -------
    str or None
        The candidate, or None if none exists.
    """
    if not any(map(is_url, candidates)):
        return next((path for path in candidates if Path(path).is_file()), None)
    from omicweave.io.download import RemoteFileNotFoundError, download_file, get_cache_path

    for url in sorted(candidates, key=lambda url: not get_cache_path(url).exists()):
        cache_path = get_cache_path(url)
        absence_marker = cache_path.with_name(f"{cache_path.name}.absent")
        if cache_absence and absence_marker.exists() and not cache_path.exists():
            continue
        try:
            download_file(url)
        except RemoteFileNotFoundError as error:
            if cache_absence and error.is_absent:
                absence_marker.touch()
        else:
            return url
    return None


def expand_glob(filepath: str) -> list[str]:
    """Return the unordered matches of a `*` pattern; empty for a URL or a name without `*`."""
    if is_url(filepath) or "*" not in PurePath(filepath).name:
        return []
    return glob.glob(glob.escape(filepath).replace("[*]", "*"))  # noqa: PTH207


def get_file_name(filepath: FilePath) -> str:
    """Return the last component of a path or of a URL's path."""
    return PurePath(unquote(urlsplit(str(filepath)).path) if is_url(filepath) else filepath).name


def get_file_format(filepath: FilePath) -> str:
    """Return the lowercase extension, ignoring a compression suffix: "tsv" for rna.TSV.gz."""
    name = PurePath(get_file_name(filepath).lower())
    if name.suffix in COMPRESSION_SUFFIXES:
        name = name.with_suffix("")
    return name.suffix.lstrip(".")


@contextmanager
def open_binary(filepath: FilePath) -> Iterator[IO[bytes]]:
    """Open a file for binary reading, inferring the compression from its extension."""
    path = get_local_path(filepath)
    try:
        with fsspec.open(str(path), "rb", compression="infer", expand=False) as file:
            yield file
    except _READ_ERRORS as error:
        raise make_read_error(filepath, error) from error


def read_text(filepath: FilePath, encoding: str | None = None) -> str:
    """Read and decode a file, decompressing it if necessary.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    encoding : str, optional
        Text encoding. By default UTF-8, or the encoding of the byte-order mark.

    Returns
    -------
    str
        File content.

    Raises
    ------
    UserError
        If the file cannot be read or decoded.
    """
    with open_binary(filepath) as file:
        data = file.read()
    try:
        return data.decode(encoding or json.detect_encoding(data))
    except LookupError as error:
        raise UserError(f"{get_file_name(filepath)}: {error}; correct `encoding`.") from error
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{get_file_name(filepath)}, line {line_number}: not {error.encoding.upper()} text; "
            "save the file as UTF-8, or set `encoding` (such as `encoding: cp1252`)."
        ) from error


def make_read_error(filepath: FilePath, error: Exception) -> UserError:
    """Wrap a parser's `error` in a single-line `UserError` that names the file."""
    cause = " ".join(str(error).split())
    return UserError(
        f"{get_file_name(filepath)}: cannot be read ({cause}); the file is truncated, or its "
        "format does not match its extension."
    )


def import_optional_dependency(module: str, extra: str, filepath: FilePath) -> ModuleType:
    """Import a module that is required to read `filepath`.

    Parameters
    ----------
    module : str
        Module name.
    extra : str
        Package extra that installs the module.
    filepath : str or path-like
        File to name in the error message.

    Returns
    -------
    ModuleType
        The imported module.

    Raises
    ------
    UserError
        If the import fails. The message includes the installation command.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"reading this format requires {module}; run: {format_install_command(extra)}"
        raise UserError(f"{get_file_name(filepath)}: {message}") from error
