from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from omicweave.core.cohort import Outcome
from omicweave.stats.association_scan import compute_genomic_inflation, run_association_scan
from omicweave.stats.glm import fit_glm_newton
from omicweave.stats.null_model import (
    CovariateNullModel,
    compute_design_effects,
    compute_kinship,
    fit_mixed_model,
)
from tests.stats.helpers import (
    TRAIT_KINDS,
    make_snp_layer,
    make_trait_and_null_model,
    simulate_family_genotypes,
    simulate_ld_genotypes,
)

N = 300


def draw_clustered_values(groups, icc, count, rng):
    values = np.sqrt(icc) * rng.standard_normal((count, groups.max() + 1))[:, groups]
    values += np.sqrt(1 - icc) * rng.standard_normal(values.shape)
    return values - values.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(("term_icc", "outcome_icc"), [(1, 1), (0.5, 0.6), (0, 1)])
def test_design_effect_matches_kish_formula(term_icc, outcome_icc):
    rng, groups = np.random.default_rng(0), np.arange(8000) // 4
    effects = compute_design_effects(
        draw_clustered_values(groups, term_icc, 5, rng),
        draw_clustered_values(groups, outcome_icc, 1, rng),
        groups,
    )
    assert effects.mean() == pytest.approx(1 + 3 * term_icc * outcome_icc, rel=0.05)


def build_reference(trait, terms):
    """Build the statsmodels model; `terms` come last among its coefficients."""
    if trait.kind == "survival":
        return sm.PHReg(trait.values, terms, trait.events, ties="breslow")
    model = {"continuous": sm.OLS, "binary": sm.Logit, "multiclass": sm.MNLogit}[trait.kind]
    return model(trait.values, sm.add_constant(terms))


def fit_reference(model):
    return model.fit() if isinstance(model, sm.OLS) else model.fit(disp=0)


def make_regression_data(kind, seed=0):
    rng = np.random.default_rng(seed)
    covariates = rng.standard_normal((N, 2))
    terms = rng.standard_normal((N, 3)) + covariates[:, :1]
    terms -= terms.mean(axis=0)
    trait, _ = make_trait_and_null_model(kind, 0.2 * terms[:, 0], covariates, rng)
    if kind == "survival":
        trait = replace(trait, values=trait.values.round(1) + 0.1)  # with ties
    model = CovariateNullModel.from_trait(trait, covariates, np.arange(N), np.ones(N, bool))
    return trait, covariates, terms, model


@pytest.mark.parametrize("n_terms", [1, 3])
def test_continuous_trait_matches_f_test(n_terms):
    trait, covariates, terms, model = make_regression_data("continuous")
    full_fit = fit_reference(build_reference(trait, np.hstack([covariates, terms[:, :n_terms]])))
    null_fit = fit_reference(build_reference(trait, covariates))
    test = model.run_joint_tests(terms.T[None, :n_terms]).iloc[0]
    assert test.p_value == pytest.approx(full_fit.compare_f_test(null_fit)[1])
    assert test.explained == pytest.approx(1 - full_fit.ssr / null_fit.ssr)
    if n_terms == 1:
        assert (test.beta, test.se) == pytest.approx((full_fit.params[-1], full_fit.bse[-1]))


@pytest.mark.parametrize("n_terms", [1, 3])
@pytest.mark.parametrize("kind", TRAIT_KINDS[1:])
def test_score_statistics_match_statsmodels(kind, n_terms):
    trait, covariates, terms, model = make_regression_data(kind)
    null_params = np.atleast_2d(fit_reference(build_reference(trait, covariates)).params.T)
    null_params = np.pad(null_params, ((0, 0), (0, n_terms))).ravel()
    full_model = build_reference(trait, np.hstack([covariates, terms[:, :n_terms]]))
    score = full_model.score(null_params)
    expected = score @ np.linalg.solve(-full_model.hessian(null_params), score)
    test = model.run_joint_tests(terms[model.subject_indices].T[None, :n_terms]).iloc[0]
    assert test.statistic == pytest.approx(expected, rel=1e-5)
    assert test.df == n_terms * (2 if kind == "multiclass" else 1)


@pytest.mark.parametrize("kind", TRAIT_KINDS[1:])
def test_refits_match_statsmodels(kind):
    trait, covariates, terms, model = make_regression_data(kind)
    null_fit = fit_reference(build_reference(trait, covariates))
    tests = model.run_joint_tests(terms[model.subject_indices].T[:, None], refit_threshold=1)
    for term, test in zip(terms.T, tests.itertuples(), strict=True):
        fit = fit_reference(build_reference(trait, np.column_stack([covariates, term])))
        assert test.p_value == pytest.approx(stats.chi2.sf(2 * (fit.llf - null_fit.llf), test.df))
        if kind != "multiclass":
            assert (test.beta, test.se) == pytest.approx((fit.params[-1], fit.bse[-1]), rel=1e-4)


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_frequency_weights_match_repeated_rows(kind):
    *_, model = make_regression_data(kind)
    counts = np.random.default_rng(1).poisson(1, N)
    rows = np.repeat(np.arange(N), counts)
    weighted, _ = fit_glm_newton(model.trait, model.covariates[None], counts[None].astype(float))
    repeated, _ = fit_glm_newton(model.trait.take(rows), model.covariates[:, rows][None])
    np.testing.assert_allclose(weighted, repeated, atol=1e-6)


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_collinear_term_is_not_tested(kind):
    trait, covariates, terms, _ = make_regression_data(kind)
    repeated = np.column_stack([covariates, covariates[:, 0], np.ones(N)])
    model = CovariateNullModel.from_trait(trait, repeated, np.arange(N), np.ones(N, bool))
    candidates = np.stack([covariates[:, 0] - covariates[:, 0].mean(), np.zeros(N), terms[:, 0]])
    p_values = model.run_joint_tests(candidates[:, None, model.subject_indices])["p_value"]
    assert p_values.isna().tolist() == [True, True, False]


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_model_fits_without_covariates(kind):
    trait, _, terms, _ = make_regression_data(kind)
    model = CovariateNullModel.from_trait(trait, np.empty((N, 0)), np.arange(N), np.ones(N, bool))
    tests = model.run_joint_tests(terms[model.subject_indices].T[:1, None], refit_threshold=1)
    assert tests["p_value"][0] < 1e-3


def test_separation_by_covariate_gives_finite_results():
    trait, covariates, terms, _ = make_regression_data("binary")
    rare_site = (np.arange(N) < 20) & (trait.values == 1)
    model = CovariateNullModel.from_trait(
        trait, np.column_stack([covariates, rare_site]), np.arange(N), np.ones(N, bool)
    )
    assert np.isfinite(model.run_joint_tests(terms.T[:, None], refit_threshold=1)["p_value"]).all()


def test_degenerate_trait_has_no_model():
    values, all_subjects = np.arange(N) % 2.0, np.ones(N, bool)
    trait, covariates = Outcome("binary", values, ("no", "yes")), np.empty((N, 0))
    assert CovariateNullModel.from_trait(trait, covariates, np.arange(N), np.arange(N) < 6) is None
    assert CovariateNullModel.from_trait(trait, covariates, np.arange(N), values == 1) is None
    censored = Outcome("survival", np.arange(N, dtype=float), events=np.zeros(N))
    assert CovariateNullModel.from_trait(censored, covariates, np.arange(N), all_subjects) is None


def test_mixed_model_matches_statsmodels():
    rng, family = np.random.default_rng(0), np.arange(200) // 5
    snp, age = simulate_ld_genotypes(rng, 200, 1, 1), rng.standard_normal((200, 1))
    risk = rng.standard_normal(40)[family] + 0.3 * snp[:, 0]
    trait, model = make_trait_and_null_model("continuous", risk, age, rng)
    kinship = 1.0 * (family[:, None] == family)
    [tests] = run_association_scan(make_snp_layer(snp), [fit_mixed_model(model, kinship)], 10)

    null_fit = sm.MixedLM(trait.values, sm.add_constant(age), family).fit()
    covariance = null_fit.cov_re.item() * kinship + null_fit.scale * np.eye(200)
    expected = sm.GLS(trait.values, sm.add_constant(np.c_[snp, age]), covariance).fit()
    assert tests.loc[0, ["beta", "se", "p_value"]].tolist() == pytest.approx(
        [expected.params[1], expected.bse[1], expected.pvalues[1]], rel=1e-3
    )


@pytest.mark.parametrize("kind", ["continuous", "binary"])
def test_mixed_model_controls_cryptic_relatedness(kind):
    rng, family = np.random.default_rng(1), np.arange(400) // 8
    genotypes = simulate_family_genotypes(rng, family, 2000)
    risk = 1.5 * rng.standard_normal(50)[family]
    _, model = make_trait_and_null_model(kind, risk, rng.standard_normal((400, 1)), rng)
    layer = make_snp_layer(genotypes)
    unadjusted, mixed = run_association_scan(
        layer, [model, fit_mixed_model(model, compute_kinship(layer))], 10
    )
    assert compute_genomic_inflation(unadjusted) > 2
    assert stats.kstest(mixed["p_value"], "uniform").pvalue > 0.01
