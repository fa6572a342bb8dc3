"""Base class and simple types of the read-only input datasets."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from kedro.io import AbstractDataset, DatasetError

from omicweave.core.errors import UserError
from omicweave.datasets.entry_paths import list_paths

FILE_KEYS = ("sha256", "download_from", "origin", "optional")
"""Catalog keys that `ReadOnlyDataset` handles and does not pass to a reader."""

logger = logging.getLogger(__name__)


class ReadOnlyDataset(AbstractDataset[None, Any]):
    """Base class of the input datasets; subclasses implement `load` using `resolved_keys`.

    Parameters
    ----------
    filepath : str, list or dict, optional
        Path, pattern, URL or nested dataset entry, or a list of them.
    metadata : dict, optional
        Metadata for Kedro plugins, such as the kedro-viz layer.
    origin : str, optional
        Where to obtain a missing file, for error messages.
    optional : bool, default=False
        Whether a missing file is skipped. Requires `supports_optional`.
    **keys
        `sha256`, `download_from` and the reader's arguments.
    """

    supports_optional: ClassVar[bool] = False

    def __init__(
        self,
        filepath: Any = None,
        metadata: dict[str, Any] | None = None,
        origin: str | None = None,
        optional: bool = False,
        **keys: Any,
    ) -> None:
        self.filepath = filepath if isinstance(filepath, str) else None
        self.metadata = metadata
        self.origin = origin
        self.optional = optional
        self._keys = keys if filepath is None else {"filepath": filepath} | keys

    def find_missing_paths(self) -> list[str]:
        """Return the local paths that do not exist and have no `download_from`."""
        from omicweave.datasets.input_files import is_missing, locate_files

        return list(filter(is_missing, list_paths(locate_files(self._keys))))

    @cached_property
    def skip_reason(self) -> str | None:
        """Reason for skipping an `optional` entry, or None. Logged on first access."""
        from omicweave.io.files import get_file_name

        if self.optional is False:
            return None
        if self.optional is not True or not self.supports_optional:
            raise UserError(
                f"{type(self).__name__} entry: optional={self.optional!r} is not supported; "
                "only reference files and `gene_names` accept `optional: true`."
            )
        if not (paths := self.find_missing_paths() or self._find_missing_urls()):
            return None
        hint = f" Get it from {self.origin}." if self.origin else ""
        logger.warning("Skipped the optional file %s, which is missing.%s", paths[0], hint)
        return f"The optional file {get_file_name(paths[0])} is missing.{hint}"

    def _find_missing_urls(self) -> list[str]:
        from omicweave.datasets.input_files import locate_files, verify_files
        from omicweave.io.download import RemoteFileNotFoundError
        from omicweave.io.files import get_local_path, is_url

        try:
            if any(map(is_url, list_paths(locate_files(self._keys)))):
                for url in filter(is_url, list_paths(verify_files(self._keys))):
                    get_local_path(url)
        except RemoteFileNotFoundError as error:
            return [error.url]
        return []

    @cached_property
    def resolved_keys(self) -> dict[str, Any]:
        """Reader arguments after checksum verification; empty if the entry is skipped."""
        from omicweave.datasets.input_files import verify_files

        return {} if self.skip_reason else verify_files(self._keys)

    def iter_dataframes(self) -> Iterator[Any]:
        """Yield the tables loaded through nested Kedro datasets, such as database tables."""
        yield from ()

    def save(self, data: None) -> None:
        """Raise `DatasetError`, since the dataset is read-only."""
        raise DatasetError(f"{type(self).__name__} datasets are read-only.")

    def _exists(self) -> bool:
        return True

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self.filepath}


class Absent(ReadOnlyDataset):
    """Placeholder for an optional input that is not configured."""

    def load(self) -> None:
        """Return None."""


class VerifiedFrame(ReadOnlyDataset):
    """Wrapper that adds `sha256` and `download_from` to the kedro-datasets entry `dataset`."""

    def load(self) -> Any:
        """Verify the files and load the wrapped dataset."""
        return AbstractDataset.from_config("dataset", self.resolved_keys["dataset"]).load()

    def iter_dataframes(self) -> Iterator[Any]:
        """Yield the table of the wrapped dataset."""
        yield self.load()


class Model(ReadOnlyDataset):
    """Directory of a saved model, such as a copy of results/model or results/macbxdp_model."""

    def load(self) -> Any:
        """Load the fitted model."""
        from omicweave.predict import load_model

        return load_model(str(self.resolved_keys["filepath"]))
