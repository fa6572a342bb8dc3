"""Downloads from a loopback server that fails in the ways real servers do."""

import gzip
import hashlib
import socket
from compression import zstd

import numpy as np
import pooch
import pytest

from omicweave.core.errors import UserError
from omicweave.io import download
from omicweave.io.download import download_file, get_cache_path
from omicweave.io.genotypes.plink import find_sidecar_files, read_bed, read_pgen, read_raw
from omicweave.io.tables.reader import read_table
from reference.genotype_files import make_snp_table, write_genotypes
from tests.http_server import Response

TABLE = b"id,age\nS1,61\nS2,72\nS3,83\n"
SHA256 = hashlib.sha256(TABLE).hexdigest()
SIGN_IN_PAGE = b"\n<!DOCTYPE html>\n<html><body><form>Sign in</form></body></html>\n"
CHUNKED = {"Transfer-Encoding": "chunked"}
GZIP = {"Content-Encoding": "gzip"}
CALLS = np.array([[0.0, 1, 2], [2, 1, 0], [1, 1, 0], [0, 2, 2]])
SAMPLES = ["S1", "S2", "S3", "S4"]

FAILURES = {
    "status_503": Response(status=503),
    "status_429": Response(status=429),
    "empty": Response(),
    "short_of_content_length": Response(TABLE[:13], headers={"Content-Length": len(TABLE)}),
    "unterminated_chunks": Response(b"d\r\n" + TABLE[:13] + b"\r\n", 200, CHUNKED, False),
    "no_length_within_line": Response(TABLE[:17], has_length=False),
}


def list_cached_files(url):
    return list(get_cache_path(url).parent.iterdir())


@pytest.mark.parametrize("sha256", [None, SHA256])
@pytest.mark.parametrize(
    "failure",
    [*FAILURES.values(), Response(TABLE[:13], has_length=False)],
    ids=[*FAILURES, "no_length_at_line_end"],
)
def test_transient_failure_is_retried(http_server, capfd, caplog, failure, sha256):
    url = http_server.add_route("/ages.csv", failure, TABLE)
    assert download_file(url, sha256).read_bytes() == TABLE
    assert download_file(url, sha256).read_bytes() == TABLE
    assert len(http_server.requested_paths) == 2
    assert capfd.readouterr().err == ""
    assert all(record.name.startswith("omicweave") for record in caplog.records)


@pytest.mark.parametrize(
    "failure", [*FAILURES.values(), Response(SIGN_IN_PAGE)], ids=[*FAILURES, "sign_in_page"]
)
def test_persistent_failure_is_not_cached(http_server, failure):
    url = http_server.add_route("/ages.csv", failure)
    with pytest.raises(UserError, match=r"ages\.csv: the download failed"):
        read_table(url)
    assert list_cached_files(url) == []
    http_server.add_route("/ages.csv", TABLE)
    assert len(read_table(url)) == 3


def test_redirect_to_sign_in_page_is_rejected(http_server):
    location = http_server.add_route("/login", SIGN_IN_PAGE)
    url = http_server.add_route("/ages.csv", Response(status=302, headers={"Location": location}))
    with pytest.raises(UserError, match="sign-in page"):
        download_file(url)


@pytest.mark.parametrize("has_length", [True, False])
def test_checksum_mismatch_is_not_cached(http_server, has_length):
    url = http_server.add_route("/ages.csv", Response(TABLE[:13], has_length=has_length))
    with pytest.raises(UserError, match=rf"ages\.csv: checksum mismatch.*{SHA256}"):
        download_file(url, SHA256)
    assert list_cached_files(url) == []


@pytest.mark.parametrize(("sha256", "expected"), [(None, TABLE + b"S4,94\n"), (SHA256, TABLE)])
def test_response_without_length_is_reused_only_with_checksum(
    http_server, monkeypatch, sha256, expected
):
    url = http_server.add_route("/ages.csv", Response(TABLE, has_length=False))
    assert download_file(url, sha256).read_bytes() == TABLE
    http_server.add_route("/ages.csv", TABLE + b"S4,94\n")
    assert download_file(url).read_bytes() == TABLE
    monkeypatch.setattr(download, "_paths_downloaded_by_process", set())  # as in a later run
    assert download_file(url).read_bytes() == expected
    assert list_cached_files(url) == [get_cache_path(url)]


def test_corrupt_cached_file_is_replaced(http_server):
    url = http_server.add_route("/ages.csv", TABLE)
    download_file(url, SHA256).write_bytes(TABLE[:13])
    assert download_file(url, SHA256).read_bytes() == TABLE


def test_cache_of_release_0_2_is_ignored(http_server):
    url = http_server.add_route("/ages.csv", TABLE[:13], TABLE)
    pooch.retrieve(url, known_hash=None, path=get_cache_path(url).parents[1])
    assert len(read_table(url)) == 3


@pytest.mark.parametrize(
    ("name", "layer_count"), [("ages.csv", 1), ("ages.csv.gz", 1), ("ages.csv.gz", 2)]
)
def test_gzip_content_encoding(http_server, name, layer_count):
    stored = gzip.compress(TABLE)
    body = gzip.compress(stored) if layer_count == 2 else stored
    url = http_server.add_route(f"/{name}", Response(body, headers=GZIP))
    assert list(read_table(url).get_text_column_by_name("age")) == ["61", "72", "83"]
    assert download_file(url).read_bytes() == (stored if name.endswith(".gz") else TABLE)


def test_connection_error_omits_credentials(http_server):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://user:secret@127.0.0.1:{unused_socket.getsockname()[1]}/a.csv?token=secret"
        with pytest.raises(UserError, match=r"a\.csv: the download failed") as exc_info:
            download_file(url)
    assert "secret" not in str(exc_info.value)


def test_not_found_is_not_retried(http_server):
    with pytest.raises(UserError, match=r"absent\.csv: the download failed \(404"):
        download_file(f"{http_server.url}/absent.csv")
    assert http_server.requested_paths == ["/absent.csv"]


def serve_genotypes(http_server, directory, extension, query):
    directory.mkdir()
    write_genotypes(directory / f"x.{extension}", CALLS, make_snp_table(3), SAMPLES)
    for file in directory.iterdir():
        if file.suffix == ".pvar":
            http_server.add_route(f"/x.pvar.zst{query}", zstd.compress(file.read_bytes()))
        else:
            http_server.add_route(f"/{file.name}{query}", file.read_bytes())
    return f"{http_server.url}/x.{extension}{query}"


@pytest.mark.parametrize("query", ["", "?dl=1"])
@pytest.mark.parametrize(("extension", "read"), [("bed", read_bed), ("pgen", read_pgen)])
def test_plink_sidecars_by_url(http_server, tmp_path, extension, read, query):
    url = serve_genotypes(http_server, tmp_path / "plink", extension, query)
    raw_layer = read(url)
    assert list(raw_layer.samples) == SAMPLES
    assert raw_layer.features.equals(read(tmp_path / "plink" / f"x.{extension}").features)
    http_server.requested_paths.clear()
    assert len(find_sidecar_files(url)) == 2
    assert read(url).features.equals(raw_layer.features)
    assert http_server.requested_paths == []


@pytest.mark.parametrize("has_bim", [True, False])
def test_raw_by_url_uses_optional_bim(http_server, has_bim):
    raw = b"FID IID PAT MAT SEX PHENOTYPE rs1_A\nF S1 0 0 1 1 2\n"
    url = http_server.add_route("/x.raw?dl=1", raw)
    if has_bim:
        http_server.add_route("/x.bim?dl=1", b"19 rs1 0 4500 A G\n")
    assert read_raw(url).features["other_allele"].tolist() == ["G" if has_bim else "not A"]
    http_server.requested_paths.clear()
    read_raw(url)
    assert http_server.requested_paths == []


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (Response(status=404), "not A"),
        (Response(status=410), "not A"),
        (Response(status=403), "G"),
        (Response(SIGN_IN_PAGE), "G"),
    ],
)
def test_bim_absence_is_cached_only_for_404_or_410(http_server, response, expected):
    url = http_server.add_route("/x.raw", b"FID IID PAT MAT SEX PHENOTYPE rs1_A\nF S1 0 0 1 1 2\n")
    http_server.add_route("/x.bim", response)
    assert read_raw(url).features["other_allele"].tolist() == ["not A"]
    http_server.add_route("/x.bim", b"19 rs1 0 4500 A G\n")
    assert read_raw(url).features["other_allele"].tolist() == [expected]


def test_missing_sidecar_is_reported(http_server, tmp_path):
    url = serve_genotypes(http_server, tmp_path / "plink", "bed", "")
    del http_server.responses["/x.fam"]
    with pytest.raises(UserError, match=r"sidecar file x\.fam not found"):
        read_bed(url)
