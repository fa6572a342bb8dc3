import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression, Ridge
from statsmodels.duration.hazard_regression import PHReg

from omicweave.models.linear.ridge_solver import GramMatrix, solve_ridge
from omicweave.stats.likelihoods import make_likelihood
from tests.toy import OUTCOME_KINDS, make_regression_problem


def fit_reference_coefficients(X, outcome, targets, variance):
    if outcome.kind == "continuous":
        return Ridge(alpha=1 / variance).fit(X, targets[0]).coef_
    if outcome.is_categorical:
        return LogisticRegression(alpha=1 / variance, tol=1e-9).fit(X, outcome.values).coef_
    cox = PHReg(outcome.values, X, outcome.events)

    def compute_objective(w):
        return w @ w / (2 * variance) - cox.loglike(w), w / variance - cox.score(w)

    return minimize(compute_objective, np.zeros(X.shape[1]), jac=True, method="L-BFGS-B").x


@pytest.mark.parametrize("p", [10, 200])
@pytest.mark.parametrize("kind", OUTCOME_KINDS)
def test_weighted_solutions_match_reference(kind, p):
    X_T, outcome = make_regression_problem(kind, p=p)
    likelihood, train_mask = make_likelihood(outcome), np.arange(X_T.shape[1]) % 4 > 0
    variances = np.array([0.01, 0.3])
    weights = np.tile(train_mask, (2, 1))
    scores, duals = solve_ridge(
        GramMatrix.from_columns(X_T), X_T[:0], likelihood, weights, variances, 1e-6
    )
    for model_index, variance in enumerate(variances):
        X = X_T.T[train_mask].astype(float)
        expected = fit_reference_coefficients(
            X, outcome.take(train_mask), likelihood.targets[:, train_mask], variance
        )
        actual = variance * duals[model_index, :, :-1] @ X_T.T
        assert np.allclose(actual, expected, atol=5e-3)
        assert np.ptp(scores[model_index] - actual @ X_T, axis=1).max() < 1e-3


def test_mixed_gram_sum_matches_dense_gram():
    X_T = make_regression_problem("binary", p=150)[0]
    gram = GramMatrix.from_sum([GramMatrix.from_columns(X_T[:5]), GramMatrix.from_columns(X_T[5:])])
    assert gram.explicit_matrices
    assert gram.factors
    assert np.allclose(gram.multiply_vectors(X_T[:3]), X_T[:3] @ X_T.T @ X_T, atol=0.05)


@pytest.mark.parametrize(("n_columns", "is_explicit"), [(4, False), (30, True)])
def test_pairwise_gram_matches_explicit_products(n_columns, is_explicit):
    X_T, vectors = np.random.default_rng(0).standard_normal((2, n_columns, 50))
    products = (X_T[:, None] * X_T).reshape(-1, 50)
    gram = GramMatrix.from_sum([GramMatrix.from_column_pairs(X_T)])
    assert bool(gram.explicit_matrices) == is_explicit
    assert np.allclose(gram.multiply_vectors(vectors), vectors @ products.T @ products)
