import json

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from hypothesis import given, settings
from hypothesis import strategies as st

from omicweave.core.errors import UserError
from omicweave.core.layer import BedFile
from omicweave.core.storage import store
from omicweave.parameters.models import TuningParameters
from tests.toy import make_toy_cohort

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
NESTED = st.recursive(
    SCALARS | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
    max_leaves=8,
)


def round_trip(value, directory):
    store.save(value, directory)
    return store.load(directory)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(NESTED)
def test_nested_values_round_trip(tmp_path_factory, value):
    assert round_trip(value, tmp_path_factory.mktemp("store")) == value


@pytest.mark.parametrize("rows", [slice(None), slice(0)])
def test_data_frame_round_trip(tmp_path, rows):
    frame = pd.DataFrame(
        {
            "text": ["é", np.nan, "007"],
            "kind": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
            "count": pd.array([1, None, 3], "Int64"),
            "value": np.float32([0.1, np.nan, np.inf]),
            0: [True, False, True],
        },
        index=pd.MultiIndex.from_arrays([["x", "x", "y"], [1, 1, 2]], names=["a", None]),
    ).iloc[rows]
    loaded = round_trip(frame, tmp_path)
    pd.testing.assert_frame_equal(loaded, frame, check_dtype=len(frame) > 0, check_index_type=False)


def test_arrays_round_trip_in_any_memory_layout(tmp_path):
    matrix = np.arange(12.0).reshape(3, 4)
    arrays = [matrix.T, matrix[::2, ::-1], matrix > 3, np.array(2), np.empty((0, 3))]
    for loaded, array in zip(round_trip(arrays, tmp_path), arrays, strict=True):
        np.testing.assert_array_equal(loaded, array, strict=True)


def test_storable_objects_round_trip(tmp_path):
    cohort = make_toy_cohort(kind="survival")
    loaded, parameters = round_trip((cohort, TuningParameters(inner_folds=3)), tmp_path)
    np.testing.assert_array_equal(loaded.layers["rna"].read(), cohort.layers["rna"].read())
    np.testing.assert_array_equal(loaded.target.events, cohort.target.events)
    assert list(loaded.subjects) == list(cohort.subjects)
    assert parameters == TuningParameters(inner_folds=3)


def test_bed_file_is_copied_on_save(tmp_path):
    calls = np.array([[0, 1], [2, 0], [1, 1]], np.float32)
    to_bed(tmp_path / "calls.bed", calls)
    store.save(BedFile(tmp_path / "calls.bed", calls.shape), tmp_path / "store")
    (tmp_path / "calls.bed").unlink()
    loaded = store.load(tmp_path / "store")
    np.testing.assert_array_equal(loaded.read(np.arange(3), np.arange(2)), calls)


@pytest.mark.parametrize("name", [store.STRUCTURE_FILE, store.ARRAYS_FILE])
@pytest.mark.parametrize("corruption", ["truncated", "invalid", "missing"])
def test_error_names_corrupt_file(tmp_path, name, corruption):
    store.save(np.arange(100), tmp_path)
    file = tmp_path / name
    file.write_bytes(file.read_bytes()[:-9] if corruption == "truncated" else b'{"weights": []}')
    if corruption == "missing":
        file.unlink()
    with pytest.raises(UserError, match=name):
        store.load(tmp_path)


def test_later_format_version_is_rejected(tmp_path):
    store.save(1, tmp_path)
    file = tmp_path / store.STRUCTURE_FILE
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade omicweave"):
        store.load(tmp_path)
