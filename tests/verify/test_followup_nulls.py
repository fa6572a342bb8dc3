"""Null calibration of the p-values of the follow-up analyses."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from omicweave.parameters.interpretation import EnrichmentParameters
from omicweave.stats.association_scan import run_association_scan
from omicweave.stats.enrichment import run_over_representation_analysis
from omicweave.stats.gene_based_association import compute_gene_p_values
from omicweave.stats.ld import center_and_impute
from omicweave.stats.mediation import estimate_mediation_effects
from tests.stats.helpers import (
    TRAIT_KINDS,
    make_snp_layer,
    make_trait_and_null_model,
    simulate_ld_genotypes,
)

pytestmark = pytest.mark.verify

SUBJECT_COUNT = 500


def assert_calibrated(name, p_values, uniform=True):
    """Print the type I error rates, and fail if one significantly exceeds its nominal level."""
    p_values = np.asarray(p_values)
    levels = [level for level in (0.05, 1e-3, 1e-4) if level * len(p_values) >= 10]
    rates = ", ".join(f"{(p_values <= level).mean():.2g} at {level:g}" for level in levels)
    ks_result = stats.kstest(p_values, "uniform")
    print(f"\n{name}: {len(p_values)} tests, {rates}; KS distance {ks_result.statistic:.3f}")
    for level in levels:
        assert stats.binom.sf((p_values <= level).sum() - 1, len(p_values), 1.15 * level) > 0.001
    if uniform:
        assert ks_result.pvalue > 0.001 or ks_result.statistic < 0.01


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_scan_null_calibration(kind):
    p_values = []
    for rng in np.random.default_rng(0).spawn(10):
        ancestry = rng.integers(0, 2, (SUBJECT_COUNT, 1))
        frequency = rng.uniform(0.03, 0.4, 10_000) * (1 + 0.3 * ancestry)
        genotypes = (rng.random((2, *frequency.shape), np.float32) < frequency).sum(0, np.int8)
        _, model = make_trait_and_null_model(
            kind, ancestry[:, 0] - 1.5, ancestry.astype(float), rng
        )
        p_values.append(
            run_association_scan(make_snp_layer(genotypes), [model], 10)[0]["p_value"].dropna()
        )
    assert_calibrated(f"scan, {kind}", pd.concat(p_values))


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_family_scan_null_calibration(kind):
    family, p_values = np.arange(SUBJECT_COUNT) // 5, []
    for rng in np.random.default_rng(1).spawn(20):
        shared = (rng.random((SUBJECT_COUNT // 5, 1000)) < 0.3)[family]
        genotypes = shared + 1.0 * (rng.random(shared.shape) < 0.3)
        risk = rng.standard_normal(SUBJECT_COUNT // 5)[family]
        _, model = make_trait_and_null_model(
            kind, risk, rng.standard_normal((SUBJECT_COUNT, 1)), rng, family
        )
        p_values.append(run_association_scan(make_snp_layer(genotypes), [model], 10)[0]["p_value"])
    assert_calibrated(
        f"scan of families, {kind}", pd.concat(p_values), uniform=kind != "multiclass"
    )


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_gene_based_null_calibration(kind):
    results = []
    for rng in np.random.default_rng(2).spawn(10):
        genotypes = simulate_ld_genotypes(rng, SUBJECT_COUNT, 100, 12)
        _, model = make_trait_and_null_model(
            kind, np.zeros(SUBJECT_COUNT), rng.standard_normal((SUBJECT_COUNT, 2)), rng
        )
        scan = run_association_scan(make_snp_layer(genotypes), [model], 10)[0]
        p_values = scan["p_value"].to_numpy()
        genes = np.arange(1200).reshape(100, 12)
        results += [
            compute_gene_p_values(genotypes[:, gene], p_values[gene], model) for gene in genes
        ]
    mean_p_values, _, component_p_values = np.transpose(results)
    assert_calibrated(f"gene test, SNP-wise mean, {kind}", mean_p_values)
    assert_calibrated(f"gene test, components, {kind}", component_p_values)


def test_anova_null_calibration():
    p_values = []
    for rng in np.random.default_rng(3).spawn(1000):
        age = rng.standard_normal((SUBJECT_COUNT, 1))
        classes = np.digitize(age + rng.standard_normal((SUBJECT_COUNT, 1)), [-1, 1])
        _, model = make_trait_and_null_model("continuous", np.zeros(SUBJECT_COUNT), age, rng)
        indicators = center_and_impute(1.0 * (classes == [1, 2]))
        p_values.append(model.run_joint_tests(indicators.T[None])["p_value"][0])
    assert_calibrated("ANOVA", p_values)


def test_enrichment_null_calibration():
    """The p-values are discrete, so only their randomized versions are uniform."""
    rng, genes = np.random.default_rng(4), np.arange(2000).astype(str)
    members = [rng.choice(genes, rng.integers(10, 300), replace=False) for _ in range(200)]
    gene_sets = pd.DataFrame({"term_id": range(200), "term": "", "gene": members}).explode("gene")
    queries = (rng.choice(genes, 60, replace=False) for _ in range(50))
    terms = pd.concat(
        run_over_representation_analysis(query, genes, gene_sets, EnrichmentParameters())
        for query in queries
    )
    assert_calibrated("enrichment", terms["p_value"], uniform=False)
    point_masses = stats.hypergeom.pmf(terms["overlap"], 2000, terms["term_size"], 60)
    assert_calibrated(
        "enrichment, randomized", terms["p_value"] - rng.random(len(terms)) * point_masses
    )


@pytest.mark.parametrize("kind", ["continuous", "binary", "survival"])
@pytest.mark.parametrize(("snp_effect", "mediator_effect"), [(0.8, 0), (0, 0.6), (0, 0)])
def test_mediation_null_calibration(kind, snp_effect, mediator_effect):
    """The product-of-coefficients test is conservative if both effects are zero."""
    n, p_values = 200, []
    for seed, rng in enumerate(np.random.default_rng(5).spawn(200)):
        snp, age = rng.binomial(2, 0.3, n).astype(float), rng.standard_normal((n, 1))
        mediator = snp_effect * snp + 0.5 * age[:, 0] + rng.standard_normal(n)
        _, model = make_trait_and_null_model(kind, mediator_effect * mediator + 0.3 * snp, age, rng)
        p_values.append(estimate_mediation_effects(snp, mediator, model, 199, [seed])["p_value"])
    name = f"mediation, {kind}, a = {snp_effect}, b = {mediator_effect}"
    assert_calibrated(name, p_values, uniform=bool(snp_effect or mediator_effect))
