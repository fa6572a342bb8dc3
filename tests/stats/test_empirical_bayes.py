import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from omicweave.stats.empirical_bayes import estimate_effect_sizes


def simulate_statistics(effect_sizes, df=1, seed=0):
    noise = np.random.default_rng(seed).standard_normal((df, len(effect_sizes)))
    noise[0] += effect_sizes
    return np.linalg.norm(noise, axis=0)


@pytest.mark.parametrize("df", [1, 4])
def test_estimates_approximate_true_posterior(df):
    z = simulate_statistics(np.repeat([0, 4], [18000, 2000]), df)
    odds = 0.1 * stats.ncx2.pdf(z**2, df, 16) / (0.9 * stats.chi2.pdf(z**2, df))
    estimates = estimate_effect_sizes([z], [0], df)[0]
    assert np.abs(estimates**2 - 16 * odds / (1 + odds)).mean() < 0.4


def test_normal_prior_matches_closed_form():
    z = simulate_statistics(np.random.default_rng(1).normal(0, 2, 20000))
    expected = np.sqrt((0.8 * z) ** 2 + 0.8)
    assert estimate_effect_sizes([z], [0], 1)[0][z < 6] == pytest.approx(expected[z < 6], rel=0.08)


def test_shrinkage_adapts_to_layer_signal():
    null, dense = (
        np.append(simulate_statistics(np.full(n, size)), 3) for n, size in ((5000, 0), (200, 2.5))
    )
    null_estimates, dense_estimates = estimate_effect_sizes([null, dense], [0, 0], 1)
    assert null_estimates[-1] < 1
    assert dense_estimates[-1] == pytest.approx(2.5, abs=0.3)


def test_screened_layer_matches_full_layer():
    z = np.sort(simulate_statistics(np.repeat([0, 6], [99990, 10])))
    expected = estimate_effect_sizes([z], [0], 1)[0][-2000:]
    assert estimate_effect_sizes([z[-2000:]], [98000], 1)[0] == pytest.approx(expected, abs=0.15)
    assert np.median(expected) < 0.7


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.floats(0, 500), max_size=20), max_size=3), st.integers(1, 19))
def test_estimates_are_monotone_within_layer(layers, df):
    layers = [np.sort(z) for z in layers]
    for z, estimates in zip(
        layers, estimate_effect_sizes(layers, [0] * len(layers), df), strict=True
    ):
        assert estimates.shape == z.shape
        assert np.isfinite(estimates).all()
        assert (np.diff(estimates) > -1e-6).all()
