"""Cached downloads with retries. A file enters the cache only after validation."""

import ftplib
import gzip
import hashlib
import logging
import os
import re
import shutil
import zlib
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from urllib.parse import quote, unquote, urlsplit

import pooch
import requests
import urllib3

from omicweave.core.errors import UserError

RETRY_COUNT = 3
TIMEOUT_SECONDS = 30
CHUNK_BYTES = 2**20
RETRIED_STATUS_CODES = (408, 429, 500, 502, 503, 504)
ABSENT_STATUS_CODES = (404, 410)
NOT_FOUND_STATUS_CODES = (403, *ABSENT_STATUS_CODES)  # S3 answers 403 for a key that does not exist
GZIP_MAGIC = b"\x1f\x8b"

_HTML_START = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|!--|html|head|body|meta|script|form)",
    re.IGNORECASE,
)
_UNTERMINATED_TEXT = re.compile(rb"[\t\r\n -~]*[\t -~]")
_paths_downloaded_by_process: set[Path] = set()

logger = logging.getLogger(__name__)


class RemoteFileNotFoundError(UserError):
    """The server responded, and does not provide the file."""

    url: str
    """The requested URL, without credentials."""
    is_absent: bool
    """Whether the HTTP status is in `ABSENT_STATUS_CODES`; otherwise access may be denied."""


def get_cache_path(url: str) -> Path:
    """Return the path at which `url` is cached, whether or not it has been downloaded."""
    cache_root = Path(os.environ.get("OMICWEAVE_CACHE") or pooch.os_cache("omicweave"))
    name = quote(PurePosixPath(unquote(urlsplit(url).path)).name, safe="")[-150:]
    url_digest = hashlib.sha256(url.encode()).hexdigest()[:32]
    # Release 0.2.0 wrote unvalidated files directly into `cache_root`; they are never read.
    return cache_root.expanduser().resolve() / "downloads" / f"{url_digest}-{name}"


def download_file(url: str, sha256: str | None = None) -> Path:
    """Return the cached copy of `url`, downloading it if it is absent or differs from `sha256`.

    A file whose completeness neither HTTP nor `sha256` establishes is not reused by later
    processes.

    Parameters
    ----------
    url : str
        HTTP, HTTPS or FTP URL.
    sha256 : str, optional
        Expected hexadecimal digest.

    Returns
    -------
    Path
        Path of the cached file.

    Raises
    ------
    UserError
        If the download fails or the checksum differs. The subclass `RemoteFileNotFoundError` is
        raised if the server does not provide the file.
    """
    path = get_cache_path(url)
    downloader = _Downloader(sha256, path.with_name(f"{path.name}.unverified"))
    pooch.get_logger().setLevel(logging.ERROR)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    cache = pooch.Pooch(
        path.parent, "", {path.name: sha256}, {path.name: url}, retry_if_failed=RETRY_COUNT
    )
    try:
        if not sha256 and path not in _paths_downloaded_by_process and downloader.marker.exists():
            path.unlink(missing_ok=True)
        cache.fetch(path.name, downloader=downloader)
        if downloader.marker.exists() and (sha256 or downloader.is_verified):
            downloader.marker.unlink(missing_ok=True)
    except _ChecksumError as error:
        raise UserError(f"{_redact_url(url)}: {error}") from error
    except (OSError, EOFError, ValueError, ftplib.Error) as error:
        message = (
            f"{_redact_url(url)}: the download failed ({_describe_error(error)}); download the "
            "file manually and specify its path."
        )
        if not isinstance(error, _NotFoundError | ftplib.error_perm):
            raise UserError(message) from error
        not_found_error = RemoteFileNotFoundError(message)
        not_found_error.url = _redact_url(url)
        not_found_error.is_absent = isinstance(error, _AbsentError)
        raise not_found_error from error
    _paths_downloaded_by_process.add(path)
    return path


def format_checksum_mismatch(actual: str, expected: str) -> str:
    """Format the error message for a file whose SHA-256 digest is `actual`, not `expected`."""
    return (
        f"checksum mismatch: its SHA-256 is {actual}, but the catalog's `sha256` is {expected}. "
        "The file is corrupt or another version; replace it, or correct `sha256`."
    )


# pooch retries `ValueError` and `requests.RequestException`; these are not retried.
class _NotFoundError(OSError):
    pass


class _AbsentError(_NotFoundError):
    pass


class _ChecksumError(OSError):
    pass


class _Downloader:
    """A pooch downloader that validates the response. pooch calls it once per attempt."""

    def __init__(self, sha256: str | None, marker: Path) -> None:
        self.sha256 = sha256
        self.marker = marker
        self.is_verified = False
        self._previous_digest: str | None = None

    def __call__(self, url: str, output_file: str, cache: pooch.Pooch) -> None:
        path = Path(output_file)
        if urlsplit(url).scheme == "ftp":
            pooch.FTPDownloader(timeout=TIMEOUT_SECONDS)(url, output_file, cache)
            has_length = True  # the server confirms a complete transfer on the control connection
        else:
            has_length = _download_http(url, path)
        _validate_content(path)
        if self.sha256 or not has_length:
            digest = pooch.file_hash(output_file)
            is_repeated, self._previous_digest = digest == self._previous_digest, digest
            if self.sha256 and digest != self.sha256:
                if has_length or is_repeated:
                    raise _ChecksumError(format_checksum_mismatch(digest, self.sha256))
                raise ValueError("the response has no Content-Length, and differs from `sha256`")
            if not self.sha256:
                self._accept_unverified(url, path, is_repeated)
        self.is_verified = has_length or bool(self.sha256)
        logger.info("Downloaded %s", _redact_url(url))

    def _accept_unverified(self, url: str, path: Path, is_repeated: bool) -> None:
        """Without a length, a dropped connection is indistinguishable from the end of the file."""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 256))
            ends_within_line = _UNTERMINATED_TEXT.fullmatch(file.read())
        if ends_within_line or not is_repeated:
            raise ValueError(
                "the response has no Content-Length and appears truncated; `sha256` can verify it"
            )
        self.marker.touch()
        logger.warning(
            "%s: the server sends no Content-Length, so each run downloads the file again. Add "
            "`sha256` to its catalog entry to verify and cache it.",
            _redact_url(url),
        )


def _download_http(url: str, path: Path) -> bool:
    """Write the response body to `path`, and return whether HTTP delimits its length."""
    headers = {"Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = f"{response.status_code} {response.reason}"
        if response.status_code in RETRIED_STATUS_CODES:
            raise ValueError(status)
        if response.status_code in ABSENT_STATUS_CODES:
            raise _AbsentError(status)
        if response.status_code != requests.codes.ok:
            is_not_found = response.status_code in NOT_FOUND_STATUS_CODES
            raise (_NotFoundError if is_not_found else OSError)(status)
        # Servers label a stored gzip file with `Content-Encoding: gzip`; decoding would alter it.
        is_encoded = "gzip" in response.headers.get("Content-Encoding", "").lower()
        keep_encoding = is_encoded and urlsplit(url).path.lower().endswith((".gz", ".bgz"))
        try:
            with path.open("wb") as file:
                file.writelines(response.raw.stream(CHUNK_BYTES, decode_content=not keep_encoding))
            if keep_encoding:
                _remove_outer_gzip(path)
        except (urllib3.exceptions.HTTPError, EOFError, zlib.error) as error:
            raise ValueError("the response is truncated or corrupt") from error
        is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
        return is_chunked or "Content-Length" in response.headers


def _remove_outer_gzip(path: Path) -> None:
    """Decode the file in place if the server has compressed a gzip file a second time."""
    with TemporaryFile(dir=path.parent) as decoded:
        with gzip.open(path) as file:
            if not file.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC):
                return
            shutil.copyfileobj(file, decoded)
        decoded.seek(0)
        with path.open("wb") as output:
            shutil.copyfileobj(decoded, output)


def _validate_content(path: Path) -> None:
    with path.open("rb") as file:
        first_bytes = file.read(4096)
    if not first_bytes:
        raise ValueError("the response is empty")
    if _HTML_START.match(first_bytes):  # Content-Type is unreliable: scripts send CSV as text/html
        raise _NotFoundError("the response is an HTML page, such as a sign-in page")


def _describe_error(error: BaseException) -> str:
    """Return the root cause of a connection error, whose own message repeats the URL's query."""
    if isinstance(error, requests.RequestException):
        while cause := error.__cause__ or error.__context__:
            error = cause
    return " ".join(str(error).split())


def _redact_url(url: str) -> str:
    """Remove the user information and query, which may hold credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
