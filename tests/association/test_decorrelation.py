import numpy as np
import pytest

from omicweave.association.decorrelation import (
    compute_correlation_loss,
    compute_effective_sample_size,
    compute_mean_squared_correlation,
    fit_decorrelation_weights,
)

RNG = np.random.default_rng(0)
FEATURES = 0.6 * RNG.standard_normal((300, 1)) + RNG.standard_normal((300, 6))


def test_loss_gradient_matches_finite_difference():
    def compute_expected_loss(weights):
        covariance = np.cov(FEATURES.T, aweights=weights, ddof=0)
        return np.sum(covariance**2 / np.outer(*[np.diag(covariance)] * 2)) - 6

    weights, direction = np.linspace(0.5, 1.5, 300), np.cos(np.arange(300))
    direction -= direction.mean()
    loss, gradient = compute_correlation_loss(FEATURES, weights)
    finite_difference = (
        compute_expected_loss(weights + 1e-5 * direction)
        - compute_expected_loss(weights - 1e-5 * direction)
    ) / 2e-5
    assert loss == pytest.approx(compute_expected_loss(weights))
    assert gradient @ direction == pytest.approx(finite_difference, rel=1e-5)


def test_correlation_decreases_with_strength():
    weights = [np.ones(300), *(fit_decorrelation_weights(FEATURES, s) for s in (0.2, 1))]
    assert np.all(np.diff([compute_mean_squared_correlation(FEATURES, w) for w in weights]) < 0)
    for w in weights:
        assert w.min() >= 0
        assert w.mean() == pytest.approx(1)
        assert 150 <= compute_effective_sample_size(w) <= 300


@pytest.mark.filterwarnings("error")
def test_weights_positive_for_rare_mutations():
    mutations = (np.random.default_rng(104).random((100, 8)) < 0.03).astype(float)
    weights = fit_decorrelation_weights(mutations, 1)
    assert weights.min() > 0
    assert weights.mean() == pytest.approx(1)
