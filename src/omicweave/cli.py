"""Command-line interface: `init`, and a `run` that replaces Kedro's with validated options."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from kedro.framework.cli import project as kedro_commands
from kedro.io import DatasetError
from kedro.pipeline import Pipeline
from rich import get_console

from omicweave import __version__
from omicweave.core.errors import UserError
from omicweave.core.parallel import configure_garbage_collector
from omicweave.pipeline_registry import register_pipelines

INTERRUPTED_EXIT_CODE = 130


class _ConsoleHandler(logging.Handler):
    """Print omicweave's records unwrapped, and other records from `library_level` upwards."""

    def __init__(self, library_level: int) -> None:
        super().__init__()
        self.library_level = library_level

    def emit(self, record: logging.LogRecord) -> None:
        # Filtered here, because libraries such as Dask set the levels of their loggers.
        if record.name.startswith("omicweave") or record.levelno >= self.library_level:
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            get_console().out(prefix + record.getMessage(), highlight=False)


def configure_console_logging() -> None:
    """Log omicweave's messages to the console, and suppress the warnings of libraries.

    Library warnings, from `logging` or `warnings`, are shown if OMICWEAVE_DEBUG is set.
    """
    is_debug = bool(os.environ.get("OMICWEAVE_DEBUG"))
    handler = _ConsoleHandler(logging.WARNING if is_debug else logging.ERROR)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("omicweave").setLevel(logging.INFO)
    # Kedro logs each load and save, and repeats the error of a failed node.
    logging.getLogger("kedro").setLevel(logging.CRITICAL)
    if not is_debug:
        warnings.simplefilter("ignore")
        os.environ["PYTHONWARNINGS"] = "ignore"  # inherited by worker processes


@click.group(name="omicweave")
@click.version_option(__version__)
def cli() -> None:
    """Multi-omics biomarker discovery and disease prediction."""


@cli.command()
@click.argument("directory", type=click.Path(path_type=Path))
def init(directory: Path) -> None:
    """Create a runnable project, with a commented example cohort, in a new DIRECTORY."""
    from omicweave.project_template import write_project

    with _handle_errors():
        write_project(directory)
    click.echo(f"Wrote {directory}. Next: cd {directory} && kedro run")


class _RunCommand(click.Command):
    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        """Reject a repeated option, whose first value click would silently discard."""
        options = {
            option.name: click.Option([*option.opts, option.name], multiple=True)
            for option in self.params
            if isinstance(option, click.Option)
            and option.name
            and not (option.is_flag or option.multiple)
        }
        collector = click.Command(None, params=list(options.values()), add_help_option=False)
        collected = collector.make_context(
            None, list(args), resilient_parsing=True, ignore_unknown_options=True
        )
        for name, values in collected.params.items():
            if len(values or ()) > 1:
                flag = options[name].opts[0]
                raise click.UsageError(f"Give {flag} once, with commas between values.")
        return super().make_context(info_name, args, parent, **extra)


def _run_pipelines(**options: Any) -> None:
    configure_console_logging()
    configure_garbage_collector()
    with _handle_errors():
        _validate_names(options)
        _validate_selection(options)
        click.get_current_context().invoke(kedro_commands.run, **options)


def _validate_names(options: dict[str, Any]) -> None:
    """Reject unknown pipeline, node, tag and dataset names before Kedro raises on them."""
    pipelines = register_pipelines()
    all_pipelines = pipelines["__default__"] + pipelines["prediction"]
    name_kinds = {
        "pipeline": (pipelines.keys(), ["pipelines", "pipeline"]),
        "node": (
            {node.name for node in all_pipelines.nodes},
            ["node_names", "from_nodes", "to_nodes"],
        ),
        "tag": ({tag for node in all_pipelines.nodes for tag in node.tags}, ["tags"]),
        "dataset": (all_pipelines.datasets(), ["from_inputs", "to_outputs", "load_versions"]),
    }
    for kind, (valid_names, keys) in name_kinds.items():
        for name in [name for key in keys for name in _ensure_list(options[key])]:
            if name not in valid_names:
                choices = ", ".join(sorted(valid_names))
                raise UserError(f"There is no {kind} '{name}'. Choose from: {choices}.")


def _validate_selection(options: dict[str, Any]) -> None:
    """Reject an empty node selection, and runners that lineage tracking does not support."""
    if not (options["runner"] or "SequentialRunner").endswith("SequentialRunner"):
        raise UserError(
            "--runner is not supported. Parallelize with `compute.workers` or --env dask."
        )
    if unknown_keys := sorted(options["runner_params"].keys() - {"is_async"}):
        raise UserError(
            f"--runner-params: unknown key '{unknown_keys[0]}'. The only key is `is_async`; "
            "set the number of worker processes with --params compute.workers=<count>."
        )
    pipelines = register_pipelines()
    pipeline_names = _ensure_list(options["pipelines"] or options["pipeline"] or "__default__")
    filters = ("tags", "node_names", "from_nodes", "to_nodes", "from_inputs", "to_outputs")
    try:
        Pipeline([pipelines[name] for name in pipeline_names]).filter(
            node_namespaces=options["namespaces"], **{key: options[key] for key in filters}
        )
    except ValueError as error:
        raise UserError(f"{str(error).rstrip('.')}. Check these and --pipelines.") from error


def _ensure_list(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


run = _RunCommand(
    "run", callback=_run_pipelines, params=kedro_commands.run.params, help=kedro_commands.run.help
)
cli.add_command(run)


@contextmanager
def _handle_errors() -> Iterator[None]:
    """Print an expected error as one line and exit, or re-raise it if OMICWEAVE_DEBUG is set."""
    try:
        yield
    except (UserError, DatasetError, OSError) as error:
        if os.environ.get("OMICWEAVE_DEBUG"):
            raise
        cause: BaseException | None = error
        while cause and not isinstance(cause, UserError):  # Kedro wraps dataset errors
            cause = cause.__cause__
        message = str(cause) if cause else " ".join(str(error).split())
        click.echo(f"Error: {message}", err=True)
        sys.exit(1)
    except KeyboardInterrupt:
        click.echo("\nInterrupted. To resume a run, add --only-missing-outputs.", err=True)
        sys.exit(INTERRUPTED_EXIT_CODE)
