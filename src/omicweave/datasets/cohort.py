"""Datasets for a cohort's subject table, layers and gene identifiers."""

# Kedro evaluates the annotations of `load`, which name types that are imported lazily.
from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from kedro.io import AbstractDataset, DatasetError

from omicweave.core.errors import UserError
from omicweave.datasets.read_only import ReadOnlyDataset
from omicweave.parameters.base import ParameterError
from omicweave.parameters.catalog_options import LayerOptions, SubjectOptions, TableOptions

if TYPE_CHECKING:
    from omicweave.io.references import gene_names
    from omicweave.preprocessing.ingestion.sources import DataSource, FileOrLoader


class Table(ReadOnlyDataset):
    """Subject table, configured by the keys of `SubjectOptions`."""

    def load(self) -> DataSource[SubjectOptions]:
        """Return the source description; the `ingestion` pipeline reads the data."""
        return _build_source("subjects", self.resolved_keys, SubjectOptions)

    def iter_dataframes(self) -> Iterator[Any]:
        """Yield the tables loaded through nested Kedro datasets."""
        yield from (part() for part in self.load().parts if callable(part))


class Layers(ReadOnlyDataset):
    """Omics layers, listed under `members` with the keys of `LayerOptions`.

    Keys at the level of `members` are defaults for all layers.
    """

    def load(self) -> dict[str, DataSource[LayerOptions]]:
        """Return the source descriptions by layer name, reporting all invalid members at once."""
        defaults = dict(self.resolved_keys)
        members = defaults.pop("members", None)
        if not members or not isinstance(members, dict):
            example = "rna: {filepath: rna.csv, role: gene}"
            raise UserError(
                f"Catalog entry 'layers' requires the key `members`, such as `{example}`."
            )
        inputs, messages = {}, []
        for name, keys in members.items():
            keys = defaults | (keys if isinstance(keys, dict) else {"filepath": keys})
            try:
                inputs[str(name)] = _build_source(str(name), keys, LayerOptions)
            except UserError as error:
                messages.append(str(error))
        if messages:
            raise UserError(" ".join(messages))
        return inputs

    def iter_dataframes(self) -> Iterator[Any]:
        """Yield the tables loaded through nested Kedro datasets, in order of layer name."""
        for _, layer in sorted(self.load().items()):
            yield from (part() for part in layer.parts if callable(part))


class GeneNames(ReadOnlyDataset):
    """HGNC complete set, or a table with a `symbol` column and columns of other gene IDs."""

    supports_optional = True

    def load(self) -> gene_names.GeneSymbolResolver | None:
        """Return the symbol resolver, or None if the entry is optional and its file is missing."""
        from omicweave.io.references import gene_names

        if self.skip_reason:
            return None
        keys = dict(self.resolved_keys)
        filepath = keys.pop("filepath", None)
        options = _validate_options("gene_names", keys, TableOptions)
        if not isinstance(filepath, str):
            raise UserError("Catalog entry 'gene_names' requires the key `filepath`.")
        return gene_names.GeneSymbolResolver.from_file(filepath, **options.reader_kwargs)


def _build_source(
    name: str, keys: dict[str, Any], options_class: type[TableOptions]
) -> DataSource[Any]:
    """Build a source; a nested dataset entry may be under `filepath` or `dataset`, or inline."""
    from omicweave.preprocessing.ingestion.sources import DataSource

    keys = dict(keys)
    if "type" in keys:
        source: Any = {
            key: keys.pop(key) for key in list(keys) if key not in options_class.model_fields
        }
    else:
        source = keys.pop("filepath", None) or keys.pop("dataset", None)
    options = _validate_options(name, keys, options_class)
    if not source:
        raise UserError(f"Catalog entry {name!r} requires the key `filepath`.")
    sources = source if isinstance(source, list) else [source]
    return DataSource(name, [_make_file_or_loader(name, source) for source in sources], options)


def _make_file_or_loader(name: str, source: Any) -> FileOrLoader:
    def load() -> Any:
        try:
            return AbstractDataset.from_config(name, source).load()
        except DatasetError as error:
            raise UserError(f"Catalog entry {name!r}: {' '.join(str(error).split())}") from error

    return load if isinstance(source, dict) else str(source)


def _validate_options(name: str, keys: dict[str, Any], options_class: type[TableOptions]) -> Any:
    try:
        return options_class.model_validate(keys)
    except ParameterError as error:
        messages, valid_keys = (
            [],
            ["filepath", *options_class.model_fields, "sha256", "download_from"],
        )
        for detail in error.details:
            key = ".".join(map(str, detail["loc"]))
            if detail["type"] == "extra_forbidden":
                suggestions = get_close_matches(key, valid_keys, 1)
                hint = (
                    f"did you mean `{suggestions[0]}`?"
                    if suggestions
                    else f"valid keys: {', '.join(valid_keys)}"
                )
                messages.append(f"unknown key `{key}` ({hint})")
            else:
                messages.append(f"`{key}`: {detail['msg'].removeprefix('Value error, ')}")
        raise UserError(f"Catalog entry {name!r}: {'; '.join(messages)}.") from error
