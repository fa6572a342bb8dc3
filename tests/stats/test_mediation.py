import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.mediation import Mediation

from omicweave.stats.mediation import estimate_mediation_effects
from omicweave.stats.null_model import CovariateNullModel
from tests.stats.helpers import make_trait_and_null_model


def make_mediation_data(kind, n=400):
    rng = np.random.default_rng(0)
    age, snp = rng.standard_normal(n), rng.binomial(2, 0.3, n).astype(float)
    mediator = 0.6 * snp + 0.4 * age + rng.standard_normal(n)
    trait, model = make_trait_and_null_model(
        kind, 0.5 * mediator + 0.3 * snp - 0.5, age[:, None], rng
    )
    table = pd.DataFrame({"y": trait.values, "m": 100 + 20 * mediator, "snp": snp, "age": age})
    return trait, table, model


def estimate_effects(table, model, resamples=1000, seed=0):
    return estimate_mediation_effects(
        table["snp"].to_numpy(), table["m"].to_numpy(), model, resamples, [seed]
    )


@pytest.mark.parametrize("kind", ["continuous", "survival"])
def test_indirect_effect_is_product_of_coefficients(kind):
    trait, table, model = make_mediation_data(kind)
    a = sm.OLS.from_formula("m ~ snp + age", table).fit().params["snp"]
    design = table[["m", "snp", "age"]].to_numpy()
    if kind == "survival":
        b, direct = sm.PHReg(trait.values, design, trait.events).fit().params[:2]
    else:
        b, direct = sm.OLS(trait.values, sm.add_constant(design)).fit().params[1:3]
    result = estimate_effects(table, model, 100)
    expected = {"a": a, "b": b, "indirect": a * b, "direct": direct, "total": a * b + direct}
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert result["p_value"] == 2 / 101


def test_interval_matches_scipy_bootstrap():
    _, table, model = make_mediation_data("continuous")
    values = sm.add_constant(table)[["y", "m", "snp", "age", "const"]].to_numpy()

    def compute_indirect_effect(rows):
        a, b = (np.linalg.lstsq(values[rows, j + 1 :], values[rows, j])[0][0] for j in (1, 0))
        return a * b

    expected = stats.bootstrap(
        [np.arange(len(table))],
        compute_indirect_effect,
        n_resamples=3000,
        method="percentile",
        random_state=0,
    ).confidence_interval
    result = estimate_effects(table, model, 3000)
    assert (result["indirect_low"], result["indirect_high"]) == pytest.approx(expected, rel=0.04)


def test_binary_effects_match_statsmodels():
    _, table, model = make_mediation_data("binary")
    outcome_model = sm.GLM(
        table["y"].to_numpy(),
        sm.add_constant(table[["m", "snp", "age"]].to_numpy()),
        sm.families.Binomial(),
    )
    mediator_model = sm.OLS(
        table["m"].to_numpy(), sm.add_constant(table[["snp", "age"]].to_numpy())
    )
    summary = Mediation(outcome_model, mediator_model, [2, 1], 1).fit(n_rep=2000, rng=0).summary()
    result = estimate_effects(table, model, 10000)
    for name, row in {"indirect": "ACME (average)", "direct": "ADE (average)"}.items():
        actual = [result[name], result[f"{name}_low"], result[f"{name}_high"]]
        assert actual == pytest.approx(summary.loc[row].iloc[:3].tolist(), abs=0.012)
    assert result["indirect"] == pytest.approx(summary.iloc[:, 0]["ACME (average)"], rel=0.04)


def test_bootstrap_resamples_clusters():
    trait, table, model = make_mediation_data("continuous", n=150)
    row_indices = np.repeat(np.arange(150), 4)
    covariates = table[["age"]].to_numpy()[row_indices]
    clustered_model = CovariateNullModel.from_trait(
        trait.take(row_indices), covariates, row_indices, np.ones(600, bool)
    )
    assert estimate_effects(table.iloc[row_indices], clustered_model, 200) == pytest.approx(
        estimate_effects(table, model, 200)
    )


def test_resamples_without_carriers_give_finite_results():
    _, table, model = make_mediation_data("binary")
    table["snp"] = (np.arange(len(table)) < 2).astype(float)
    result = estimate_effects(table, model, 200)
    assert np.isfinite(list(result.values())).all()
    assert result["p_value"] > 0.05
