import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.http_server import run_server

PRIORITY_PATHS = ("tests/test_cli.py", "tests/preprocessing/", "tests/io/", "tests/test_hooks.py")
"""Run first, to balance the xdist workers. While test_cli.py fills the JIT cache, the other
workers run tests that need few compiled solvers."""


def pytest_configure():
    # Not an HTTP URL, so a shipped environment whose files are missing fails without a request.
    os.environ["OMICWEAVE_MIRROR"] = "downloads-are-disabled-in-tests"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(prefix) for prefix in PRIORITY_PATHS])


@pytest.fixture(autouse=True)
def seeded_global_generators():
    """Seed the global generators, so that oracles that use them do not depend on test order."""
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)


@pytest.fixture
def http_server(tmp_path_factory, monkeypatch):
    """A loopback server, with an empty download cache and no delay between retries."""
    monkeypatch.setenv("OMICWEAVE_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    with run_server() as server:
        yield server


@pytest.fixture(scope="session")
def real_data():
    """The directory of public cohorts and reference files (see docs/datasets.md)."""
    directory = os.environ.get("OMICWEAVE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("OMICWEAVE_DATA is not set to the directory of the public data")
    return Path(directory).resolve()
