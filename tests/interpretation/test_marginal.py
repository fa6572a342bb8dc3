from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from omicweave.core.cohort import Outcome
from omicweave.interpretation.marginal import MarginalTester
from tests.evaluation.helpers import make_family_cohort, make_single_layer_cohort
from tests.toy import make_toy_outcome


def compute_p_values(cohort):
    return MarginalTester.from_cohort(cohort, "x", cohort.target).run_tests()["p_value"].to_numpy()


def test_p_values_match_statsmodels():
    rng = np.random.default_rng(0)
    values, age = rng.standard_normal((300, 6)).astype(np.float32), rng.standard_normal(300)
    outcome = make_toy_outcome("binary", age + values[:, 0], rng)
    cohort = make_single_layer_cohort(values, outcome, covariates=pd.DataFrame({"age": age}))
    null_model = sm.GLM(outcome.values, sm.add_constant(age), sm.families.Binomial()).fit()
    expected = [null_model.score_test(exog_extra=values[:, [j]])[1].item() for j in range(6)]
    np.testing.assert_allclose(compute_p_values(cohort), expected, rtol=1e-3)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_null_p_values_are_uniform_after_adjustment(kind):
    rng = np.random.default_rng(0)
    age = rng.standard_normal(200)
    values = rng.standard_normal((200, 1500)) + age[:, None]
    cohort = make_single_layer_cohort(
        values, make_toy_outcome(kind, age, rng), covariates=pd.DataFrame({"age": age})
    )
    for candidate in (cohort, make_family_cohort(cohort, 3, rng)):
        assert stats.kstest(compute_p_values(candidate), "uniform").pvalue > 0.001
    assert np.median(compute_p_values(replace(cohort, covariates=pd.DataFrame()))) < 1e-4


@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_tail_p_values_are_calibrated_for_rare_mutations(kind):
    rng = np.random.default_rng(0)
    labels = np.arange(400) < 20 if kind == "binary" else Outcome(kind, rng.lognormal(0, 2, 400))
    p_values = compute_p_values(
        make_single_layer_cohort(rng.binomial(1, 0.01, (400, 10_000)).astype(float), labels)
    )
    assert np.sum(p_values < 1e-3) <= 20
    assert p_values.min() > 1e-6
