import shutil

import pytest

from omicweave import datasets
from omicweave.config_loader import PACKAGED_CONF_DIRECTORY, StackedConfigLoader
from omicweave.core.errors import UserError
from omicweave.datasets import DEFAULT_TYPES
from omicweave.datasets.fingerprints import compute_value_fingerprint
from omicweave.parameters.project import ProjectParameters
from omicweave.settings import CONFIG_LOADER_ARGS
from tests.project_helpers import make_config_loader

CATALOG = """\
subjects: {filepath: clinique é.csv}
layers:
  members:
    rna: {filepath: omics/rna.tsv, role: gene, genes: ../genes.csv}
"""


@pytest.fixture
def cohort_dir(tmp_path):
    directory = tmp_path / ".my [own] study"
    directory.mkdir()
    (directory / "catalog.yml").write_text(CATALOG, "utf-8")
    return directory


@pytest.fixture
def base_directory(tmp_path):
    return shutil.copytree(PACKAGED_CONF_DIRECTORY / "base", tmp_path / "conf/base")


def load_parameters(base_directory, cohort_dir):
    loader = StackedConfigLoader(base_directory.parent, str(cohort_dir), {}, **CONFIG_LOADER_ARGS)
    return loader["parameters"]


def replace_text(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_unedited_base_parameters_count_as_unset(base_directory, cohort_dir):
    expected = dict(ProjectParameters(study={"name": cohort_dir.name}))
    actual = load_parameters(base_directory, cohort_dir)
    assert compute_value_fingerprint(actual) == compute_value_fingerprint(expected)
    assert actual["evaluation"].model_fields_set == set()
    (base_directory / "parameters_site.yml").write_text("evaluation: {folds: 3}")
    assert load_parameters(base_directory, cohort_dir)["evaluation"].folds == 3


@pytest.mark.parametrize(
    ("override", "expected"),
    [("", 4), ("evaluation:", 4), ("evaluation: {repeats: 2}", 4), ("evaluation: {folds: 5}", 5)],
)
def test_edited_base_parameter_applies_unless_overridden(
    base_directory, cohort_dir, override, expected
):
    replace_text(base_directory / "parameters_evaluation.yml", "folds: 5", "folds: 4")
    (cohort_dir / "parameters.yml").write_text(override)
    assert load_parameters(base_directory, cohort_dir)["evaluation"].folds == expected


def test_parameter_error_names_the_file_that_sets_the_value(base_directory, cohort_dir):
    replace_text(base_directory / "parameters_evaluation.yml", "folds: 5", "folds: 1")
    (cohort_dir / "parameters.yml").write_text("evaluation: {repeats: 2}\nmacbxdp: {fdr: 2}")
    with pytest.raises(UserError) as error_info:
        load_parameters(base_directory, cohort_dir)
    assert f"{base_directory}/parameters_evaluation.yml: evaluation.folds" in str(error_info.value)
    assert f"{cohort_dir}/parameters.yml: macbxdp.fdr" in str(error_info.value)


def test_catalog_entries_are_completed_relative_to_cohort(cohort_dir):
    (cohort_dir / "globals.yml").write_text("output_dir: out")
    catalog = make_config_loader(str(cohort_dir))["catalog"]
    assert catalog["subjects"]["filepath"] == f"{cohort_dir}/clinique é.csv"
    assert catalog["subjects"]["type"] == "omicweave.datasets.Table"
    assert catalog["subjects"]["metadata"]["kedro-viz"] == {"preview": False, "layer": "raw"}
    assert catalog["layers"]["members"]["rna"]["genes"] == f"{cohort_dir}/../genes.csv"
    assert catalog["metrics"]["publish"] == f"{cohort_dir}/out/results/metrics.csv"


def test_only_path_values_are_resolved(cohort_dir):
    (cohort_dir / "catalog.yml").write_text(
        "subjects: {filepath: a.csv, where: {path: [tumour]}, missing: {samples: NA}}\n"
        "layers: {role: gene, members: {rna: rna.csv, columns: {filepath: b.csv}}}"
    )
    catalog = make_config_loader(str(cohort_dir))["catalog"]
    assert catalog["subjects"]["where"] == {"path": ["tumour"]}
    assert catalog["subjects"]["missing"] == {"samples": "NA"}
    members = {"rna": f"{cohort_dir}/rna.csv", "columns": {"filepath": f"{cohort_dir}/b.csv"}}
    assert catalog["layers"]["members"] == members


def test_inputs_have_default_types(cohort_dir):
    catalog = make_config_loader(str(cohort_dir))["catalog"]
    optional = {name for name, entry in catalog.items() if entry["type"].endswith("Absent")}
    assert optional - DEFAULT_TYPES.keys() == {"run_record"}
    assert all(name in catalog and getattr(datasets, kind) for name, kind in DEFAULT_TYPES.items())


def test_duplicate_key_across_files_raises(cohort_dir):
    for name in ("parameters.yml", "parameters_old.yml"):
        (cohort_dir / name).write_text("evaluation: {folds: 3}")
    with pytest.raises(UserError, match=r"parameters_old\.yml both set 'evaluation\.folds'"):
        make_config_loader(str(cohort_dir))["parameters"]


def test_misnamed_file_logs_warning(cohort_dir, caplog):
    (cohort_dir / "params.yml").write_text("evaluation: {folds: 3}")
    make_config_loader(str(cohort_dir))["parameters"]
    assert "params.yml is ignored" in caplog.text


def test_empty_global_uses_default(cohort_dir):
    default = make_config_loader(str(cohort_dir))["globals"]
    (cohort_dir / "globals.yml").write_text("output_dir:")
    assert make_config_loader(str(cohort_dir))["globals"] == default


def test_override_preserves_sibling_keys(cohort_dir):
    (cohort_dir / "parameters.yml").write_text("compute: {workers: 3}\nevaluation: {folds: 4}")
    parameters = make_config_loader(f"{cohort_dir},gpu", evaluation={"repeats": 2})["parameters"]
    assert (parameters["compute"].workers, parameters["compute"].device) == (3, "cuda")
    assert (parameters["evaluation"].folds, parameters["evaluation"].repeats) == (4, 2)


def test_environment_without_catalog_uses_default_cohort():
    config = make_config_loader("dask")
    assert config["globals"]["cohort_dir"].endswith("conf/demo")
    assert config["parameters"]["compute"].backend == "dask"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_catalog_is_independent_of_text_encoding(cohort_dir, encoding, line_end):
    expected = make_config_loader(str(cohort_dir))["catalog"]
    (cohort_dir / "catalog.yml").write_bytes(CATALOG.replace("\n", line_end).encode(encoding))
    assert make_config_loader(str(cohort_dir))["catalog"] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("parameters", b"evalution: {folds: 3}", "parameters.yml: evalution: .* 'evaluation'"),
        ("parameters", b"evaluation: {fold: 3}", "evaluation.fold: unknown key. .* 'folds'"),
        ("parameters", b"evaluation: {folds: five}", "evaluation.folds: .*integer.*'five'"),
        ("parameters", b"evaluation: {methods: [laso]}", "laso"),
        ("parameters", b"evaluation: {methods: lasso}", r"a list, such as \[lasso\]"),
        ("parameters", b"evaluation: 5", "evaluation: expected keys"),
        ("parameters", b"evaluation:\n\tfolds: 3", "parameters.yml, line 2"),
        ("parameters", b"seed: 1\nseed: 2", "duplicate key seed"),
        ("parameters", b"seed:1", "key: value"),
        ("parameters", "# é".encode("cp1252"), "parameters.yml: not UTF-8"),
        ("catalog", b"interaction: {filepath: a}", "catalog.yml: .* Did you mean 'interactions'"),
        ("globals", b"outputdir: out", "Did you mean 'output_dir'"),
        ("globals", b"output_dir: s3://bucket/out", "not a URL"),
        ("catalog", b"rna: {filepath: a, role: gene}", "'rna' is not an input dataset. Indent"),
        ("catalog", b"loops: {filpath: a}", "'loops' requires the key `filepath`; got 'filpath'"),
        ("catalog", b"layers: {type: pandas.CSVDataset}", "'layers' cannot have the type pandas"),
        ("catalog", b"interactions: {type: omicweave.datasets.Table}", "Omit `type`"),
        ("catalog", b"model: {filepath: a, build: hg19}", "remove 'build'"),
        ("catalog", b"subjects: a.csv", "filepath"),
        ("catalog", b"subjects: {filepath: '${globals:nowhere}'}", "catalog.yml: .*nowhere"),
    ],
)
def test_invalid_configuration_raises_single_line_error(cohort_dir, name, content, message):
    (cohort_dir / f"{name}.yml").write_bytes(content)
    with pytest.raises(UserError, match=message) as error_info:
        make_config_loader(str(cohort_dir))[name]
    assert "\n" not in str(error_info.value)


def test_invalid_command_line_values_raise(cohort_dir):
    with pytest.raises(UserError, match=r"--params: sed: .* 'seed'"):
        make_config_loader(str(cohort_dir), sed=1)["parameters"]
    with pytest.raises(UserError, match="no directory 'tcga'"):
        make_config_loader("tcga")
    with pytest.raises(UserError, match="two cohorts"):
        make_config_loader(f"{cohort_dir},demo")["catalog"]


def test_runtime_params_resolver(cohort_dir):
    (cohort_dir / "parameters.yml").write_text(
        "evaluation: {folds: '${runtime_params:seed}', repeats: '${runtime_params:absent,2}'}"
    )
    evaluation = make_config_loader(str(cohort_dir), seed=4)["parameters"]["evaluation"]
    assert (evaluation.folds, evaluation.repeats) == (4, 2)
    with pytest.raises(UserError, match=r"parameters\.yml: .*Add --params seed=<value>"):
        make_config_loader(str(cohort_dir))["parameters"]
