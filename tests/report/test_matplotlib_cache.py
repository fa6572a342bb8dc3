import os
import subprocess
import sys


def test_import_is_silent_without_writable_home(tmp_path):
    blocking_file = tmp_path / "home"
    blocking_file.touch()
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("XDG", "MPL"))}
    script = "import omicweave.report.plots.common, matplotlib; print(matplotlib.get_cachedir())"
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=variables | {"HOME": str(blocking_file), "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith(str(tmp_path / "matplotlib-"))
