import numpy as np
import pytest
import statsmodels.api as sm

from omicweave.stats.nodewise_regression import NodewiseRegression

N_SUBJECTS = 400
EMPTY_MASK, FULL_MASK = np.zeros(4, bool), np.ones(4, bool)


def compute_partial_r2(target, tested, covariates):
    full_rss, reduced_rss = (
        sm.OLS(target, sm.add_constant(terms.T, has_constant="add")).fit().ssr
        for terms in (np.vstack([tested, covariates]), covariates)
    )
    return 1 - full_rss / reduced_rss


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_forced_adjustment_matches_least_squares(n_outputs):
    rng = np.random.default_rng(0)
    outcome = rng.standard_normal((n_outputs, N_SUBJECTS))
    features = rng.standard_normal((4, N_SUBJECTS)) + 0.5 * outcome.sum(axis=0)
    actual = NodewiseRegression(features, outcome, N_SUBJECTS - 1).compute_conditional_statistics(
        FULL_MASK, EMPTY_MASK, higher_ranked_only=False
    )
    for j in range(4):
        expected_r2 = compute_partial_r2(features[j], outcome, np.delete(features, j, 0))
        assert actual[j] == pytest.approx((N_SUBJECTS - 4) * expected_r2, rel=1e-3)


def test_conditioning_removes_proxy_but_not_independent_effect():
    rng = np.random.default_rng(0)
    outcome, noise = rng.standard_normal((1, N_SUBJECTS)), rng.standard_normal((4, N_SUBJECTS))
    marker, independent = outcome[0] + noise[0], outcome[0] + 1.2 * noise[1]
    nodewise = NodewiseRegression(
        np.array([marker, independent, marker + noise[2], noise[3]]), outcome, N_SUBJECTS - 1
    )
    marginal = nodewise.compute_marginal_statistics()
    conditional = nodewise.compute_conditional_statistics(
        EMPTY_MASK, FULL_MASK, higher_ranked_only=False
    )
    assert marginal[2] > 100 and conditional[2] < 4
    assert conditional[0] > 50 and conditional[1] == marginal[1]
    ranked = nodewise.compute_conditional_statistics(EMPTY_MASK, FULL_MASK, higher_ranked_only=True)
    assert ranked[0] == marginal[0]
