import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, rel_entr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from omicweave.models.fitted_models import AdditiveModel, LinearModel, TransformedModel
from omicweave.models.weave import stacking
from omicweave.models.weave.stacking import fit_stacking_weights
from omicweave.preprocessing.robust_scaling import TanhScaler
from omicweave.stats.likelihoods import make_likelihood
from tests.toy import make_regression_problem

X_T, OUTCOME = make_regression_problem("binary", n=500)
LIKELIHOOD = make_likelihood(OUTCOME)


def test_unpenalized_stacking_matches_logistic_regression(monkeypatch):
    monkeypatch.setattr(stacking, "WEIGHT_SUM_PRECISION", 0)
    scores = np.stack([X_T[0], -3 * X_T[1]])
    weights, intercepts = fit_stacking_weights(scores[:, None], LIKELIHOOD, np.ones(2), evenness=0)
    model = LogisticRegression(alpha=1e-9).fit(scores.T, OUTCOME.values)
    assert np.allclose([*weights, *intercepts], [*model.coef_[0], *model.intercept_], atol=1e-2)


def test_anticorrelated_learner_gets_zero_weight():
    weights, intercepts = fit_stacking_weights(
        (X_T[1] - X_T[0])[None, None], LIKELIHOOD, np.ones(1), 6
    )
    assert weights == [0]
    assert expit(intercepts[0]) == pytest.approx(OUTCOME.values.mean(), abs=1e-3)


@pytest.mark.parametrize("evenness", [6, 600])
def test_weights_minimize_documented_objective(evenness):
    scores, prior_weights = np.stack([X_T[0], -X_T[1], X_T[7]]), np.array([1, 2, 1])
    scores = scores / scores.std(axis=1, keepdims=True)

    def compute_objective(values):
        weights = np.exp(values[:3])
        loss = log_loss(OUTCOME.values, expit(weights @ scores + values[3]), normalize=False)
        divergence = rel_entr(weights / weights.sum(), prior_weights / 4).sum()
        return (
            loss
            + evenness * divergence
            + stacking.WEIGHT_SUM_PRECISION * (weights.sum() - 1) ** 2 / 2
        )

    optimum = minimize(compute_objective, np.zeros(4)).x
    weights, intercepts = fit_stacking_weights(scores[:, None], LIKELIHOOD, prior_weights, evenness)
    assert np.allclose([*weights, *intercepts], [*np.exp(optimum[:3]), optimum[3]], atol=3e-3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0.0, 0.3, 2.0]), min_size=4, max_size=4))
def test_merging_terms_preserves_scores(weights):
    rng, scaler = np.random.default_rng(0), TanhScaler.fit(X_T, 2, np.arange(15.0))
    models = [LinearModel(rng.random((2, 15)), rng.random(2)) for _ in range(4)]
    nested = AdditiveModel([(0.5, models[1]), (1.5, models[2])], rng.random(2))
    terms = [models[0], nested, *(TransformedModel(scaler, term) for term in (nested, models[3]))]
    unmerged = AdditiveModel(list(zip(weights, terms, strict=True)), rng.random(2))
    merged = AdditiveModel.from_terms(unmerged.terms, unmerged.intercepts)
    assert len(merged.terms) <= 2
    assert np.allclose(merged.decision_function(X_T), unmerged.decision_function(X_T), atol=1e-4)
