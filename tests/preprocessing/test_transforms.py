import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import pearsonr, zscore
from sklearn.linear_model import LinearRegression

from omicweave.core import layer as layer_module
from omicweave.core.layer import Layer
from omicweave.preprocessing.robust_scaling import TanhScaler
from omicweave.preprocessing.scaling import LayerScaler, TableEncoder
from omicweave.preprocessing.screening import select_top_features


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_layer_scaler_matches_standardized_residuals(seed, n_covariates):
    rng = np.random.default_rng(seed)
    covariates = rng.standard_normal((240, n_covariates)).astype(np.float32)
    values = 5 + 3 * rng.standard_normal((240, 4)) + covariates[:, :1]
    values[:6] = np.nan
    layer = Layer.from_array(values, "gene")
    scaled = LayerScaler.fit(layer, covariates).transform(layer, covariates)
    predicted = LinearRegression().fit(covariates[6:], values[6:]).predict(covariates[6:])
    assert np.allclose(scaled[6:], zscore(values[6:] - predicted), atol=1e-3)
    assert not scaled[:6].any()


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f4", "F"), ("i1", "C")])
def test_layer_scaler_matches_features_by_name(dtype, order):
    rng = np.random.default_rng(0)
    calls, covariates = rng.integers(3, size=(30, 5)), rng.standard_normal((30, 2), np.float32)
    layer = Layer.from_array(calls.astype(dtype, order), "variant")
    scaler = LayerScaler.fit(layer, covariates)
    expected = (calls - scaler.mean - covariates @ scaler.covariate_coefficients) / scaler.scale
    expected[:, 2] = 0
    subjects = np.array([7, 3, 20])
    subset = layer.take(subjects).select_features(np.array([4, 0, 3, 1]))
    scaled = scaler.transform(subset, covariates[subjects])
    np.testing.assert_allclose(scaled, expected[subjects], atol=1e-5)


def test_table_encoder_mean_imputation():
    table = pd.DataFrame({"site": ["a", "b", "b"] * 5, "age": [1.0, 2.0, 3.0] * 5})
    encoder = TableEncoder.fit(table)
    assert encoder.feature_names == ["site=b", "age"]
    assert not encoder.transform(pd.DataFrame({"site": ["c"], "age": [np.nan]})).any()


def test_chunked_screening_matches_pearson_ranking(monkeypatch):
    monkeypatch.setattr(layer_module, "CELLS_PER_CHUNK", 700)
    rng = np.random.default_rng(0)
    values = rng.standard_normal((50, 60)) * rng.uniform(0.1, 10, 60) + 7
    values[:5] = np.nan
    residuals = rng.standard_normal((2, 1, 50)).astype(np.float32)
    keep_mask = select_top_features(Layer.from_array(values, "gene"), residuals, 8)
    for row, (residual,) in zip(keep_mask, residuals, strict=True):
        correlations = np.abs(pearsonr(values[5:], residual[5:, None]).statistic)
        assert set(np.flatnonzero(row)) == set(np.argsort(-correlations)[:8])


def test_tanh_scaler_transform():
    design_transposed = np.random.default_rng(0).standard_normal((3, 300)).astype(np.float32)
    scaler = TanhScaler.fit(design_transposed, 1, np.array([0, 3, 3]))
    assert np.allclose(scaler.transform(design_transposed)[1:].std(axis=1), 1, atol=1e-3)
    subjects = np.array([[9, 1, 1], [9, 1, 0], [9, 1e3, 1]], np.float32).T
    complete, half_missing, outlier = scaler.transform(subjects).T
    assert np.allclose(half_missing, [9, complete[1] * 2**0.5, 0], atol=1e-5)
    assert outlier[1] < 2.5
