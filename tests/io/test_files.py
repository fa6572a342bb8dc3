import gzip
import sys
from compression import zstd
from functools import partial

import pytest

from omicweave.core import extras
from omicweave.core.errors import UserError
from omicweave.io.assays.anndata import read_anndata
from omicweave.io.genotypes.plink import read_pgen
from omicweave.io.genotypes.vcf import read_vcf
from omicweave.io.tables.reader import read_table


def test_url_is_downloaded_once(http_server):
    url = http_server.add_route("/edges.csv.gz?download=1", gzip.compress(b"a,b\nx,y\n"))
    for _ in range(2):
        assert read_table(url).cells.to_pydict() == {"a": ["x"], "b": ["y"]}
    assert len(http_server.requested_paths) == 1


def test_zstandard_frames_are_read_without_third_party_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    path = tmp_path / "edges.csv.zst"
    path.write_bytes(zstd.compress(b"a,b\n") + zstd.compress(b"x,y\n"))
    assert read_table(path).cells.to_pydict() == {"a": ["x"], "b": ["y"]}


@pytest.mark.parametrize("content", [zstd.compress(b"a,b\nx,y\n")[:-3], b"a,b\nx,y\n"])
def test_corrupt_zstandard_file_is_rejected(tmp_path, content):
    (path := tmp_path / "edges.csv.zst").write_bytes(content)
    with pytest.raises(UserError, match=r"edges\.csv\.zst: cannot be read"):
        read_table(path)


@pytest.mark.parametrize(
    ("pip_spec", "expected"),
    [
        (object(), '"/my env/python" -m pip install "dask[distributed]>='),
        (None, 'uv pip install --python "/my env/python" "dask[distributed]>='),
    ],
)
def test_install_command_targets_running_interpreter(monkeypatch, pip_spec, expected):
    monkeypatch.setattr(sys, "executable", "/my env/python")
    monkeypatch.setattr(extras, "find_spec", lambda name: pip_spec)
    assert extras.format_install_command("dask").startswith(expected)


@pytest.mark.parametrize(
    ("read", "module"),
    [
        (read_pgen, "pgenlib"),
        (read_vcf, "cyvcf2"),
        (partial(read_anndata, modality="rna"), "anndata"),
    ],
)
def test_missing_dependency_error_includes_install_command(tmp_path, monkeypatch, read, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "data").touch()
    with pytest.raises(UserError, match=rf"run: .*pip install.*{module}"):
        read(tmp_path / "data")
