import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orth

from omicweave.preprocessing.leverage import BoundedRegression
from omicweave.stats.disclosure import winsorize_columns


def simulate_covariates(rng, subject_count):
    """Simulate a normal, a heavy-tailed and two rare binary covariates, plus a duplicate."""
    normal, rare = rng.standard_normal(subject_count), rng.random((2, subject_count)) < 0.06
    covariates = np.column_stack([normal, rng.standard_t(2, subject_count), *rare, normal])
    return covariates - covariates.mean(axis=0)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(20, 200), st.sampled_from([0, 0.05, 0.5]))
def test_leverage_is_bounded(seed, subject_count, missing_rate):
    rng = np.random.default_rng(seed)
    regression = BoundedRegression.fit(simulate_covariates(rng, subject_count))
    observed = (rng.random(subject_count) >= missing_rate) | (np.arange(subject_count) < 10)
    # Unit vectors give the linear map from a feature's values to its coefficients.
    values = (np.eye(subject_count) - 1 / observed.sum()) * np.outer(observed, observed)
    coefficients, _ = regression.solve(values, np.tile(~observed[:, None], subject_count))
    basis = orth(np.vstack([observed, coefficients]).T, rcond=1e-7)
    assert np.square(basis).sum(axis=1).max() <= 0.2 + 1e-4


@pytest.mark.parametrize("missing_step", [None, 2])
def test_down_weighting_recovers_rare_level_coefficient(missing_step):
    rng = np.random.default_rng(0)
    level_size = 14 if missing_step else 7  # 7 of them are observed
    covariates = np.column_stack([rng.standard_t(3, 100), np.arange(100) < level_size])
    covariates -= covariates.mean(axis=0)
    expected = np.array([[2.0], [-3.0]])
    missing = np.zeros((100, 1), bool)
    if missing_step:
        missing[::missing_step] = True
    values = covariates @ expected
    values = np.where(missing, 0, values - values[~missing].mean())
    coefficients, _ = BoundedRegression.fit(covariates).solve(values, missing)
    np.testing.assert_allclose(coefficients, expected, rtol=1e-2)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 1000))
def test_winsorizing_matches_sorted_values(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy((60, 8)) * (rng.random((60, 8)) < np.linspace(0, 0.6, 8))
    values[rng.random(values.shape) < 0.2] = np.nan
    actual = values.copy()
    supported, clipped = winsorize_columns(actual)
    for index, column in enumerate(values.T):
        low, high = np.sort(column[~np.isnan(column)])[[4, -5]]
        assert supported[index] == (low < high)
        expected = column.clip(3 * low - 2 * high, 3 * high - 2 * low) if low < high else column
        np.testing.assert_allclose(actual[:, index], expected)
        assert clipped[index] != np.array_equal(column, expected, equal_nan=True)
