import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omicweave.association.proximal import StructuredPenalty
from omicweave.association.regression import FeatureMatrix, SparseRegression, UnpenalizedRegression


def make_regression_data(seed, n=60, n_features=50, n_exposures=2, blocks=3):
    """Simulate correlated features on two chromosomes, with unequal weights and missing blocks."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, n_features + 1))
    x = np.asfortranarray(x[:, 1:] + x[:, :-1], np.float32) / np.float32(2**0.5)
    exposures = rng.standard_normal((n, n_exposures)).astype(np.float32)
    signal = x[:, 3] - x[:, -1] + x[:, 4] * exposures[:, 0]
    targets = signal[:, None] + rng.standard_normal((n, blocks))
    weights = rng.uniform(0.5, 1.5, (n, blocks)) * (rng.random((n, blocks)) > 0.2) / n
    positions = np.arange(n_features) + (np.arange(n_features) >= n_features // 2)
    return FeatureMatrix(x, positions), exposures, targets, weights


def build_cvxpy_problem(features, exposures, targets, weights, penalty):
    """Return the CVXPY problem, and its variables: main effects `u` and interactions `q`."""
    x = features.values.astype(float)
    products = (x[:, :, None] * exposures[:, None, :]).reshape(len(x), -1)
    products -= products.mean(axis=0)
    u, q = cp.Variable((x.shape[1], targets.shape[1])), cp.Variable((products.shape[1], 1))
    errors = x @ u + products @ q @ np.ones((1, targets.shape[1])) - targets
    zero = np.zeros((1, targets.shape[1]))
    boundary = x.shape[1] // 2
    padded = cp.vstack([zero, u[:boundary], zero, u[boundary:], zero])
    objective = (
        cp.sum_squares(cp.multiply(np.sqrt(weights), errors)) / 2
        + penalty.fused * cp.sum(cp.norm(cp.hstack([padded[:-1], padded[1:]]), axis=1))
        + penalty.group * cp.sum(cp.norm(u, axis=1))
        + penalty.l1 * cp.sum(cp.abs(u))
        + penalty.interaction_l1 * cp.sum(cp.abs(q))
    )
    return cp.Problem(cp.Minimize(objective)), u, q


def densify_coefficients(coefficients, shape, n_exposures):
    u, q = np.zeros(shape), np.zeros((shape[0], n_exposures))
    u[coefficients.feature_indices] = coefficients.main_effects
    q[coefficients.interaction_feature_indices, coefficients.interaction_exposure_indices] = (
        coefficients.interaction_effects
    )
    return u, q.reshape(-1, 1)


def fit_regression(regression_class, features, exposures, targets, weights, penalty):
    regression = regression_class(features, weights, exposures)
    for _ in range(12):
        regression.update_coefficients(targets, penalty, 1e-7)
    return regression


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    ratios=st.sampled_from([(0.1, 1, 0.1), (0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 1)]),
    strength=st.floats(0.05, 0.4),
    interaction_l1=st.floats(0.3, 1.5),
)
def test_sparse_regression_matches_cvxpy(seed, ratios, strength, interaction_l1):
    data = make_regression_data(seed)
    penalty = StructuredPenalty(*(strength * ratio for ratio in ratios), interaction_l1)
    reference_problem, u, q = build_cvxpy_problem(*data, penalty)
    optimum = reference_problem.solve(solver=cp.CLARABEL)
    expected_u, expected_q = u.value, q.value
    u.value, q.value = densify_coefficients(
        fit_regression(SparseRegression, *data, penalty).coefficients, u.shape, 2
    )
    assert reference_problem.objective.value == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(u.value, expected_u, atol=1e-3)
    np.testing.assert_allclose(q.value, expected_q, atol=1e-3)


def test_unpenalized_regression_matches_least_squares():
    data = make_regression_data(0, n=200, n_features=6)
    zero_penalty = StructuredPenalty(interaction_l1=0)
    reference_problem, u, q = build_cvxpy_problem(*data, zero_penalty)
    reference_problem.solve(solver=cp.CLARABEL)
    actual = densify_coefficients(
        fit_regression(UnpenalizedRegression, *data, zero_penalty).coefficients, u.shape, 2
    )
    np.testing.assert_allclose(actual[0], u.value, atol=1e-4)
    np.testing.assert_allclose(actual[1], q.value, atol=1e-4)


@pytest.mark.parametrize(
    "ratios", [StructuredPenalty(0.1, 1, 0.1), StructuredPenalty(l1=0.9, fused=0.1)]
)
def test_relative_penalty_zero_threshold(ratios):
    features, exposures, targets, weights = make_regression_data(1)
    gradient = features.values.T @ (weights * targets)
    for fraction, expected_nonzero in ((1.0001, False), (0.5, True)):
        penalty = ratios.scale_to_gradient(fraction, gradient)
        fit = fit_regression(
            SparseRegression, features, exposures[:, :0], targets, weights, penalty
        )
        assert bool(len(fit.coefficients.feature_indices)) == expected_nonzero


def test_scad_unbiased_for_large_effect():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 20)).astype(np.float32)
    y = 2 * x[:, :1] + 0.1 * rng.standard_normal((300, 1))
    data = FeatureMatrix.from_unlinked_features(x), x[:, :0], y, np.full((300, 1), 1 / 300)
    lasso, scad = (
        fit_regression(SparseRegression, *data, StructuredPenalty(0.3, use_scad=use_scad))
        for use_scad in (False, True)
    )
    assert lasso.coefficients.main_effects.item() < 1.8
    assert scad.coefficients.main_effects.item() == pytest.approx(
        np.linalg.lstsq(x[:, :1], y)[0].item(), 1e-4
    )


@pytest.mark.parametrize(
    "ratios", [StructuredPenalty(l1=1.0), StructuredPenalty(l1=0.9, fused=0.1)]
)
def test_working_set_bounded_in_high_dimensions(ratios):
    rng = np.random.default_rng(0)
    values, targets = rng.standard_normal((60, 5000), np.float32), rng.standard_normal((60, 1))
    regression = SparseRegression(
        FeatureMatrix.from_unlinked_features(values), np.full((60, 1), 1 / 60), values[:, :0]
    )
    penalty = ratios.scale_to_gradient(0.2, values.T @ targets / 60)
    for _ in range(3):
        regression.update_coefficients(targets, penalty, 1e-5)
    assert 20 < len(regression.coefficients.feature_indices) <= len(regression.working_set) < 200
    gradient = values.T @ (targets - regression.fitted_values) / 60
    assert np.abs(gradient).max() == pytest.approx(penalty.l1 + 2 * penalty.fused, rel=1e-2)
