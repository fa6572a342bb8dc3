"""The catalog keys `sha256`, `download_from`, `origin` and `optional`."""

import hashlib
from pathlib import Path

import pytest
from kedro.io import DataCatalog

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.datasets import DEFAULT_TYPES
from omicweave.datasets.catalog_entries import complete_catalog_entries
from omicweave.datasets.input_checks import validate_input_files
from omicweave.datasets.lineage import LineageTracker

CONTENT = b"id,age\nS1,61\nS2,72\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
WRONG_SHA256 = hashlib.sha256(b"other").hexdigest()
GMT = b"pathway\tR-HSA-1\tAPOE\tAPP\n"


def build_catalog(name, entry):
    declared = {name: {"type": "omicweave.datasets.Absent"}}
    return DataCatalog.from_config(
        complete_catalog_entries({name: (Path("catalog.yml"), entry)}, declared)
    )


def validate_entry(name, entry):
    validate_input_files([name], catalog := build_catalog(name, entry))
    return catalog


@pytest.fixture(params=["path", "url"])
def location(request, tmp_path, http_server):
    if request.param == "url":
        return http_server.add_route("/table.csv", CONTENT)
    (tmp_path / "table.csv").write_bytes(CONTENT)
    return str(tmp_path / "table.csv")


@pytest.mark.parametrize("name", DEFAULT_TYPES)
def test_input_types_verify_sha256(name, location):
    validate_entry(name, {"filepath": location, "sha256": SHA256.upper()})
    with pytest.raises(UserError, match=rf"table\.csv: checksum mismatch.*{SHA256}"):
        validate_entry(name, {"filepath": location, "sha256": WRONG_SHA256})


NESTED_ENTRIES = {
    "member": lambda file: ("layers", {"role": "gene", "members": {"sha256": file}}),
    "samples": lambda file: ("layers", {"members": {"rna": {"samples": file}}}),
    "join": lambda file: ("subjects", {"join": [file]}),
    "list_item": lambda file: ("subjects", {"filepath": [file | {"type": "pandas.CSVDataset"}]}),
    "kedro_dataset": lambda file: ("interactions", file | {"type": "pandas.CSVDataset"}),
    "by_name": lambda file: (
        "layers",
        {"members": {"rna": {"genes": file["filepath"]}}, "sha256": {"table.csv": file["sha256"]}},
    ),
}


@pytest.mark.parametrize("build_entry", NESTED_ENTRIES.values(), ids=NESTED_ENTRIES)
def test_nested_file_checks_sha256(build_entry, location):
    validate_entry(*build_entry({"filepath": location, "sha256": SHA256}))
    with pytest.raises(UserError, match="checksum mismatch"):
        validate_entry(*build_entry({"filepath": location, "sha256": WRONG_SHA256}))


def test_kedro_dataset_reads_verified_copy(http_server):
    url = http_server.add_route("/table.csv", CONTENT, b"id,age\nS1,0\n")
    entry = {"type": "pandas.CSVDataset", "filepath": url, "sha256": SHA256}
    assert validate_entry("subjects", entry).load("subjects")["age"].tolist() == [61, 72]


@pytest.mark.parametrize("filepath", ["", "chr*.bed", "chr1.bed"])
def test_sha256_names_files_of_directory_pattern_or_fileset(tmp_path, filepath):
    for name in ("chr1.bed", "chr1.fam"):
        (tmp_path / name).write_bytes(CONTENT)
    entry = {"filepath": str(tmp_path / filepath), "sha256": {"chr1.fam": SHA256}}
    validate_entry("layers", entry)
    (tmp_path / "chr1.fam").write_bytes(b"changed")
    with pytest.raises(UserError, match=r"chr1\.fam: checksum mismatch"):
        validate_entry("layers", entry)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sha256": "abc"}, "not a SHA-256 digest"),
        ({"sha256": 0}, "not a SHA-256 digest"),
        ({"sha256": {"other.csv": SHA256}}, "names 'other.csv'"),
        ({"sha256": SHA256, "filepath": ["a.csv", "b.csv"]}, "matches 2 files"),
        ({"sha256": SHA256, "filepath": "memory://a.csv"}, "requires a local path"),
        ({"optional": True}, "optional=True is not supported"),
        ({"download_from": "not a URL"}, "is not an http"),
    ],
)
def test_invalid_keys_are_rejected(keys, message):
    with pytest.raises(UserError, match=message):
        validate_entry("subjects", {"filepath": "a.csv"} | keys)


def test_fingerprint_is_independent_of_download(http_server, tmp_path):
    http_server.add_route("/v1/gene%20sets.gmt", GMT)
    path = tmp_path / "gene sets.gmt"
    entry = {"filepath": str(path), "download_from": f"{http_server.url}/v1/"}
    catalog = validate_entry("gene_sets", entry)
    assert catalog.load("gene_sets")["gene"].tolist() == ["APOE", "APP"]
    download_fingerprint = LineageTracker(catalog).compute_fingerprint("gene_sets")

    path.write_bytes(GMT)
    assert (
        LineageTracker(build_catalog("gene_sets", entry)).compute_fingerprint("gene_sets")
        == download_fingerprint
    )
    path.write_bytes(GMT.replace(b"APP", b"MAPT"))
    catalog = build_catalog("gene_sets", entry)
    assert LineageTracker(catalog).compute_fingerprint("gene_sets") != download_fingerprint
    assert catalog.load("gene_sets")["gene"].tolist() == ["APOE", "MAPT"]


@pytest.mark.parametrize("is_url", [False, True])
def test_optional_reference_is_skipped_until_present(http_server, tmp_path, caplog, is_url):
    filepath = f"{http_server.url if is_url else tmp_path}/sets.gmt"
    entry = {"filepath": filepath, "optional": True, "origin": "the publisher"}
    catalog = validate_entry("gene_sets", entry)
    reason = "The optional file sets.gmt is missing. Get it from the publisher."
    assert catalog.load("gene_sets") == Skipped(reason)
    skipped_fingerprint = LineageTracker(catalog).compute_fingerprint("gene_sets")
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert filepath in warning
    assert validate_entry("gene_names", entry).load("gene_names") is None

    http_server.add_route("/sets.gmt", GMT)
    (tmp_path / "sets.gmt").write_bytes(GMT)
    catalog = validate_entry("gene_sets", entry)
    assert len(catalog.load("gene_sets")) == 2
    assert LineageTracker(catalog).compute_fingerprint("gene_sets") != skipped_fingerprint


def test_missing_required_reference_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"No such file: .*sets\.gmt \('gene_sets'\)"):
        validate_entry("gene_sets", {"filepath": str(tmp_path / "sets.gmt")})
