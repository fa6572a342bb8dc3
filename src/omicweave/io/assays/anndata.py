"""Readers of AnnData and MuData, in memory or in .h5ad and .h5mu files."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.files import (
    FilePath,
    get_file_format,
    get_file_name,
    get_local_path,
    import_optional_dependency,
    make_read_error,
)
from omicweave.io.raw_layer import RawLayer, validate_matrix_size
from omicweave.io.references.gene_names import SYMBOL_COLUMN_PATTERN


@runtime_checkable
class AnnotatedData(Protocol):
    """An `AnnData` or a `MuData`, recognized without importing either optional package."""

    @property
    def obs_names(self) -> pd.Index:
        """Sample IDs."""


def is_annotated_data(source: object) -> bool:
    """Return whether `source` is an `AnnData`, a `MuData` or the path of one."""
    if isinstance(source, str):
        return get_file_format(source) in ("h5ad", "h5mu")
    return isinstance(source, AnnotatedData)


def read_obs(source: FilePath | AnnotatedData) -> pd.DataFrame:
    """Return the `obs` table, of a MuData the shared one, with its index named `obs_names`."""
    with _open_elements(source) as (elements, read_element):
        return read_element(elements["obs"]).rename_axis("obs_names")


def read_anndata(
    source: FilePath | AnnotatedData,
    modality: str,
    matrix: str | None = None,
    id: str | None = None,
) -> RawLayer:
    """Read one matrix from an AnnData or a MuData.

    Parameters
    ----------
    source : str, path-like, AnnData or MuData
        Local path, URL or object. The result shares no memory with an object.
    modality : str
        MuData modality to read; ignored if there is only one. Names an object in messages.
    matrix : str, optional
        Key in `layers`. By default `X` is read.
    id : str, optional
        Column of `obs` with the sample IDs. By default the index of `obs` is used.

    Returns
    -------
    RawLayer
        Dense float32 values of shape (n_samples, n_features). Features have a `gene` column if
        `var` has a column of gene symbols.

    Raises
    ------
    UserError
        If `source` is unreadable or too large, or `modality`, `matrix` or `id` is not in it.
    """
    name = modality if isinstance(source, AnnotatedData) else get_file_name(source)
    with _open_elements(source) as (elements, read_element):
        if modalities := list(elements.get("mod", [])):
            modality = modalities[0] if len(modalities) == 1 else modality
            _validate_option(name, "modality", modality, modalities)
            elements = elements["mod"][modality]
        obs, var = read_element(elements["obs"]), read_element(elements["var"])
        validate_matrix_size(name, len(obs), len(var))
        _validate_option(name, "id", id, list(obs))
        _validate_option(name, "matrix", matrix, list(filter(None, elements.get("layers", []))))
        element = elements["layers"][matrix] if matrix else elements.get("X")
        if element is None or (values := read_element(element)) is None:
            raise UserError(f"{name}: it has no X; set `matrix` to a key of `layers`.")
    values = values.to_memory() if hasattr(values, "to_memory") else values  # backed and sparse
    values = values.toarray() if hasattr(values, "toarray") else values
    features = pd.DataFrame(index=var.index.astype(str).rename(None))
    for column in [column for column in var if SYMBOL_COLUMN_PATTERN.fullmatch(str(column))][:1]:
        features["gene"] = var[column].astype("string").fillna("").to_numpy(object)
    samples = (obs[id] if id else obs.index).astype(str).to_numpy(object)
    copy = isinstance(source, AnnotatedData) or None
    return RawLayer(name, samples, features, np.array(values, np.float32, copy=copy))


@contextmanager
def _open_elements(source: FilePath | AnnotatedData) -> Iterator[tuple[Any, Callable[[Any], Any]]]:
    """Yield a mapping in anndata's on-disk layout, and the function that reads an element."""
    if isinstance(source, AnnotatedData):
        yield _get_elements(source), lambda element: element
        return
    path = get_local_path(source)
    anndata = import_optional_dependency("anndata", "anndata", source)
    h5py = import_optional_dependency("h5py", "anndata", source)
    try:
        with h5py.File(path) as file, warnings.catch_warnings(action="ignore"):
            yield file, anndata.io.read_elem
    except (OSError, KeyError) as error:
        raise make_read_error(source, error) from error


def _get_elements(data: Any) -> dict[str, Any]:
    if hasattr(data, "mod"):
        return {"obs": data.obs, "mod": {key: _get_elements(v) for key, v in data.mod.items()}}
    return {key: getattr(data, key) for key in ("obs", "var", "X", "layers")}


def _validate_option(name: str, key: str, value: str | None, choices: list[str]) -> None:
    if value is not None and value not in choices:
        raise UserError(f"{name}: {key}={value!r} not found; choose {format_examples(choices, 8)}.")
