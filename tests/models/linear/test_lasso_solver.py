import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import ElasticNet
from statsmodels.duration.hazard_regression import PHReg

from omicweave.models.linear import lasso_solver
from omicweave.models.linear.estimators import GraphNet, Modularity
from omicweave.models.linear.lasso_solver import LassoPath
from omicweave.stats.likelihoods import make_likelihood
from tests.toy import OUTCOME_KINDS, make_regression_problem


def solve_path(X_T, outcome, l1, l2=0.0, **options):
    sample_weights = np.ones((1, X_T.shape[1]))
    path = LassoPath(X_T, make_likelihood(outcome), sample_weights, tolerance=1e-5, **options)
    path.solve(l1, l2)
    return path


def solve_with_cvxpy(X_T, outcome, l1, l2, l2_matrix):
    """Solve the logistic or multinomial problem with CVXPY."""
    n_outputs = outcome.n_outputs
    weights, intercepts = cp.Variable((n_outputs, len(X_T))), cp.Variable((n_outputs, 1))
    scores = weights @ X_T + intercepts @ np.ones((1, X_T.shape[1]))
    log_partitions = cp.logistic(scores) if n_outputs == 1 else cp.log_sum_exp(scores, axis=0)
    loss = cp.sum(log_partitions) - cp.sum(cp.multiply(make_likelihood(outcome).targets, scores))
    l2_term = sum(cp.quad_form(weights[row], cp.psd_wrap(l2_matrix)) for row in range(n_outputs))
    objective = loss / X_T.shape[1] + l1 * cp.sum(cp.abs(weights)) + l2 * l2_term / 2
    cp.Problem(cp.Minimize(objective)).solve("SCS", eps=1e-7, canon_backend="SCIPY")
    return weights.value


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_least_squares_matches_scikit_learn(l1_ratio):
    X_T, outcome = make_regression_problem("continuous", n=60, p=90)
    path = solve_path(X_T, outcome, 0.05 * l1_ratio, 0.05 * (1 - l1_ratio))
    target = (outcome.values - outcome.values.mean()) / outcome.values.std()
    reference = ElasticNet(alpha=0.05, l1_ratio=l1_ratio, tol=1e-9).fit(X_T.T.astype(float), target)
    assert np.allclose(path.coefficients[0, 0], reference.coef_, atol=1e-3)
    assert path.intercepts[0, 0] == pytest.approx(reference.intercept_, abs=1e-3)


@pytest.mark.parametrize(("kind", "l2"), [("binary", 0), ("binary", 0.1), ("multiclass", 0.02)])
def test_classification_matches_cvxpy(kind, l2):
    X_T, outcome = make_regression_problem(kind)
    expected = solve_with_cvxpy(X_T, outcome, 0.02, l2, np.eye(len(X_T)))
    assert np.allclose(solve_path(X_T, outcome, 0.02, l2).coefficients[0], expected, atol=2e-3)


def test_cox_matches_statsmodels():
    X_T, outcome = make_regression_problem("survival", p=6)
    reference = PHReg(outcome.values, X_T.T.astype(float), outcome.events)
    expected = reference.fit_regularized(alpha=0.03, L1_wt=1.0, zero_tol=1e-9).params
    assert np.allclose(solve_path(X_T, outcome, 0.03).coefficients[0, 0], expected, atol=2e-3)


@pytest.mark.parametrize("method", [GraphNet, Modularity])
def test_graph_penalties_match_reference_solver(method):
    X_T, outcome = make_regression_problem("binary")
    graph = nx.gnm_random_graph(len(X_T), 25, seed=1)
    if method is GraphNet:
        l2_matrix = nx.laplacian_matrix(graph).toarray()
    else:
        modularity = nx.modularity_matrix(graph)
        l2_matrix = np.abs(np.linalg.eigvalsh(modularity)).max() * np.eye(len(X_T)) - modularity
    quadratic = method.build_penalty(sparse.csr_array(nx.to_numpy_array(graph)), 0)
    path = solve_path(X_T, outcome, 0.01, 0.03, quadratic_penalty=quadratic)
    expected = solve_with_cvxpy(X_T, outcome, 0.01, 0.03, l2_matrix)
    assert np.allclose(path.coefficients[0], expected, atol=2e-3)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sampled_from(OUTCOME_KINDS), st.integers(0, 100))
def test_batched_fits_match_individual_fits(kind, seed):
    X_T, outcome = make_regression_problem(kind, seed=seed)
    train_masks = np.random.default_rng(seed).random((3, X_T.shape[1])) < 0.6
    path = LassoPath(X_T, make_likelihood(outcome), train_masks * 1.0, tolerance=1e-5)
    path.solve(0.04, 0.01)
    subset_outcome = outcome.take(train_masks[1])
    scale_ratio = make_likelihood(subset_outcome).link.scale / make_likelihood(outcome).link.scale
    single_path = solve_path(X_T[:, train_masks[1]], subset_outcome, 0.04 / scale_ratio, 0.01)
    assert np.allclose(path.coefficients[1], scale_ratio * single_path.coefficients[0], atol=2e-3)


@pytest.mark.parametrize("kind", OUTCOME_KINDS)
def test_max_l1_is_smallest_penalty_with_zero_coefficients(kind):
    X_T, outcome = make_regression_problem(kind)
    path = solve_path(X_T, outcome, 10, n_covariates=1)
    path.solve(1.01 * path.max_l1)
    assert path.coefficients[..., 0].any()
    assert not path.coefficients[..., 1:].any()
    path.solve(0.98 * path.max_l1)
    assert path.coefficients[..., 1:].any()


def test_zero_scale_excludes_feature():
    X_T, outcome = make_regression_problem("binary")
    path = solve_path(X_T, outcome, 0.01, feature_scales=np.arange(len(X_T))[None] > 0)
    expected = solve_path(X_T[1:], outcome, 0.01).coefficients
    assert np.allclose(path.coefficients, np.insert(expected, 0, 0, axis=2), atol=1e-3)


def test_concavity_shrinks_large_weights_less():
    X_T, outcome = make_regression_problem("continuous")
    path = solve_path(X_T, outcome, 0.1)
    lasso_coefficient = path.coefficients[0, 0, 0]
    path.solve(0.1, concavity=1)
    assert path.coefficients[0, 0, 0] > lasso_coefficient + 0.03


def test_non_convergence_logs_warning(monkeypatch, caplog):
    monkeypatch.setattr(lasso_solver, "MAX_NEWTON_STEPS", 2)
    solve_path(*make_regression_problem("binary"), 1e-3)
    assert "did not converge in 2 Newton steps" in caplog.text
