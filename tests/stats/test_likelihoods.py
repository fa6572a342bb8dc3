from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.metrics import log_loss
from statsmodels.duration.hazard_regression import PHReg

from omicweave.stats.likelihoods import make_likelihood
from tests.toy import OUTCOME_KINDS, make_regression_problem


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_classification_loss_matches_log_loss(kind):
    design_transposed, outcome = make_regression_problem(kind)
    loss = make_likelihood(outcome)
    scores = design_transposed[: loss.n_outputs]
    expected = log_loss(outcome.values, loss.link.to_predictions(scores.T))
    assert loss.compute_mean_loss(scores[None])[0] == pytest.approx(expected)


def test_weighted_cox_loss_matches_statsmodels():
    design_transposed, outcome = make_regression_problem("survival")
    outcome = replace(outcome, values=outcome.values.round(1) + 0.1)
    mask = np.arange(len(outcome.values)) % 3 > 0
    reference_model = PHReg(
        outcome.values[mask], design_transposed[0, mask, None], outcome.events[mask], ties="breslow"
    )
    losses = make_likelihood(outcome).compute_loss(
        0.7 * design_transposed[None, :1], mask[None] * 1.0
    )
    assert losses[0] == pytest.approx(-reference_model.loglike(np.array([0.7])), rel=1e-5)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sampled_from(OUTCOME_KINDS), st.integers(0, 100))
def test_derivatives_match_finite_differences(kind, seed):
    loss = make_likelihood(make_regression_problem(kind, n=12, seed=seed)[1])
    rng = np.random.default_rng(seed)
    scores, weights = rng.standard_normal((1, loss.n_outputs, 12)), rng.integers(0, 3, (1, 12))
    gradient, hessian_bound = loss.compute_derivatives(scores, weights)

    def compute_jacobian(function):
        return approx_fprime(scores.ravel(), lambda s: function(s.reshape(scores.shape)), 1e-6)

    assert np.allclose(
        compute_jacobian(lambda s: loss.compute_loss(s, weights)[0]), gradient.ravel(), atol=1e-4
    )
    hessian = compute_jacobian(lambda s: loss.compute_derivatives(s, weights)[0].ravel())
    assert np.linalg.eigvalsh(np.diag(hessian_bound.ravel()) - hessian).min() > -1e-4


@settings(max_examples=16, derandomize=True, deadline=None)
@given(st.sampled_from(OUTCOME_KINDS), st.integers(0, 100))
def test_taylor_expansion_matches_finite_differences(kind, seed):
    outcome = make_regression_problem(kind, n=12, seed=seed)[1]
    outcome = replace(outcome, values=np.ceil(outcome.values))  # ties, in unsorted times
    loss, rng = make_likelihood(outcome, dtype=np.float64), np.random.default_rng(seed)
    k = max(loss.n_outputs - 1, 1)
    terms, weights = rng.standard_normal((1, 2, 12)), rng.integers(0, 3, (1, 12))

    def expand_at(coefficients):
        return loss.compute_taylor_expansion(coefficients.reshape(1, 2, k).mT @ terms, weights)

    point = rng.standard_normal(2 * k)
    gradient = approx_fprime(point, lambda b: expand_at(b).log_likelihood[0], 1e-7)
    hessian = approx_fprime(point, lambda b: expand_at(b).compute_score(terms).ravel(), 1e-7)
    assert np.allclose(expand_at(point).compute_score(terms).ravel(), gradient, atol=1e-4)
    assert np.allclose(expand_at(point).compute_information(terms, terms)[0], -hessian, atol=1e-4)
