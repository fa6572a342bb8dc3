"""The shipped environments in a project that has no copy of the public data."""

from urllib.parse import quote

import pytest
from kedro.io import DataCatalog

from omicweave.core.errors import UserError
from omicweave.datasets import DEFAULT_TYPES
from omicweave.datasets.input_checks import validate_input_files
from tests.preprocessing.ingestion.helpers import ingest_environment, load_configuration
from tests.project_helpers import create_project, run_command

INPUTS = "/micrisor/NAT-ML/94ce67a936b1e66410fb0be42e5516fe1d4086cf/inputs"
TABLES = (
    "/cclab-brca/neoadjuvant-therapy-response-predictor"
    "/405041d583baea6f8709d2e7dd43387b36cc7581/Tables"
)
FAST_PARAMETERS = """
evaluation: {methods: [ridge], folds: 2, repeats: 1}
"""


@pytest.fixture
def mirror(http_server, tmp_path, monkeypatch):
    monkeypatch.setenv("OMICWEAVE_DATA", str(tmp_path / "public"))
    monkeypatch.setenv("OMICWEAVE_MIRROR", http_server.url)
    return http_server


@pytest.fixture
def transneo_mirror(real_data, mirror):
    for file in (real_data / "cohorts" / "transneo").iterdir():
        directory = TABLES if file.suffix == ".xlsx" else INPUTS
        mirror.add_route(f"{directory}/{quote(file.name)}", file.read_bytes())
    return mirror


def validate_environment(env):
    entries = load_configuration(env)["catalog"]
    catalog = DataCatalog.from_config(
        {name: entries[name] for name in entries.keys() & DEFAULT_TYPES}
    )
    validate_input_files(DEFAULT_TYPES, catalog)


@pytest.mark.parametrize(
    ("env", "subject_count", "file_count"),
    [("transneo", 147, 2), ("transneo_pcr", 147, 1), ("transneo_external", 222, 3)],
)
def test_transneo_downloads_each_file_once(transneo_mirror, env, subject_count, file_count):
    for _ in range(2):
        assert len(ingest_environment(env)[0]) == subject_count
    assert len(transneo_mirror.requested_paths) == file_count


def test_transneo_prefers_local_copy(real_data, mirror, monkeypatch):
    monkeypatch.setenv("OMICWEAVE_DATA", str(real_data))
    validate_environment("transneo")
    assert mirror.requested_paths == []


@pytest.mark.parametrize("env", ["transneo", "transneo_pcr", "transneo_external"])
def test_transneo_rejects_wrong_checksum(mirror, env):
    mirror.add_route(f"{INPUTS}/training_df.csv", b"Trial.ID,resp.pCR\nT001,1\n")
    with pytest.raises(UserError, match=r"training_df\.csv: checksum mismatch"):
        validate_environment(env)


@pytest.mark.parametrize(
    ("env", "origin"),
    [
        ("tcga_kirc", "RTCGA"),
        ("tcga_brca", "netgsa"),
        ("hs_mice", "BGLR"),
        ("rosmap", "ROSMAP study"),
        ("msbb", "MSBB study"),
        ("adni", "adni.loni.usc.edu"),
    ],
)
def test_missing_cohort_names_its_origin(mirror, env, origin):
    with pytest.raises(UserError, match=rf"^No such file: .*/{env}/.*Get them from .*{origin}.*$"):
        validate_environment(env)
    assert mirror.requested_paths == []


def test_public_data_defaults_to_project_directory(monkeypatch, request):
    monkeypatch.delenv("OMICWEAVE_DATA", raising=False)
    expected = request.config.rootpath / "data" / "public"
    assert load_configuration("demo")["globals"]["public_data"] == expected.as_posix()


def test_new_project_reports_on_downloaded_cohort(transneo_mirror, tmp_path):
    project = create_project(tmp_path)
    (project / "conf" / "quick").mkdir()
    (project / "conf" / "quick" / "parameters.yml").write_text(FAST_PARAMETERS)
    variables = {
        "OMICWEAVE_MIRROR": transneo_mirror.url,
        "OMICWEAVE_CACHE": str(tmp_path / "cache"),
    }
    output = run_command(project, "kedro run --env transneo_pcr,quick", **variables)
    report = project / "data" / "transneo_pcr" / "results" / "report.html"
    assert f"The report is {report}" in output
    assert f"{project}/data/public/reference/reactome_pathways/ReactomePathways.gmt.gz" in output
    assert "ReactomePathways.gmt.gz is missing. Get it from" in report.read_text()
    assert transneo_mirror.requested_paths == [f"{INPUTS}/training_df.csv"]
