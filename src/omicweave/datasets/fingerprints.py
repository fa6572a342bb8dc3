"""Content hashes of parameters and catalog inputs, used to detect stale results."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from kedro.io import AbstractDataset
from pydantic_core import to_jsonable_python

from omicweave.core.storage.store import compute_file_hash
from omicweave.datasets.entry_paths import map_paths
from omicweave.datasets.input_files import list_files
from omicweave.datasets.read_only import ReadOnlyDataset
from omicweave.io.files import get_file_name, get_local_path, is_url
from omicweave.io.genotypes.plink import find_sidecar_files

LOCATION_KEYS = ("filepath", "path", "credentials")


def compute_value_fingerprint(value: Any) -> str:
    """Return the SHA-256 digest of the key-sorted JSON serialization of `value`."""
    text = json.dumps(to_jsonable_python(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def compute_input_fingerprint(entry: dict[str, Any], dataset: AbstractDataset | None) -> str:
    """Hash a catalog entry's keys, its files and the tables of its Kedro datasets.

    Parameters
    ----------
    entry : dict[str, Any]
        Catalog configuration of the input.
    dataset : AbstractDataset or None
        Dataset built from `entry`, or None to hash only the keys and files.

    Returns
    -------
    str
        Hexadecimal SHA-256 digest.
    """
    frames: Iterable[Any] = []
    keys = {key: value for key, value in entry.items() if key != "metadata"}
    if isinstance(dataset, ReadOnlyDataset):
        keys = {"type": entry.get("type")} | dataset.resolved_keys
        frames = dataset.iter_dataframes()
    elif dataset is not None:
        frames = [dataset.load()]
    files = map_paths(_drop_location_keys(keys), _hash_files)
    return compute_value_fingerprint([files, *map(_hash_dataframe, frames)])


def _drop_location_keys(config: Any) -> Any:
    """Drop `LOCATION_KEYS` from third-party datasets, which are identified by their content."""
    if isinstance(config, list):
        return list(map(_drop_location_keys, config))
    if not isinstance(config, dict):
        return config
    excluded_keys = LOCATION_KEYS if str(config.get("type")).endswith("Dataset") else ()
    return {
        key: _drop_location_keys(item) for key, item in config.items() if key not in excluded_keys
    }


def _hash_files(location: str) -> list[tuple[str, str]]:
    """Return the name and hash of each file of a path, pattern, directory or URL.

    Names are included because they can carry data, such as a tissue. A download and a local copy of
    it give the same result.
    """
    files = sorted(list_files(location, find_sidecar_files), key=Path)
    return [
        (get_file_name(file), compute_file_hash(get_local_path(file)))
        for file in files
        if is_url(file) or Path(file).is_file()
    ]


def _hash_dataframe(frame: Any) -> tuple[list[str], str] | None:
    if not isinstance(frame, pd.DataFrame):
        return None  # the reader reports the invalid type
    row_hashes = pd.util.hash_pandas_object(frame, categorize=False).to_numpy()
    return list(map(str, [frame.index.name, *frame])), hashlib.sha256(row_hashes).hexdigest()
