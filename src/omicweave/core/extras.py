"""Installation commands for the package's optional extras."""

import re
import sys
from importlib.metadata import requires
from importlib.util import find_spec


def format_install_command(extra: str) -> str:
    """Return the shell command that installs the requirements of `extra` for this interpreter.

    It names the requirements, not `omicweave[extra]`, because omicweave is not on PyPI.
    """
    requirements = [
        line.partition(";")[0].strip()
        for line in requires("omicweave") or []
        if re.search(rf"extra == ['\"]{extra}['\"]", line)
    ]
    installer = (
        [sys.executable, "-m", "pip", "install"]
        if find_spec("pip")
        else ["uv", "pip", "install", "--python", sys.executable]  # uv's environments have no pip
    )
    # Double quotes work in POSIX shells and in cmd.exe.
    return " ".join(
        argument if re.fullmatch(r"[\w./=-]+", argument) else f'"{argument}"'
        for argument in [*installer, *requirements]
    )
