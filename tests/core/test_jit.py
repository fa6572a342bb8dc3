import os
import subprocess
import sys
from pathlib import Path

import omicweave

KERNEL_MODULE = """
from omicweave.core.jit import compile_kernel

@compile_kernel(error_model="numpy")
def divide(a, b):
    return a / b
"""


def run_kernel(directory, home_directory):
    """Return the kernel's result for 1 / 0 and its cache hit count, from a new process."""
    script = "from kernels import divide; print(divide(1.0, 0.0), len(divide.stats.cache_hits))"
    variables = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA")}
    variables |= {"HOME": str(home_directory), "XDG_CACHE_HOME": str(home_directory)}
    return subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=directory,
        env=variables,
        stderr=subprocess.STDOUT,
        text=True,
    ).split()


def test_kernel_caching_requires_writable_directory(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL_MODULE)
    # A regular file in a directory's path blocks writes for root too, unlike permissions.
    blocking_file = tmp_path / "__pycache__"
    blocking_file.touch()
    assert run_kernel(tmp_path, blocking_file) == ["inf", "0"]
    assert not list(tmp_path.rglob("*.nbi"))

    blocking_file.unlink()
    assert run_kernel(tmp_path, tmp_path) == ["inf", "0"]
    assert run_kernel(tmp_path, tmp_path) == ["inf", "1"]


def test_numba_caching_is_confined_to_jit_module():
    files = Path(omicweave.__file__).parent.rglob("*.py")
    assert [file.name for file in files if "cache=True" in file.read_text("utf-8")] == ["jit.py"]
