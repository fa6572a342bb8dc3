"""End-to-end tests on the example project of `omicweave init`."""

import json
import re
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from omicweave.parameters.methods import BUILTIN_METHODS
from omicweave.pipeline_registry import PIPELINE_NAMES
from tests.project_helpers import (
    create_project,
    get_error_line,
    make_environment,
    read_result_tables,
    run_command,
)

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
RESULTS = "data/cohort/results"
EXPECTED_COLUMNS = {
    "predictions": "subject method repeat fold complete observed predicted",
    "metrics": "method subjects metric mean low high",
    "associations": "method block fold ccc rmse",
    "weights": "method layer feature block weight",
    "gxe": "variant exposure weight q_value selected",
    "biomarkers": "method layer feature gene score rank frequency selected",
}
FAST_PARAMETERS = """
evaluation: {folds: 3, bootstraps: 100}
pretraining: {epochs: 15}
finetuning: {epochs: 15}
weave: {inner_folds: 3, network: {epochs: 5}}
baselines: {inner_folds: 3}
networks: {mofnet: {epochs: 5}, mlp: {epochs: 5}, mogonet: {view_epochs: 10, fusion_epochs: 10}}
macbxdp:
  variant_penalty: [0.6, 0.3, 0.15]
  interaction_penalty: [1, 0.5]
  block_penalty: [0.5, 0.2]
interpretation: {resamples: 5}
"""
"""Every method, ablation and tuning step runs, with fewer epochs, grid points and resamples."""
NETWORK_GUARD_SCRIPT = """
import os, sys

def exit_on_connection(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(9)

sys.addaudithook(exit_on_connection)
"""
SHOW_LIBRARY_WARNINGS = {"OMICWEAVE_DEBUG": "1"}
WARNING_PATTERN = re.compile(r".*(?:warning|traceback|\.py:\d+).*", re.IGNORECASE)
"""Matches a line from `warnings` or `logging`. Training triggers no omicweave warning."""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("end_to_end")
    project = create_project(directory)
    (project / "conf/local").mkdir()
    (project / "conf/local/parameters.yml").write_text(FAST_PARAMETERS)
    (directory / "sitecustomize.py").write_text(NETWORK_GUARD_SCRIPT)
    variables = {"PYTHONPATH": str(directory), "PYTHONHASHSEED": "1"} | SHOW_LIBRARY_WARNINGS
    output = run_command(project, "kedro run --params compute.workers=1", **variables)
    assert output.splitlines()[-1].endswith(f"{project}/{RESULTS}/report.html")
    assert WARNING_PATTERN.findall(output) == []
    return project


def test_result_tables_are_complete(project):
    for name, columns in EXPECTED_COLUMNS.items():
        assert set(columns.split()) <= set(pd.read_csv(project / RESULTS / f"{name}.csv")), name
    assert set(pd.read_csv(project / RESULTS / "metrics.csv")["method"]) == set(BUILTIN_METHODS)


def test_only_predictions_contain_subject_ids(project):
    files = [file for file in (project / RESULTS).rglob("*") if file.is_file()]
    assert [file.name for file in files if b"SIM00" in file.read_bytes()] == ["predictions.csv"]


def test_separate_parallel_runs_match_serial_run(project):
    variables = {"OMICWEAVE_OUTPUT": "separate", "PYTHONHASHSEED": "2"} | SHOW_LIBRARY_WARNINGS
    for pipeline_name in PIPELINE_NAMES[:-1]:
        command = f"kedro run --pipelines {pipeline_name} --params compute.workers=2"
        output = run_command(project, command, **variables)
        assert WARNING_PATTERN.findall(output) == [], pipeline_name
    actual = read_result_tables(project / "separate/cohort/results")
    assert actual == read_result_tables(project / RESULTS)


def test_prediction_requires_only_saved_model(project, tmp_path):
    shutil.copytree(project / "conf/cohort/example/new", tmp_path / "conf/cohort/example/new")
    shutil.copy(project / "conf/cohort/catalog.yml", tmp_path / "conf/cohort")
    shutil.copytree(project / RESULTS / "model", tmp_path / RESULTS / "model")
    command = "omicweave run --env cohort --pipelines prediction"
    (warning,) = WARNING_PATTERN.findall(run_command(tmp_path, command))
    assert "A/T or C/G SNPs, whose strand cannot be checked" in warning
    scores = pd.read_csv(tmp_path / RESULTS / "new_predictions.csv")
    assert {"subject", "predicted", "layers_used", "features_matched"} <= set(scores)
    assert scores["predicted"].dropna().between(0, 1).all()
    assert scores["predicted"].nunique() > 5

    arrays = tmp_path / RESULTS / "model/arrays.safetensors"
    arrays.write_bytes(arrays.read_bytes()[:1000])
    assert "arrays.safetensors: truncated" in get_error_line(tmp_path, command)
    assert pd.read_csv(tmp_path / RESULTS / "new_predictions.csv").equals(scores)


def test_kedro_viz_build_excludes_subject_ids(project):
    run_command(project, "kedro viz build --include-previews")
    api = project / "build/api"
    graph = json.loads((api / "main").read_text())
    assert set(PIPELINE_NAMES) <= {pipeline["id"] for pipeline in graph["pipelines"]}
    assert graph["layers"][0] == "raw"
    nodes = {node["name"]: node for node in graph["nodes"]}
    metrics = json.loads((api / "nodes" / nodes["metrics"]["id"]).read_text())
    assert "mean" in metrics["preview"]["columns"]
    assert {"ingestion", "interpretation.followups"} <= graph["modular_pipelines"].keys()
    task = json.loads((api / "nodes" / nodes["assign_folds"]["id"]).read_text())
    assert task["code"].startswith("def assign_folds(")
    details = [json.loads(file.read_text()) for file in (api / "nodes").iterdir()]
    assert {"TablePreview", "ImagePreview"} <= {node.get("preview_type") for node in details}
    assert not any(b"SIM00" in file.read_bytes() for file in api.rglob("*") if file.is_file())


def test_example_notebook_executes(project):
    notebook = nbformat.read(NOTEBOOKS / "explore_a_run.ipynb", 4)
    NotebookClient(notebook).execute(cwd=project, env=make_environment())
    assert "params:seed" in notebook.cells[-1].outputs[-1].data["text/plain"]
