from pathlib import Path

from omicweave import simulate
from omicweave.datasets.simulated_files import get_simulation_directory, write_simulation
from omicweave.parameters.simulation import Simulation
from tests.project_helpers import make_config_loader


def test_new_parameters_preserve_existing_files(tmp_path, monkeypatch):
    monkeypatch.setenv("OMICWEAVE_OUTPUT", str(tmp_path))

    def write_subject_table(**overrides):
        config = make_config_loader("demo", simulation={"shape": "small"} | overrides)
        write_simulation(tmp_path / "demo", config["parameters"]["simulation"])
        return Path(config["catalog"]["subjects"]["filepath"])

    original_path = write_subject_table()
    original_text = original_path.read_text()
    assert write_subject_table(signal=0).read_text() != original_text
    assert original_path.read_text() == original_text


def test_first_concurrent_writer_takes_precedence(tmp_path, monkeypatch):
    directory = get_simulation_directory(tmp_path, Simulation())

    def write_concurrently(temporary_path, _):
        for path, text in ((temporary_path, "later"), (directory, "earlier")):
            path.mkdir()
            (path / "clinical.csv").write_text(text)

    monkeypatch.setattr(simulate, "write_study", write_concurrently)
    write_simulation(tmp_path, Simulation())
    assert (directory / "clinical.csv").read_text() == "earlier"
    assert list(directory.parent.iterdir()) == [directory]


def test_raw_path_resolves_to_current_simulation(tmp_path):
    pinned_path = "small-seed7-0123abcd/clinical.csv"
    (tmp_path / "parameters.yml").write_text("simulation: {seed: 1}")
    (tmp_path / "catalog.yml").write_text(
        "subjects: {filepath: '${globals:output_dir}/01_raw/clinical.csv'}\n"
        f"new_subjects: {{filepath: '${{globals:output_dir}}/01_raw/{pinned_path}'}}"
    )
    config = make_config_loader(str(tmp_path))
    directory = get_simulation_directory(Path(config["globals"]["output_dir"]), Simulation(seed=1))
    assert Path(config["catalog"]["subjects"]["filepath"]) == directory / "clinical.csv"
    assert Path(config["catalog"]["new_subjects"]["filepath"]) == directory.parent / pinned_path
