import json
import resource
import signal
import subprocess
import sys
import warnings

import pandas as pd
import pytest
from kedro.io import DataCatalog, DatasetError, Version

from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.datasets import Artifact

KILLED_SAVE_SCRIPT = """
import os, shutil, signal, sys
import pandas as pd
from omicweave.core.storage import store
from omicweave.datasets import artifact

module, name = {"arrays": (store, "compute_file_hash"), "copy": (shutil, "copyfile")}[sys.argv[2]]
setattr(module, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
artifact.Artifact(sys.argv[1] + "/table", sys.argv[1] + "/table.csv").save(pd.DataFrame({"x": [2]}))
"""


def make_artifact(directory, version=None):
    return Artifact(str(directory / "table"), str(directory / "table.csv"), Version(None, version))


def make_table(value):
    return pd.DataFrame({"x": [value]})


@pytest.mark.parametrize("stage", ["arrays", "copy"])
def test_killed_save_preserves_previous_version(tmp_path, stage):
    make_artifact(tmp_path).save(make_table(1))
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE_SCRIPT, tmp_path, stage])
    assert killed.returncode == -signal.SIGKILL
    assert len(make_artifact(tmp_path).list_versions()) == 1
    assert make_artifact(tmp_path).load().equals(make_table(1))
    assert (tmp_path / "table.csv").read_text() == "x\n1\n"


def test_concurrent_runs_are_isolated(tmp_path):
    make_artifact(tmp_path, "0").save(make_table(0))
    reader, older_run, newer_run = (
        make_artifact(tmp_path),
        make_artifact(tmp_path, "1"),
        make_artifact(tmp_path, "2"),
    )
    assert reader.exists()
    newer_run.save(make_table(2))
    older_run.save(make_table(1))
    for dataset, expected in [(reader, 0), (older_run, 1), (newer_run, 2)]:
        dataset.release()
        assert dataset.load().equals(make_table(expected))
        assert dataset.get_export_path().read_text() == f"x\n{expected}\n"
    assert newer_run.get_export_path() == tmp_path / "table.csv"


@pytest.mark.parametrize(
    "large_value", [pd.DataFrame({"x": [0.5] * 9999}), "x" * 99_999], ids=["array", "text"]
)
def test_write_failure_preserves_previous_version(tmp_path, large_value):
    make_artifact(tmp_path, "1").save(make_table(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(DatasetError, match=r"Cannot write .*Free some space"):
            make_artifact(tmp_path, "2").save(large_value)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "table").iterdir()] == ["1"]
    assert (tmp_path / "table.csv").read_text() == "x\n1\n"


def test_repeated_save_creates_new_version(tmp_path):
    dataset = make_artifact(tmp_path / "a [directory]", "2000")
    dataset.save(make_table(1))
    dataset.save(make_table(2))
    assert len(dataset.list_versions()) == 2
    assert dataset.load().equals(make_table(2))


def test_skipped_result_removes_only_published_copy(tmp_path, caplog):
    make_artifact(tmp_path, "1").save(make_table(1))
    make_artifact(tmp_path, "2").save(Skipped("No outcome."))
    assert not (tmp_path / "table.csv").exists()
    assert "table.csv is removed. No outcome. Earlier versions are in" in caplog.text
    assert (tmp_path / "table/1/results/table.csv").read_text() == "x\n1\n"
    assert make_artifact(tmp_path).preview()["data"] == [["No outcome."]]


def test_published_directory_is_replaced(tmp_path):
    make_artifact(tmp_path, "1").save({"old.svg": "<svg/>"})
    make_artifact(tmp_path, "2").save({"new.csv": make_table(1)})
    assert [path.name for path in (tmp_path / "table.csv").iterdir()] == ["new.csv"]


def test_explicit_load_version_does_not_change_pin(tmp_path):
    make_artifact(tmp_path, "1").save(make_table(1))
    make_artifact(tmp_path, "3").save(make_table(3))
    catalog = DataCatalog({"table": make_artifact(tmp_path, "2")})
    catalog.save("table", make_table(2))
    for version, expected in [("1", 1), ("3", 3), (None, 2)]:
        assert catalog.load("table", version).equals(make_table(expected))
    assert catalog["table"].list_versions(full_path=False) == ["3", "2", "1"]


def test_load_version_is_pinned_until_save(tmp_path):
    make_artifact(tmp_path, "1").save(make_table(1))
    make_artifact(tmp_path, "2").save(make_table(2))
    dataset = Artifact(str(tmp_path / "table"), version=Version("1", "3"))
    assert dataset.load().equals(make_table(1))
    with warnings.catch_warnings(action="error"):
        dataset.save(make_table(3))
    assert dataset.load().equals(make_table(3))
    for version in ("0", "..", "../table/1"):
        assert not Artifact(str(tmp_path / "table"), version=Version(version, None)).exists()


def test_release_0_2_0_layout_loads(tmp_path):
    directory = tmp_path / "table" / "2027-01-04T10.00.00.000Z"
    store.save(make_table(1), directory / "table")
    lineage = {"sha256": "0" * 64, "inputs": {"params:seed": "1"}}
    (directory / "lineage.json").write_text(json.dumps(lineage))
    (tmp_path / "table" / "2027-01-05T10.00.00.000Z").mkdir()  # incomplete: no lineage.json
    dataset = make_artifact(tmp_path)
    assert dataset.load().equals(make_table(1))
    assert dataset.lineage() == lineage
    assert dataset.list_versions() == [str(directory / "table")]
