"""Kedro hooks for lineage tracking, validation before a run, and worker management."""

import json
import logging
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline
from kedro.pipeline.node import Node
from pydantic_core import to_jsonable_python

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.datasets.artifact import Artifact
from omicweave.datasets.input_checks import validate_input_files
from omicweave.datasets.lineage import LineageTracker, update_stale_notice
from omicweave.datasets.read_only import ReadOnlyDataset
from omicweave.datasets.simulated_files import write_simulation
from omicweave.io.export import export_result, write_atomically
from omicweave.pipeline_registry import create_pipelines
from omicweave.workers import start_workers

PARTIAL_INPUTS_TAG = "partial_inputs"
"""Tag of a node that accepts `Skipped` for an input whose pipeline has not been run."""
PUBLISHED_INPUTS_TAG = "published_inputs"
"""Tag of a node that loads models from the results directory, even if they are stale."""

logger = logging.getLogger(__name__)


class LineageHooks:
    """Record the lineage of each output, and reject missing or stale inputs."""

    @hook_impl
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog
    ) -> None:
        """Validate the inputs of `pipeline`, and mark stale outputs for --only-missing-outputs."""
        self._lineage = LineageTracker(catalog)
        self._has_pinned_versions = bool(run_params["load_versions"])
        self._pipelines = create_pipelines()
        self._stored_inputs: dict[str, list[str]] = {}  # by in-memory dataset
        env_names = (run_params["env"] or "").split(",")
        self._environments = [Path(name.strip()).name for name in env_names if name.strip()]
        for name, version in (run_params["load_versions"] or {}).items():
            if (artifact := self._lineage.get_artifact(name)) and not artifact.exists():
                raise UserError(
                    f"--load-versions: {artifact.directory} has no version '{version}'."
                )
        inputs = sorted(pipeline.inputs())
        if intermediates := list(filter(self._lineage.is_in_memory, inputs)):
            raise UserError(
                f"'{intermediates[0]}' is an in-memory dataset, so its node must be in the same "
                f"run. Use: kedro run --pipelines {self._get_producer(intermediates[0])}"
            )
        if missing := [name for name in inputs if not self._resolve_input(name, pipeline)]:
            raise UserError(
                f"'{missing[0]}' does not exist yet. "
                f"First run: kedro run --pipelines {self._format_required_pipelines(missing)}"
            )
        self._validate_freshness(pipeline.inputs())
        if run_params["only_missing_outputs"]:
            self._mark_stale_outputs(pipeline)

    @hook_impl
    def before_node_run(self, node: Node, run_id: str) -> dict[str, Any]:
        """Attach a lineage record to the outputs of `node`, and supply it as `run_record`."""
        inputs = [key for name in node.inputs for key in self._stored_inputs.get(name, [name])]
        self._stored_inputs |= dict.fromkeys(
            filter(self._lineage.is_in_memory, node.outputs), inputs
        )
        self._validate_freshness(set(inputs))
        record: dict[str, Any] = {"run": run_id, "environments": self._environments}
        record |= self._lineage.build_record(dict.fromkeys(inputs))
        for artifact in filter(None, map(self._lineage.get_artifact, node.outputs)):
            artifact.pending_lineage = record
        return {"run_record": record} if "run_record" in node.inputs else {}

    def _resolve_input(self, name: str, pipeline: Pipeline) -> bool:
        """Return whether the external input `name` is available, substituting it if tags allow."""
        artifact = self._lineage.get_artifact(name)
        if artifact is None:
            return True
        consumers = pipeline.only_nodes_with_inputs(name).nodes
        tags = set.intersection(*(node.tags for node in consumers))
        published = artifact.publish_path
        use_published = PUBLISHED_INPUTS_TAG in tags and not self._has_pinned_versions
        if use_published and published and published.exists():
            if changed := self._lineage.find_changed_inputs(name, "params:"):
                logger.warning(
                    "%s was fitted with different parameters ('%s') and is used without refitting.",
                    *(published, changed[0].removeprefix("params:")),
                )
            self._lineage.substitute_value(name, store.load(published), published)
            return True
        if artifact.exists():
            return True
        if PARTIAL_INPUTS_TAG in tags:
            reason = f"The {self._get_producer(name)} pipeline has not been run."
            self._lineage.substitute_value(name, Skipped(reason))
        return PARTIAL_INPUTS_TAG in tags

    def _validate_freshness(self, input_names: Iterable[str]) -> None:
        if self._has_pinned_versions:  # pinned versions only have to be mutually consistent
            return
        stale = {
            name: changed
            for name in sorted(input_names)
            if (changed := self._lineage.find_changed_inputs(name))
        }
        if stale:
            name, (cause, *_) = next(iter(stale.items()))
            raise UserError(
                f"'{name}' is stale: '{cause}' has changed since it was computed. First run: "
                f"kedro run --pipelines {self._format_required_pipelines(stale)} (or kedro run "
                "--only-missing-outputs)"
            )

    def _mark_stale_outputs(self, pipeline: Pipeline) -> None:
        """Mark missing and stale outputs, and all their descendants, for recomputation."""
        artifacts = {name: self._lineage.get_artifact(name) for name in pipeline.all_outputs()}
        pending_outputs = {
            name
            for name, artifact in artifacts.items()
            if artifact and (not artifact.exists() or self._lineage.find_changed_inputs(name))
        }
        pending_count = 0
        while len(pending_outputs) > pending_count:
            pending_count = len(pending_outputs)
            for node in pipeline.nodes:
                if pending_outputs.intersection(node.inputs + node.outputs):
                    # The producer of an in-memory input runs again too, and saves its outputs.
                    in_memory = filter(self._lineage.is_in_memory, node.inputs)
                    pending_outputs.update(node.outputs, in_memory)
        for name, artifact in artifacts.items():
            if artifact and name in pending_outputs:
                artifact.is_stale = True
            elif artifact:
                artifact.restore_published_copy()

    def _get_producer(self, name: str) -> str:
        return next(key for key in self._pipelines if name in self._pipelines[key].all_outputs())

    def _format_required_pipelines(self, names: Iterable[str]) -> str:
        """List the pipelines that produce `names` and their missing or stale dependencies."""
        required, queue = set(), list(names)
        while queue:
            pipeline_name = self._get_producer(queue.pop())
            if pipeline_name not in required:
                required.add(pipeline_name)
                for node in self._pipelines[pipeline_name].nodes:
                    queue += [
                        name
                        for name in node.inputs
                        if (artifact := self._lineage.get_artifact(name))
                        and (
                            self._lineage.find_changed_inputs(name)
                            or not (artifact.exists() or PARTIAL_INPUTS_TAG in node.tags)
                        )
                    ]
        return ",".join(name for name in self._pipelines if name in required)


class RunHooks:
    """Validate paths and devices, manage the workers, and log the progress of a run."""

    def __init__(self) -> None:
        self._workers: ExitStack | None = None

    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        """Read the output directory from the configuration."""
        self._output_directory = Path(context.config_loader["globals"]["output_dir"])
        self._results_directory = self._output_directory / "results"

    @hook_impl(tryfirst=True)
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Validate output directories, device and input files, and write any simulated cohort."""
        self._stop_workers()  # in a notebook, Ctrl-C leaves them running: Kedro calls no hook
        for name in sorted(pipeline.all_outputs()):
            if isinstance(dataset := catalog.get(name), Artifact):
                _validate_writable_directory(dataset.directory)
            elif isinstance(dataset, ReadOnlyDataset):
                raise UserError(
                    f"The catalog defines '{name}' as an input, but this run would write it. "
                    "Remove the entry, or add --pipelines prediction."
                )
        _validate_writable_directory(self._results_directory)
        self._artifacts = LineageTracker(catalog).get_artifacts()
        self._compute = catalog["params:compute"].load()
        if self._compute.device != "cpu" and any("gpu" in node.tags for node in pipeline.nodes):
            from omicweave.core.device import get_torch_device

            get_torch_device(self._compute.device)
        if simulation := catalog["params:simulation"].load():
            write_simulation(self._output_directory, simulation)
        validate_input_files(pipeline.inputs(), catalog)

    @hook_impl(trylast=True)
    def before_node_run(self) -> None:
        """Update the notice of stale results, start the workers if necessary, and start a timer."""
        # Updated before each node, because the run may be killed.
        update_stale_notice(self._artifacts, self._results_directory)
        if self._workers is None:  # started lazily, so that a rejected run starts no cluster
            self._workers = ExitStack()
            self._workers.enter_context(start_workers(self._compute))
        self._start_time = time.perf_counter()

    @hook_impl
    def after_node_run(self, node: Node) -> None:
        """Log the duration of `node`."""
        logger.info("%s: done in %.1f s", node.name, time.perf_counter() - self._start_time)

    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Stop the workers, export the resolved parameters, and log the location of the results."""
        self._stop_workers()
        if notice := update_stale_notice(self._artifacts, self._results_directory):
            logger.warning(notice)
        export_paths = {
            name: artifact.get_export_path()
            for name, artifact in self._artifacts.items()
            if artifact.publish_path and name in pipeline.all_outputs() and artifact.exists()
        }
        superseded_paths = [
            path
            for name, path in export_paths.items()
            if path != self._artifacts[name].publish_path
        ]
        if superseded_paths:
            logger.warning(
                "A run that started later has written to %s. The results of this run are in the "
                "version directories, such as %s.",
                *(self._results_directory, superseded_paths[0]),
            )
        else:
            parameters: Any = to_jsonable_python(catalog["parameters"].load())
            path = self._results_directory / "resolved_parameters.json"
            with write_atomically(path) as temporary_path:
                export_result(json.dumps(parameters, indent=1), temporary_path)
        if "report" in export_paths:
            logger.info("The report is %s", export_paths["report"])
        elif not superseded_paths:
            logger.info("The results are in %s", self._results_directory)

    @hook_impl
    def on_pipeline_error(self) -> None:
        """Stop the workers and update the notice of stale results."""
        self._stop_workers()
        with suppress(UserError):  # a full disk must not mask the original error
            update_stale_notice(self._artifacts, self._results_directory)

    def _stop_workers(self) -> None:
        if self._workers:
            self._workers.close()
        self._workers = None


def _validate_writable_directory(directory: Path) -> None:
    hint = "or set another output_dir in the cohort's globals.yml."
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not ancestor.is_dir():
        raise UserError(f"{ancestor} is a file, but must be a directory. Move it, {hint}")
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        message = f"Cannot write to {ancestor} ({error.strerror}). Change its permissions, {hint}"
        raise UserError(message) from error
