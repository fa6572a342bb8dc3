"""Versioned dataset for the results that pipelines exchange."""

import base64
import json
import logging
from pathlib import Path, PurePosixPath
from typing import Any, NewType

import pandas as pd
from kedro.io import AbstractVersionedDataset, Version
from kedro.io.core import generate_timestamp

from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.io.export import copy_atomically, export_result, write_atomically

LINEAGE_FILE = "lineage.json"
MAX_PREVIEW_ROWS = 500

# kedro-viz selects a renderer by the name of the return type of `preview`.
TablePreview = NewType("TablePreview", dict)
ImagePreview = NewType("ImagePreview", str)

logger = logging.getLogger(__name__)


class Artifact(AbstractVersionedDataset[Any, Any]):
    """Versioned dataset of any value that `core.storage` supports, with a lineage record.

    Versions are written atomically. An instance is pinned to the version that it last saved, or
    else to the latest version at first access, so concurrent runs never read each other's results.

    Parameters
    ----------
    filepath : str
        Directory that holds the versions.
    publish : str, optional
        Path of a human-readable export of the latest version. If set, each version's directory
        also holds its export.
    version : Version, optional
        Load and save versions.
    metadata : dict, optional
        Metadata for Kedro plugins.
    """

    versioned = True

    def __init__(
        self,
        filepath: str,
        publish: str | None = None,
        version: Version | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self._pinned_version, self._planned_version = version or Version(None, None)
        super().__init__(
            PurePosixPath(filepath),
            Version(None, self._planned_version),
            exists_function=_has_lineage_file,
            glob_function=self._list_loadable_paths,
        )
        self.directory = Path(filepath)
        self.publish_path = Path(publish) if publish else None
        self.metadata = metadata
        self.pending_lineage: dict[str, Any] = {}
        """Lineage record that the next `save` writes."""
        self.is_stale = False
        """If true, `exists` returns False until the next `save`."""

    def load(self) -> Any:
        """Load the pinned version."""
        return store.load(self._resolve_load_path())

    def save(self, data: Any) -> None:
        """Save `data` as a new version, publish it if it is the latest, and pin it."""
        version = self.resolve_save_version()
        with write_atomically(self.directory / version) as temporary_path:
            data_path = temporary_path / self.directory.name
            store.save(data, data_path)
            digest = store.compute_file_hash(data_path / store.STRUCTURE_FILE)
            lineage = {"sha256": digest} | self.pending_lineage
            (temporary_path / LINEAGE_FILE).write_text(json.dumps(lineage, indent=1), "utf-8")
            if self.publish_path:
                export_result(data, self._build_export_path(temporary_path))
            # Publish before committing the version, so that a resumed run leaves no stale copy.
            if self.publish_path and version >= self._get_latest_version():
                if isinstance(data, Skipped) and self.publish_path.exists():
                    logger.warning(
                        "%s is removed. %s Earlier versions are in %s.",
                        *(self.publish_path, data.reason, self.directory),
                    )
                copy_atomically(self._build_export_path(temporary_path), self.publish_path)
        self._pinned_version, self.is_stale = version, False

    def get_export_path(self) -> Path:
        """Return the path of the human-readable export of the pinned version."""
        directory = self._resolve_load_path().parent
        is_latest = directory.name == self._get_latest_version()
        return (
            self.publish_path
            if self.publish_path and is_latest
            else self._build_export_path(directory)
        )

    def restore_published_copy(self) -> None:
        """Republish the pinned version if `publish_path` has been deleted."""
        if self.publish_path and not self.publish_path.exists():
            export_path = self._build_export_path(self._resolve_load_path().parent)
            copy_atomically(export_path, self.publish_path)

    def lineage(self) -> dict[str, Any] | None:
        """Return the lineage record of the pinned version, or None if the dataset is missing."""
        if not self.exists():
            return None
        return json.loads(self._resolve_load_path().with_name(LINEAGE_FILE).read_bytes())

    def list_versions(self, full_path: bool = True) -> list[str]:
        """List the complete versions, latest first, as paths or as version strings."""
        files = self.directory.glob(f"[!.]*/{LINEAGE_FILE}")
        versions = sorted((file.parent.name for file in files), reverse=True)
        return [str(self._build_path(version)) for version in versions] if full_path else versions

    def resolve_load_version(self) -> str:
        """Return the version that `load` reads; it stays pinned after `release`."""
        self._pinned_version = super().resolve_load_version()
        return self._pinned_version

    def resolve_save_version(self) -> str:
        """Return the catalog's save version, or a new timestamp if that version exists."""
        while not self._planned_version or (self.directory / self._planned_version).exists():
            self._planned_version = generate_timestamp()
        return self._planned_version

    def preview(self) -> TablePreview:
        """Return the first `MAX_PREVIEW_ROWS` rows for kedro-viz."""
        table = self.load()
        if isinstance(table, Skipped):
            table = pd.DataFrame({"skipped": [table.reason]})
        preview_json = table.head(MAX_PREVIEW_ROWS).to_json(orient="split", double_precision=4)
        return TablePreview(json.loads(preview_json))

    def _build_export_path(self, version_directory: Path) -> Path:
        return version_directory / "results" / (self.publish_path or self.directory).name

    def _get_latest_version(self) -> str:
        return max(self.list_versions(full_path=False), default="")

    def _build_path(self, version: str) -> Path:
        return self.directory / version / self.directory.name

    def _resolve_load_path(self) -> Path:
        return self._build_path(self.resolve_load_version())

    def _list_loadable_paths(self, pattern: str) -> list[str]:
        """List the paths from which Kedro selects the latest, ignoring the unescaped `pattern`."""
        versions = self.list_versions(full_path=False)
        return [str(self._build_path(v)) for v in versions if self._pinned_version in (None, v)]

    def _exists(self) -> bool:
        return not self.is_stale and self._resolve_load_path().exists()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self.directory, "publish": self.publish_path}


class FigureArtifact(Artifact):
    """Artifact of PNG bytes."""

    def preview(self) -> ImagePreview:  # type: ignore[override]
        """Return the base64-encoded image for kedro-viz."""
        png = self.load()
        return ImagePreview("" if isinstance(png, Skipped) else base64.b64encode(png).decode())


def _has_lineage_file(path: str) -> bool:
    return Path(path).with_name(LINEAGE_FILE).exists()
