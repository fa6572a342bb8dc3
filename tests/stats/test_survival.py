import numpy as np
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from omicweave.stats.survival import compute_martingale_residuals, estimate_kaplan_meier_risk

RNG = np.random.default_rng(0)
TIMES, EVENTS = RNG.integers(1, 30, 80).astype(float), RNG.binomial(1, 0.6, 80).astype(float)


def test_kaplan_meier_matches_statsmodels():
    reference_curve = SurvfuncRight(TIMES, EVENTS)
    risk, variance = estimate_kaplan_meier_risk(TIMES, EVENTS, reference_curve.surv_times[10])
    assert 1 - risk == pytest.approx(reference_curve.surv_prob[10])
    assert np.sqrt(variance) == pytest.approx(reference_curve.surv_prob_se[10])


def test_martingale_residuals_match_cox_score():
    feature = np.random.default_rng(1).standard_normal((80, 1))
    expected = PHReg(TIMES, feature, EVENTS).score(np.zeros(1))
    assert compute_martingale_residuals(TIMES, EVENTS) @ feature == pytest.approx(expected)
