import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from omicweave import UserError, cohort_from_frames

IDS = [f"S{index}" for index in range(12)]
ROLES = {"rna": "gene", "protein": "protein"}
STUDY = {"outcome": "status", "covariates": ["age", "sex"]}
CLINICAL = pd.DataFrame(
    {
        "status": pd.Categorical(["case", "control"] * 6),
        "age": np.arange(60.0, 72),
        "sex": ["female", "female", "male"] * 4,
    },
    IDS,
)
RNA = pd.DataFrame(np.random.default_rng(0).poisson(90, (12, 3)) ** 2, IDS, ["APOE", "APP", "CLU"])
PROTEIN = pd.DataFrame(np.random.default_rng(1).normal(size=(8, 2)), IDS[:3:-1], ["MAPT", "GFAP"])


def make_anndata(frame, convert=np.array, obs=None):
    obs = frame[[]] if obs is None else obs
    return anndata.AnnData(convert(frame.to_numpy(np.float32)), obs.copy(), frame.T[[]])


def make_mudata(convert=np.array):
    data = mudata.MuData({"rna": make_anndata(RNA, convert), "protein": make_anndata(PROTEIN)})
    data.obs = data.obs.join(CLINICAL)
    return data


def assert_cohorts_equal(actual, expected):
    assert list(actual.subjects) == list(expected.subjects)
    np.testing.assert_array_equal(actual.outcome.values, expected.outcome.values)
    pd.testing.assert_frame_equal(actual.covariates, expected.covariates)
    assert list(actual.layers) == list(expected.layers)
    for name, layer in actual.layers.items():
        assert layer.role == expected.layers[name].role
        np.testing.assert_array_equal(layer.read(), expected.layers[name].read())
        pd.testing.assert_frame_equal(layer.features, expected.layers[name].features)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix, sparse.csc_array])
def test_cohort_is_invariant_to_input_container(tmp_path, convert):
    frames = {"rna": (RNA, "gene"), "protein": (PROTEIN, "protein")}
    expected = cohort_from_frames(CLINICAL, frames, **STUDY)
    assert expected.layers["protein"].observed_mask.tolist() == [False] * 4 + [True] * 8
    make_mudata(convert).write(tmp_path / "all.h5mu")
    for data in (make_mudata(convert), tmp_path / "all.h5mu"):
        assert_cohorts_equal(cohort_from_frames(data, ROLES, **STUDY), expected)

    rna, path = make_anndata(RNA, convert, CLINICAL), tmp_path / "rna.h5ad"
    rna.write_h5ad(path)
    protein = make_anndata(PROTEIN), "protein"
    for data in (rna, rna[::-1], path, anndata.read_h5ad(path, backed="r")):
        for subjects, layer in ((CLINICAL, (data, "gene")), (data, "gene")):
            actual = cohort_from_frames(subjects, {"rna": layer, "protein": protein}, **STUDY)
            assert_cohorts_equal(actual, expected)


def test_named_layer_and_gene_symbols_are_read():
    data = anndata.AnnData(None, CLINICAL, pd.DataFrame({"gene_name": RNA.columns}, list("abc")))
    data.layers["counts"] = RNA.to_numpy()
    keys = {"role": "gene", "matrix": "counts", "log": False}
    layer = cohort_from_frames(data, {"rna": keys}).layers["rna"]
    np.testing.assert_array_equal(layer.read(), RNA)
    assert layer.features["gene"].to_dict() == {"a": "APOE", "b": "APP", "c": "CLU"}
    with pytest.raises(UserError, match="rna: it has no X; set `matrix`"):
        cohort_from_frames(data, {"rna": "gene"})


@pytest.mark.parametrize("column", ["sample_id", "IID"])
def test_obs_names_are_the_subject_ids(column):
    obs = pd.DataFrame({column: np.arange(12)[::-1], "age": 60.0 + np.arange(12)})
    data = make_anndata(RNA, obs=obs.rename(index=str))
    cohort = cohort_from_frames(data, {"rna": {"role": "gene", "log": False}}, covariates=["age"])
    np.testing.assert_array_equal(cohort.layers["rna"].read(), RNA)
    np.testing.assert_array_equal(cohort.covariates["age"], obs["age"])


def test_input_is_not_modified_or_shared():
    data = make_anndata(RNA, obs=CLINICAL)
    data.X[0, 0] = -999
    expected = data.X.copy()
    layer = cohort_from_frames(data, {"rna": {"role": "gene", "missing": [-999]}}).layers["rna"]
    np.testing.assert_array_equal(data.X, expected)
    assert np.isnan(layer.read()[0, 0])
    assert not np.shares_memory(layer.source, data.X)


@pytest.mark.parametrize(
    ("subjects", "layers", "message"),
    [
        (make_mudata(), {"mrna": "gene"}, "modality='mrna' not found; choose 'rna', 'protein'"),
        (make_mudata(), {"rna": "genes"}, r"layers\['rna'\]: .*role: .*\(got 'genes'\)"),
        (make_mudata(), {"rna": {"role": "gene", "matrix": "raw"}}, "matrix='raw' not found"),
        (CLINICAL, {"rna": "gene"}, r"expected \(data, role\)"),
        (CLINICAL, {"rna": RNA}, r"expected \(data, role\)"),
        (CLINICAL, {"rna": (RNA.to_numpy(), "gene")}, "got ndarray; pass a pandas DataFrame"),
    ],
)
def test_invalid_input_is_rejected(subjects, layers, message):
    with pytest.raises(UserError, match=message):
        cohort_from_frames(subjects, layers)
