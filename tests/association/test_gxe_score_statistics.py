import numpy as np
import pytest
import statsmodels.api as sm

from omicweave.association.gxe_score_statistics import (
    InteractionDesign,
    InteractionNullModel,
    ResponseVariate,
    combine_p_values_simes,
)


@pytest.mark.parametrize("cluster_size", [1, 3])
def test_sandwich_statistic_matches_statsmodels(cluster_size):
    rng, n = np.random.default_rng(0), 1500
    exposure, x = rng.standard_normal((n, 1)), rng.binomial(2, 0.3, (n, 1)).astype(float)
    exposure, clusters = (exposure - exposure.mean()) / exposure.std(), np.arange(n) // cluster_size
    y = (
        exposure + 0.2 * x * exposure + np.exp(0.4 * exposure) * rng.standard_normal((n, 1))
    ).ravel()
    no_terms, exposure_indices = np.empty((n, 0)), np.zeros(1, int)
    interaction_design = InteractionDesign(
        no_terms, exposure, exposure_indices, exposure, exposure_indices, no_terms, clusters
    )
    null_model = InteractionNullModel(ResponseVariate(y, no_terms, 1), interaction_design)
    statistics = null_model.compute_score_statistics(x, 0)

    design = np.hstack([x * exposure, x, np.ones((n, 1)), exposure, exposure**2, exposure**3])
    covariance_options = {"cov_type": "HC2"}
    if cluster_size > 1:
        covariance_options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    expected = sm.OLS(null_model.residuals, design).fit(**covariance_options).tvalues[0]
    actual = (statistics.scores / np.sqrt(statistics.sandwich_variance)).item()
    assert actual == pytest.approx(expected, rel=1e-6 if cluster_size == 1 else 0.02)
    assert actual == pytest.approx(sm.OLS(y, design).fit(**covariance_options).tvalues[0], rel=0.1)
    log_variance_slope = np.polyfit(exposure[:, 0], np.log(null_model.variance), 1)[0]
    assert log_variance_slope == pytest.approx(0.8, abs=0.1)


def test_weighted_simes():
    p_values = np.array([[0.01, 0.3, 0.02], [0.01, 0.02, 0.5], [0.01, 0.9, 0.03]])
    combined = combine_p_values_simes(p_values, np.array([0.5, 0.25, 0.25]))
    np.testing.assert_allclose(combined, [0.01, 0.08, 0.04])
