"""Conversion between Python values and a JSON structure with a dictionary of arrays.

A node of the structure is a scalar, a list, or a JSON object whose single key names its encoding.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.layer import BedFile
from omicweave.core.storage.fields import FieldError, construct_object, get_fields
from omicweave.core.storage.migrations import migrate_fields, migrate_untagged_object
from omicweave.core.storage.registry import STORED_TYPES, get_type_tag, import_stored_class


class Encoder:
    """Encode values, collecting their arrays and the source path of each bed file."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.bed_files: dict[str, Path] = {}
        self.shared_nodes: list[Any] = []
        # The value is retained so that its id is not reused.
        self._shared_by_id: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> Any:
        """Return the node of `value`. An object with several references is encoded once."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if value is pd.NA:
            return None
        if isinstance(value, list):
            return [item if type(item) is str else self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if id(value) not in self._shared_by_id:
            self.shared_nodes.append(self._encode_object(value))
            self._shared_by_id[id(value)] = (len(self.shared_nodes) - 1, value)
        return {"shared": self._shared_by_id[id(value)][0]}

    def _encode_object(self, value: Any) -> dict[str, Any]:
        match value:
            case bytes():
                return {"bytes": self._add_array(np.frombuffer(value, np.uint8))}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": self._add_array(value)}
            case np.ndarray() if value.dtype.kind in "OU":
                codes, levels = pd.factorize(value.ravel())
                codes = self._add_array(codes.astype(np.int32).reshape(value.shape))
                return {"objects": [codes, self.encode(levels.tolist())]}
            case pd.RangeIndex():
                return {"range": [value.start, value.stop, value.step, self.encode(value.name)]}
            case pd.MultiIndex():
                levels = [value.get_level_values(level) for level in range(value.nlevels)]
                return {"multi_index": self.encode(levels)}
            case pd.Index():
                return {"index": [self._encode_column(value), self.encode(value.name)]}
            case pd.Series():
                labels = self.encode([value.index, value.name])
                return {"series": [self._encode_column(value), *labels]}
            case pd.DataFrame():
                columns = [self._encode_column(column) for _, column in value.items()]
                return {"frame": [columns, *self.encode([value.index, value.columns])]}
            case BedFile():
                filename = f"genotypes{len(self.bed_files)}.bed"
                self.bed_files[filename] = value.path
                return {"bed": self.encode([filename, value.shape])}
        tag = get_type_tag(type(value))
        return {"tagged": [tag, STORED_TYPES[tag].version, self.encode(get_fields(value))]}

    def _encode_column(self, column: pd.Series | pd.Index) -> list[Any]:
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.array
            return ["category", self.encode([values.codes, values.categories, values.ordered])]
        if isinstance(column.dtype, np.dtype):
            return [None, self.encode(column.to_numpy())]
        dtype = None if str(column.dtype) == "str" else str(column.dtype)  # pandas infers `str`
        return [dtype, self.encode(column.to_numpy(object))]

    def _add_array(self, array: np.ndarray) -> str:
        key = str(len(self.arrays))
        self.arrays[key] = np.asarray(array, order="C")
        return key


class Decoder:
    """Decode the nodes that `Encoder` produced, in any format version.

    Parameters
    ----------
    directory : Path
        The directory that holds the bed files.
    arrays : dict of ndarray
        The arrays by key.
    shared_nodes : list
        The nodes to which `shared` nodes refer; each depends only on earlier ones.
    """

    def __init__(
        self, directory: Path, arrays: dict[str, np.ndarray], shared_nodes: list[Any]
    ) -> None:
        self.directory, self.arrays = directory, arrays
        self.shared_values: list[Any] = []
        for node in shared_nodes:
            self.shared_values.append(self.decode(node))

    def decode(self, node: Any) -> Any:
        """Return the value of `node`."""
        if isinstance(node, list):
            return [item if type(item) is str else self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((encoding, content),) = node.items()
        match encoding, self.decode(content):
            case "tuple", items:
                return tuple(items)
            case "dict", pairs:
                return dict(pairs)
            case "shared", index:
                return self.shared_values[index]
            case "bytes", key:
                return self.arrays[key].tobytes()
            case "array", key:
                return self.arrays[key]
            case "objects", [codes, levels]:  # the code -1 is a missing value
                return np.fromiter([*levels, np.nan], object)[self.arrays[codes]]
            case "range", [start, stop, step, name]:
                return pd.RangeIndex(start, stop, step, name=name)
            case "multi_index", levels:
                return pd.MultiIndex.from_arrays(levels)
            case "index", [column, name]:
                return pd.Index(_decode_column(*column), name=name)
            case "series", [column, index, name]:
                return pd.Series(_decode_column(*column), index, name=name)
            case "frame", [columns, index, names]:
                values = dict(enumerate(_decode_column(*column) for column in columns))
                return pd.DataFrame(values, index).set_axis(names, axis="columns")
            case "bed", [filename, shape, *swap_mask]:  # version 1 of a layer has a swap mask here
                bed_file = BedFile(self.directory / Path(filename).name, shape)
                return (bed_file, *swap_mask) if swap_mask else bed_file
            case "tagged", [tag, version, fields]:
                return _decode_tagged_object(tag, version, fields)
            case "object", ["omicweave.data.layer:Rejected", attributes]:  # merged into its layer
                return attributes
            case "object", [class_path, attributes]:
                return _decode_tagged_object(*migrate_untagged_object(class_path, attributes))
        raise ValueError(f"Unknown encoding {encoding!r}.")


def _decode_column(dtype: str | None, values: Any) -> Any:
    if dtype == "category":
        return pd.Categorical.from_codes(*values)
    return values if dtype is None else pd.array(values, dtype)


def _decode_tagged_object(tag: str, version: int, fields: dict[str, Any]) -> Any:
    stored_class = import_stored_class(tag, version)
    try:
        return construct_object(stored_class, migrate_fields(tag, version, fields))
    except FieldError as error:
        raise FieldError(f"in an object of type {tag!r}, {error}") from error
