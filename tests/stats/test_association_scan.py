import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from omicweave.core import layer as layer_module
from omicweave.core.layer import Layer
from omicweave.stats.association_scan import compute_genomic_inflation, run_association_scan
from tests.stats.helpers import (
    TRAIT_KINDS,
    make_snp_layer,
    make_trait_and_null_model,
    simulate_family_genotypes,
    simulate_ld_genotypes,
)


def test_missing_calls_are_mean_imputed():
    rng = np.random.default_rng(0)
    genotypes, covariates = simulate_ld_genotypes(rng, 200, 2, 3), rng.standard_normal((200, 2))
    trait, model = make_trait_and_null_model("continuous", 0.4 * genotypes[:, 0], covariates, rng)
    genotypes[:30, 0] = np.nan
    [tests] = run_association_scan(make_snp_layer(genotypes), [model], min_allele_count=10)
    imputed = np.nan_to_num(genotypes[:, 0], nan=genotypes[30:, 0].mean())
    expected = sm.OLS(trait.values, sm.add_constant(np.column_stack([imputed, covariates]))).fit()
    assert tests["p_value"][0] == pytest.approx(expected.pvalues[1])
    assert tests["beta"][0] == pytest.approx(expected.params[1])
    assert tests["frequency"][0] == pytest.approx(imputed.mean() / 2)


def test_rare_snps_are_not_tested():
    rng = np.random.default_rng(0)
    genotypes, covariates = simulate_ld_genotypes(rng, 200, 2, 3), rng.standard_normal((200, 2))
    _, model = make_trait_and_null_model("continuous", 0.4 * genotypes[:, 0], covariates, rng)
    genotypes[:30, 0] = np.nan
    genotypes[:, 4] = np.arange(200) < 9
    genotypes[:, 5] = 2 - genotypes[:, 4]
    [tests] = run_association_scan(make_snp_layer(genotypes), [model], min_allele_count=10)
    assert tests["p_value"].isna().tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_null_p_values_are_uniform_under_confounding(kind):
    rng = np.random.default_rng(1)
    ancestry = rng.integers(0, 2, (400, 1))
    genotypes = rng.binomial(2, 0.2 + 0.2 * ancestry, (400, 2000)).astype(float)
    _, model = make_trait_and_null_model(kind, ancestry[:, 0], ancestry.astype(float), rng)
    [tests] = run_association_scan(make_snp_layer(genotypes), [model], 10)
    assert stats.kstest(tests["p_value"], "uniform").pvalue > 0.01
    assert compute_genomic_inflation(tests) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_cluster_adjustment_controls_inflation(kind):
    rng = np.random.default_rng(2)
    family = np.arange(600) // 6
    genotypes = simulate_family_genotypes(rng, family, 2000)
    risk, covariates = 1.5 * rng.standard_normal(100)[family], rng.standard_normal((600, 1))
    models = [
        make_trait_and_null_model(kind, risk, covariates, np.random.default_rng(3), groups)[1]
        for groups in (None, family)
    ]
    unadjusted, adjusted = run_association_scan(make_snp_layer(genotypes), models, 10)
    assert compute_genomic_inflation(unadjusted) > 1.6
    assert (adjusted["p_value"] < 0.05).mean() < 0.065


def test_chunked_scan_is_equivalent_in_bounded_memory(monkeypatch):
    rng = np.random.default_rng(4)
    layer = Layer.from_array(rng.integers(0, 3, (2000, 4000), np.int8), "variant")
    _, model = make_trait_and_null_model(
        "binary", np.zeros(2000), rng.standard_normal((2000, 2)), rng
    )
    [expected] = run_association_scan(layer, [model], 10)
    monkeypatch.setattr(layer_module, "CELLS_PER_CHUNK", 2**17)
    tracemalloc.start()
    [streamed] = run_association_scan(layer, [model], 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pd.testing.assert_frame_equal(streamed, expected, rtol=1e-5)
    assert peak < layer.source.nbytes
