"""Helpers that run omicweave's commands in subprocesses."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from omicweave.config_loader import StackedConfigLoader
from omicweave.settings import CONFIG_LOADER_ARGS

PROJECT_ROOT = Path(__file__).parents[1]
RESULT_TABLES = ["predictions", "metrics", "associations", "weights", "gxe", "biomarkers"]


def make_environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMICWEAVE", "KEDRO"))}
    return inherited | {"OMICWEAVE_MIRROR": os.environ["OMICWEAVE_MIRROR"]} | variables


def start_command(directory, command, **variables):
    program, *arguments = command.split()
    return subprocess.Popen(
        [Path(sys.executable).with_name(program), *arguments],
        cwd=directory,
        env=make_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test suite started in the background ignores SIGINT, which children would inherit.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for_output(process, expected_exit_code=0):
    """Wait for `process`, assert its exit code, and return its unread output."""
    with process:
        output = process.stdout.read()
    assert process.returncode == expected_exit_code, output
    return output


def run_command(directory, command, expected_exit_code=0, **variables):
    return wait_for_output(start_command(directory, command, **variables), expected_exit_code)


def get_error_line(directory, line):
    lines = run_command(directory, line, expected_exit_code=1).splitlines()
    assert lines[-1].startswith("Error: ")
    assert not any("Traceback" in line for line in lines)
    return lines[-1]


def create_project(directory):
    run_command(directory, "omicweave init study")
    return directory / "study"


def read_result_tables(results_directory, names=RESULT_TABLES):
    return {name: (results_directory / f"{name}.csv").read_text() for name in names}


def make_config_loader(env, **runtime_params):
    return StackedConfigLoader(PROJECT_ROOT / "conf", env, runtime_params, **CONFIG_LOADER_ARGS)
