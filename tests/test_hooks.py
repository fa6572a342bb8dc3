"""Staleness detection, resumption and error handling of `kedro run`, with one fast method."""

import errno
import json
import shutil
import signal
import subprocess
import sys

import pytest

from omicweave import hooks
from omicweave.core.errors import UserError
from tests.project_helpers import (
    create_project,
    get_error_line,
    read_result_tables,
    run_command,
    start_command,
    wait_for_output,
)

RUN_COMMAND = "kedro run --pipelines ingestion,prior_graph,baselines,evaluation"
EVALUATE_COMMAND = "kedro run --pipelines evaluation"
FAST_PARAMETERS = "evaluation: {folds: 2, methods: [ridge]}\ncompute: {workers: 1}"
RESULTS = "data/cohort/results"
TWO_RUNS_SCRIPT = """
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project

bootstrap_project(".")
for seed in (1, 2):
    with KedroSession.create(runtime_params={"seed": seed}) as session:
        session.run(pipeline_names=["ingestion"])
"""


WARNING_SCRIPT = """
import logging, warnings
from joblib import Parallel, delayed
from omicweave.cli import configure_console_logging

configure_console_logging()
logging.getLogger("omicweave.example").warning("project record")
logging.getLogger("library").warning("library record")
logging.getLogger("library").error("library error")
warnings.warn("main warning")
Parallel(2)([delayed(warnings.warn)("worker warning")])
"""


@pytest.fixture(scope="module")
def completed_project(tmp_path_factory):
    project = create_project(tmp_path_factory.mktemp("lineage"))
    (project / "conf/local").mkdir()
    (project / "conf/local/parameters.yml").write_text(FAST_PARAMETERS)
    run_command(project, RUN_COMMAND)
    return project


@pytest.fixture
def project(completed_project, tmp_path):
    return shutil.copytree(completed_project, tmp_path / "moved")


def list_versions(project, name):
    return sorted(path.name for path in project.glob(f"data/cohort/0*/{name}/*"))


def signal_after_ingestion(project, command, signal_number):
    process = start_command(project, command)
    assert any("validate_cohort: done" in output for output in process.stdout)
    process.send_signal(signal_number)
    return process


def test_concurrent_runs_preserve_both_results(project):
    names = ["metrics", "predictions"]
    serial_tables = read_result_tables(project / RESULTS, names)
    earlier_run = signal_after_ingestion(project, RUN_COMMAND, signal.SIGSTOP)
    try:
        run_command(project, f"{RUN_COMMAND} --params seed=1")
    finally:
        earlier_run.send_signal(signal.SIGCONT)
    later_tables = read_result_tables(project / RESULTS, names)
    assert "A run that started later" in wait_for_output(earlier_run)
    assert read_result_tables(project / RESULTS, names) == later_tables != serial_tables
    assert json.loads((project / RESULTS / "resolved_parameters.json").read_text())["seed"] == 1
    assert not (project / RESULTS / "OUT_OF_DATE.txt").exists()
    for name in names:
        _, earlier_directory, _ = sorted(project.glob(f"data/cohort/0*/{name}/*/results"))
        assert read_result_tables(earlier_directory, [name])[name] == serial_tables[name]


def test_runs_in_one_process_are_tracked_separately(project):
    (project / "twice.py").write_text(TWO_RUNS_SCRIPT)
    run_command(project, "python twice.py")
    records = sorted(project.glob("data/cohort/0*/folds/*/lineage.json"))
    assert [json.loads(file.read_text())["parameters"]["seed"] for file in records] == [0, 1, 2]
    notice = project / RESULTS / "OUT_OF_DATE.txt"
    assert "metrics.csv, predictions.csv" in notice.read_text()
    run_command(project, "kedro run --pipelines ingestion")
    assert not notice.exists()


def test_interrupted_run_resumes(project):
    command = f"{RUN_COMMAND} --params seed=1"
    output = wait_for_output(
        signal_after_ingestion(project, command, signal.SIGINT), expected_exit_code=130
    )
    assert "--only-missing-outputs" in output and "Traceback" not in output
    assert not list(project.rglob(".partial-*"))
    assert "compare_methods: done" in run_command(project, f"{command} --only-missing-outputs")


def test_result_records_lineage(project):
    (file,) = project.glob("data/cohort/0*/metrics/*/lineage.json")
    lineage = json.loads(file.read_text())
    assert {"subjects", "layers", "cohort", "params:seed"} <= lineage["inputs"].keys()
    assert {"method_runs", "filtered_cohort"}.isdisjoint(lineage["inputs"])
    assert lineage["parameters"]["evaluation"]["folds"] == 2
    assert "torch" in lineage["versions"]


def test_stale_input_error_lists_required_pipelines(project):
    message = get_error_line(project, f"{EVALUATE_COMMAND} --params seed=1")
    assert "'params:seed' has changed" in message
    assert "--pipelines ingestion,prior_graph,baselines" in message
    alleles = project / "conf/cohort/example/genotypes.bim"
    alleles.write_text(alleles.read_text().replace("rs9", "rs8", 1))
    assert "'layers' has changed" in get_error_line(project, EVALUATE_COMMAND)


def test_resume_recomputes_only_stale_outputs(project):
    (project / RESULTS / "metrics.csv").unlink()
    run_command(project, f"{RUN_COMMAND} --only-missing-outputs --params compute.workers=2")
    assert (project / RESULTS / "metrics.csv").exists()
    assert len(list_versions(project, "metrics")) == 1
    run_command(
        project, f"{RUN_COMMAND} --only-missing-outputs --params evaluation.train_on=complete"
    )
    assert len(list_versions(project, "cohort")) == 1
    assert (
        len(list_versions(project, "baseline_runs")) == len(list_versions(project, "metrics")) == 2
    )


def test_resume_recomputes_in_memory_inputs(project):
    shutil.rmtree(project / "data/cohort/08_reporting/evaluation")
    shutil.rmtree(project / "data/cohort/04_feature/prior")
    output = run_command(project, f"{RUN_COMMAND} --only-missing-outputs")
    assert "prior_graph.build_prior_graph: done" in output and "ingestion" not in output
    assert len(list_versions(project, "evaluation")) == 1
    assert len(list_versions(project, "prior_steps")) == 2


def test_edited_base_parameter_takes_effect(project):
    file = project / "conf/base/parameters_evaluation.yml"
    file.write_text(file.read_text().replace("train_on: all", "train_on: complete"))
    assert "'params:evaluation.train_on' has changed" in get_error_line(project, EVALUATE_COMMAND)


def test_pinned_versions_must_be_consistent(project):
    expected = read_result_tables(project / "data/cohort/results", ["metrics"])
    (version,) = list_versions(project, "cohort")
    run_command(project, "kedro run --pipelines ingestion --params study.covariates=age")
    message = get_error_line(project, f"{EVALUATE_COMMAND} --load-versions baseline_runs:{version}")
    assert "different versions" in message
    run_command(
        project, f"{EVALUATE_COMMAND} --load-versions baseline_runs:{version},cohort:{version}"
    )
    assert read_result_tables(project / "data/cohort/results", ["metrics"]) == expected


def test_dask_matches_serial_results(project):
    names = ["metrics", "predictions"]
    expected = read_result_tables(project / "data/cohort/results", names)
    run_command(project, "kedro run --env dask --pipelines baselines,evaluation")
    assert len(list_versions(project, "baseline_runs")) == 2
    assert read_result_tables(project / "data/cohort/results", names) == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("kedro run --pipelines finetuning", "First run: kedro run --pipelines pretraining"),
        ("kedro run --pipelines ingest", "no pipeline 'ingest'"),
        ("kedro run --pipeline ingest", "no pipeline 'ingest'"),
        ("kedro run --pipelines ingestion --nodes finetuning.fit_weave", "fit_weave"),
        ("kedro run --runner ParallelRunner", "compute.workers"),
        (f"{EVALUATE_COMMAND} --load-versions cohrt:1", "no dataset 'cohrt'"),
        ("kedro run --nodes macbxdp.run_gxe_tests", "same run. Use: kedro run --pipelines macbxdp"),
        ("kedro run --nodes ingest", "no node 'ingest'"),
        (f"{EVALUATE_COMMAND} --load-versions cohort:yesterday", "no version 'yesterday'"),
        ("kedro run --params compute.device=cuda:99", "compute.device is 'cuda:99'"),
        ("kedro run --params compute.device=mps", "'mps', which omicweave does not support"),
        ("kedro run --runner-params max_workers=2", "unknown key 'max_workers'"),
        ("omicweave init conf", "not an empty directory"),
    ],
)
def test_invalid_command_prints_single_line_error(completed_project, command, message):
    assert message in get_error_line(completed_project, command)


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("omicweave run --params seed=1 --params compute.workers=1", "--params"),
        ("kedro run -e cohort --only-missing-outputs --env=dask", "--env"),
    ],
)
def test_repeated_option_is_rejected(completed_project, command, option):
    assert f"Give {option} once" in run_command(completed_project, command, expected_exit_code=2)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("gene_sets: {filepath: lost.gmt}", "lost.gmt ('gene_sets')"),
        ("model: {filepath: model}", "'model' as an input, but this run would write it"),
    ],
)
def test_invalid_catalog_fails_before_first_node(project, entry, message):
    (project / "conf/local/catalog.yml").write_text(entry)
    assert message in get_error_line(project, "kedro run")
    assert len(list_versions(project, "cohort")) == 1


def test_file_at_output_path_fails_before_first_node(project):
    (project / "data/cohort/08_reporting/report").write_text("an old, unversioned report")
    assert "report is a file" in get_error_line(project, "kedro run")
    assert len(list_versions(project, "cohort")) == 1


def test_run_outside_project_prints_no_library_warning(project):
    (project / "pyproject.toml").unlink()
    command = "python -m omicweave run --pipelines ingestion"
    assert "Kedro project" in run_command(project, command, OMICWEAVE_DEBUG="1")
    output = run_command(project, command)
    assert "validate_cohort: done" in output
    assert "Kedro project" not in output


@pytest.mark.parametrize("debug", ["", "1"])
def test_library_warnings_require_debug_mode(tmp_path, debug):
    (tmp_path / "emit.py").write_text(WARNING_SCRIPT)
    output = run_command(tmp_path, "python emit.py", OMICWEAVE_DEBUG=debug)
    assert "Warning: project record" in output
    assert "library error" in output
    for message in ("library record", "main warning", "worker warning"):
        assert (message in output) == bool(debug)


def test_registry_defers_expensive_imports():
    script = (
        "import sys, omicweave.settings, omicweave.pipeline_registry as registry;"
        "registry.register_pipelines();"
        "print({'torch', 'sklearn', 'matplotlib', 'numba', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


def test_read_only_directory_is_rejected(tmp_path, monkeypatch):
    def raise_read_only_error(
        **_,
    ):  # permission bits do not stop root, which runs the tests in containers
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(hooks.tempfile, "TemporaryFile", raise_read_only_error)
    with pytest.raises(UserError, match=rf"Cannot write to {tmp_path} \(Read-only file system\)"):
        hooks._validate_writable_directory(tmp_path / "cohort" / "results")
