"""Backward compatibility of the storage formats. `write.py` creates each format's archive."""

import dataclasses
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from omicweave.core.storable import Storable
from omicweave.core.storage import store
from omicweave.datasets import Artifact, Layers, Table
from omicweave.io.export import format_csv
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.pipelines.reporting.pipeline import RESULT_DATASETS
from omicweave.predict import load_model, score_files
from omicweave.report.builder import build_report
from omicweave.report.inputs import ReportInputs
from tests.stored.outputs import compute_model_outputs

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
NEW_LAYERS = {
    "dna": ("genotypes.bed", "variant"),
    "rna": ("rna.tsv", "gene"),
    "protein": ("protein.csv", "protein"),
    "vbm": ("vbm.csv", "phenotype"),
    "thickness": ("thickness.csv", "phenotype"),
}


@pytest.fixture(scope="module", params=range(1, store.FORMAT_VERSION + 1))
def archive_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name(f"format_{request.param}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def results(archive_directory):
    """The study's versioned datasets, by name."""
    return {path.name: Artifact(str(path)).load() for path in archive_directory.glob("study/0*/*")}


def assert_matches_csv(table, path):
    expected = pd.read_csv(path).drop(columns="main_features", errors="ignore")  # rounded text
    actual = table[expected.columns].replace("", float("nan")).reset_index(drop=True)
    pd.testing.assert_frame_equal(
        actual, expected, check_dtype=False, rtol=1e-4, atol=1e-5, obj=path
    )


def iter_storables(value):
    if isinstance(value, Storable):
        yield value
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_storables(item)


@pytest.mark.parametrize("archive_path", ARCHIVES, ids=lambda path: path.name)
def test_stored_models_reproduce_outputs(archive_path, tmp_path):
    with tarfile.open(archive_path) as archive:
        archive.extractall(tmp_path, filter="data")
    directories = sorted(tmp_path.glob("models/*"))
    assert len(directories) >= 8
    for directory in directories:
        tables = compute_model_outputs(*store.load(directory))
        for path in directory.glob("*.csv"):
            assert_matches_csv(tables[path.stem], path)


def test_published_models_reproduce_predictions(archive_directory):
    results, new = archive_directory / "study/results", archive_directory / "new"
    members = {
        name: {"filepath": str(new / file), "role": role}
        for name, (file, role) in NEW_LAYERS.items()
    }
    models = load_model(results / "model"), load_model(results / "macbxdp_model")
    files = Layers(members=members).load(), Table(filepath=str(new / "clinical.csv")).load()
    tables = score_files(*models, *files, None, PredictionParameters())
    names = "predictions", "contributions", "features", "associations"
    for name, table in zip(names, tables, strict=True):
        assert_matches_csv(table, results / f"new_{name}.csv")


def test_stored_tables_match_published_csv(archive_directory, results):
    paths = sorted(archive_directory.glob("study/results/*.csv"))
    assert len(paths) > 10
    for path in paths:
        assert format_csv(results[path.stem]).encode() == path.read_bytes(), path.name


def test_loaded_objects_have_declared_attributes(archive_directory, results):
    models = [store.load(directory) for directory in archive_directory.glob("models/*")]
    objects = list(iter_storables([results, models]))
    assert len({type(value) for value in objects}) > 40
    for value in objects:
        if dataclasses.is_dataclass(value):
            field_names = [field.name for field in dataclasses.fields(value)]
            assert set(vars(value)) <= set(field_names) | set(dir(type(value))), type(value)
            assert all(hasattr(value, name) for name in field_names), type(value)
        else:
            value.get_params()  # raises if the estimator has no attribute for a hyperparameter


def test_stored_results_build_report(results):
    report = build_report(
        ReportInputs(**{name: results[name] for name in RESULT_DATASETS if name in results})
    )
    assert {"comparison", "top_markers", "association", "manhattan"} <= set(report.previews)
