"""Validation of all input files at the start of a run, since some are read only at its end."""

from collections.abc import Iterable
from pathlib import Path

from kedro.io import DataCatalog

from omicweave.core.errors import UserError
from omicweave.datasets import DEFAULT_TYPES
from omicweave.datasets.read_only import ReadOnlyDataset
from omicweave.datasets.references import ReferenceDataset


def validate_input_files(input_names: Iterable[str], catalog: DataCatalog) -> None:
    """Raise `UserError` for a missing file or a checksum mismatch among these catalog entries."""
    requested_names = set(input_names)
    sources = {
        name: dataset
        for name in DEFAULT_TYPES  # the cohort's entries come first
        if name in requested_names and isinstance(dataset := catalog.get(name), ReadOnlyDataset)
    }
    # Ingestion reports a cohort's missing files with its other errors, unless `origin` is set.
    missing_paths = {
        name: paths
        for name, source in sources.items()
        if not source.optional
        and (source.origin or isinstance(source, ReferenceDataset))
        and (paths := source.find_missing_paths())
    }
    if missing_paths:
        origins = {name: sources[name].origin for name in missing_paths}
        raise UserError(_format_missing_files(missing_paths, origins))
    for source in sources.values():
        source.resolved_keys  # noqa: B018 (verifies the checksums)


def _format_missing_files(
    missing_paths: dict[str, list[str]], origins: dict[str, str | None]
) -> str:
    """Describe the files that share the first entry's origin, and name the remaining entries."""
    origin = next(iter(origins.values()))
    names = [name for name in missing_paths if origins[name] == origin]
    if origin is None:
        files = [f"{path} ('{name}')" for name in names for path in missing_paths[name]]
        hint = "Correct the path in the catalog, or remove the entry."
    else:
        first_path, *other_paths = dict.fromkeys(Path(p) for n in names for p in missing_paths[n])
        files = [str(first_path)]
        files += [p.name if p.parent == first_path.parent else str(p) for p in other_paths]
        hint = f"Get {'them' if other_paths else 'it'} from {origin}."
    if remaining_names := [name for name in missing_paths if name not in names]:
        hint += f" The files of {', '.join(remaining_names)} are also missing."
    return f"No such file: {', '.join(files)}. {hint}"
