import numpy as np
import pytest

from omicweave.core.errors import UserError
from omicweave.interpretation.followups import association_scan
from omicweave.interpretation.followups.association_scan import run_calibrated_scan
from omicweave.parameters.interpretation import ScanParameters
from omicweave.stats.association_scan import compute_genomic_inflation
from tests.stats.helpers import (
    TRAIT_KINDS,
    make_snp_layer,
    make_trait_and_null_model,
    simulate_family_genotypes,
)


def simulate_families(kind, n_snps=2000, group_size=2):
    """Simulate families of ten with no causal SNP; the declared groups split each family."""
    rng, family = np.random.default_rng(0), np.arange(400) // 10
    genotypes = simulate_family_genotypes(rng, family, n_snps)
    risk, groups = 1.5 * rng.standard_normal(40)[family], np.arange(400) // group_size
    _, model = make_trait_and_null_model(kind, risk, rng.normal(size=(400, 1)), rng, groups)
    return make_snp_layer(genotypes), [model]


@pytest.mark.parametrize("kind", TRAIT_KINDS)
def test_default_scan_controls_cryptic_relatedness(kind):
    [(_, unadjusted)] = run_calibrated_scan(
        *simulate_families(kind), ScanParameters(mixed_model=False)
    )
    [(model, tests)] = run_calibrated_scan(*simulate_families(kind), ScanParameters())
    assert (unadjusted["p_value"] < 0.05).mean() > 0.1
    assert 0.015 < (tests["p_value"] < 0.05).mean() < 0.07
    assert (model.genomic_control > 1) == (kind in ("multiclass", "survival"))


def test_large_cohort_falls_back_to_genomic_control(monkeypatch):
    monkeypatch.setattr(association_scan, "MAX_MIXED_MODEL_SUBJECTS", 100)
    [(model, tests)] = run_calibrated_scan(*simulate_families("continuous"), ScanParameters())
    assert model.genomic_control > 1.5
    assert compute_genomic_inflation(tests) == pytest.approx(1, abs=0.02)
    with pytest.raises(UserError, match="400 genotyped subjects exceed the limit of 100"):
        run_calibrated_scan(*simulate_families("continuous"), ScanParameters(mixed_model=True))


@pytest.mark.parametrize("design", [{"n_snps": 200}, {"group_size": 1}])
def test_null_model_is_unchanged_without_kinship_adjustment(design):
    layer, models = simulate_families("continuous", **design)
    assert run_calibrated_scan(layer, models, ScanParameters())[0][0] is models[0]
