import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from omicweave.stats.association_scan import run_association_scan
from omicweave.stats.gene_based_association import (
    compute_gene_p_values,
    compute_weighted_chi_square_tail,
)
from tests.stats.helpers import (
    TRAIT_KINDS,
    make_snp_layer,
    make_trait_and_null_model,
    simulate_ld_genotypes,
)


@pytest.mark.parametrize("df", [1, 2, 5, 100, 3000])
@pytest.mark.parametrize("p", [1 - 1e-5, 0.9, 0.5, 0.3, 1e-3, 1e-30, 1e-250])
def test_equal_weights_match_chi_square_tail(df, p):
    actual = compute_weighted_chi_square_tail(3 * stats.chi2.isf(p, df), np.full(df, 3.0))
    assert actual == pytest.approx(p, rel=1e-6, abs=0)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.floats(0.05, 10), min_size=8, max_size=200), st.floats(0.2, 3))
def test_unequal_weights_match_imhof_integral(weights, ratio):
    weights = np.array(weights)
    statistic = ratio * weights.sum()

    def evaluate_integrand(u):
        angle = (np.arctan(weights * u).sum() - statistic * u) / 2
        return np.sin(angle) / u * np.exp(-np.log1p((weights * u) ** 2).sum() / 4)

    expected = (
        0.5 + integrate.quad(evaluate_integrand, 0, np.inf, limit=2000, epsabs=1e-6)[0] / np.pi
    )
    assert compute_weighted_chi_square_tail(statistic, weights) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_duplicated_snp_matches_single_variant_p_value(kind):
    rng = np.random.default_rng(0)
    genotypes = np.repeat(simulate_ld_genotypes(rng, 300, 1, 1), 4, axis=1)
    _, model = make_trait_and_null_model(
        kind, 0.1 * genotypes[:, 0], rng.standard_normal((300, 2)), rng
    )
    p_values = run_association_scan(make_snp_layer(genotypes), [model], 10)[0]["p_value"].to_numpy()
    assert compute_gene_p_values(genotypes, p_values, model) == pytest.approx(
        (p_values[0], 1, p_values[0])
    )


def test_component_regression_matches_statsmodels():
    rng = np.random.default_rng(1)
    genotypes, covariates = simulate_ld_genotypes(rng, 300, 1, 8), rng.standard_normal((300, 2))
    trait, model = make_trait_and_null_model("continuous", 0.3 * genotypes[:, 3], covariates, rng)
    null_fit, full_fit = (
        sm.OLS(trait.values, sm.add_constant(terms)).fit()
        for terms in (covariates, np.hstack([covariates, genotypes]))
    )
    _, n_components, p_value = compute_gene_p_values(genotypes, np.full(8, 0.5), model)
    assert (n_components, p_value) == pytest.approx((8, full_fit.compare_f_test(null_fit)[1]))


def test_component_count_is_capped_for_more_snps_than_subjects():
    rng = np.random.default_rng(2)
    genotypes = simulate_ld_genotypes(rng, 80, 10, 20)
    _, model = make_trait_and_null_model(
        "continuous", np.zeros(80), rng.standard_normal((80, 1)), rng
    )
    p_values = run_association_scan(make_snp_layer(genotypes), [model], 1)[0]["p_value"].to_numpy()
    p_mean, n_components, p_components = compute_gene_p_values(genotypes, p_values, model)
    assert n_components == 8
    assert min(p_mean, p_components) > 0.01
