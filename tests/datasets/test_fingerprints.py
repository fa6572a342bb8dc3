"""Fingerprints of databases, PLINK filesets, directories and downloads."""

import sqlite3
from contextlib import closing

import pytest
from kedro.io import DataCatalog

from omicweave.core.layer import BED_MAGIC
from omicweave.datasets.lineage import LineageTracker
from omicweave.io.download import get_cache_path

SQL = {"type": "pandas.SQLTableDataset", "table_name": "rna", "credentials": "db"}
LAYERS = {"type": "omicweave.datasets.Layers", "role": "gene"}


def compute_fingerprint(name, entry, credentials=None):
    catalog = DataCatalog.from_config({name: entry}, credentials)
    return LineageTracker(catalog).compute_fingerprint(name)


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("subjects", SQL),
        ("subjects", {"type": "omicweave.datasets.Table", "filepath": SQL}),
        ("layers", LAYERS | {"members": {"rna": {"filepath": SQL}}}),
        ("layers", LAYERS | {"members": {"rna": SQL}}),
        ("interactions", SQL),
    ],
)
def test_fingerprint_tracks_database_table(tmp_path, name, entry):
    def compute_fingerprint_after(statements):
        with closing(sqlite3.connect(tmp_path / "study.db")) as database:
            database.executescript(statements)
        return compute_fingerprint(name, entry, {"db": {"con": f"sqlite:///{tmp_path}/study.db"}})

    original = compute_fingerprint_after(
        "CREATE TABLE rna (id TEXT, APOE REAL); INSERT INTO rna VALUES ('S1', 1)"
    )
    assert compute_fingerprint_after("CREATE TABLE unread (id TEXT)") == original
    assert compute_fingerprint_after("UPDATE rna SET APOE = 2") != original
    assert compute_fingerprint_after("UPDATE rna SET APOE = 1") == original
    assert compute_fingerprint_after("ALTER TABLE rna RENAME APOE TO APP") != original


@pytest.mark.parametrize(
    ("filepath", "file", "sidecar"),
    [
        ("chr*.bed", "chr1.bed", "chr1.fam"),
        ("calls.raw", "calls.raw", "calls.pvar"),
        ("calls.raw.gz", "calls.raw.gz", "calls.bim"),
    ],
)
def test_fingerprint_includes_plink_sidecars(tmp_path, filepath, file, sidecar):
    entry = LAYERS | {"members": {"dna": str(tmp_path / filepath)}}
    (tmp_path / file).touch()
    (tmp_path / sidecar).write_text("before")
    before = compute_fingerprint("layers", entry)
    (tmp_path / sidecar).write_text("after")
    assert compute_fingerprint("layers", entry) != before


def test_fingerprint_includes_file_name(tmp_path):
    entry = {"type": "omicweave.datasets.Eqtls", "filepath": str(tmp_path)}
    (tmp_path / "Liver.txt").touch()
    before = compute_fingerprint("eqtls", entry)
    (tmp_path / "Liver.txt").rename(tmp_path / "Lung.txt")
    assert compute_fingerprint("eqtls", entry) != before


@pytest.mark.parametrize("changed_path", ["/x.bed", "/x.fam"])
def test_redownloaded_file_changes_fingerprint(http_server, changed_path):
    for path in ("/x.bed", "/x.bim", "/x.fam"):
        http_server.add_route(path, BED_MAGIC + b"before")
    entry = LAYERS | {"members": {"dna": f"{http_server.url}/x.bed"}}
    before = compute_fingerprint("layers", entry)
    url = http_server.add_route(changed_path, BED_MAGIC + b"after")
    assert compute_fingerprint("layers", entry) == before
    get_cache_path(url).unlink()
    assert compute_fingerprint("layers", entry) != before
