"""Null cohorts without interactions, each with a common cause of spurious G x E."""

from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.layer import Layer
from omicweave.simulate.association import (
    simulate_exposures,
    simulate_genotypes,
    simulate_phenotypes,
)

SUBJECT_COUNT, VARIANT_COUNT = 400, 600
BLOCK_SIZES = {"blood": 20, "brain": 15}


def _simulate_null_cohort(genotypes, exposures, rng, noise=None, **effects):
    effects = {"loci": 3, "pairs": 0, "blocks": BLOCK_SIZES} | effects
    return simulate_phenotypes(genotypes, exposures, rng, noise=noise, **effects).cohort


def _simulate_inputs(rng, n=SUBJECT_COUNT):
    return simulate_genotypes(n, VARIANT_COUNT, rng), simulate_exposures(n, 3, rng)


def _transform_blocks(cohort, transform):
    blocks = {
        name: Layer.from_array(transform(layer.read()), layer.role, layer.features)
        for name, layer in cohort.get_layers_by_role("phenotype").items()
    }
    return replace(cohort, layers=cohort.layers | blocks)


def simulate_homoscedastic_null(rng):
    return _simulate_null_cohort(*_simulate_inputs(rng), rng)


def simulate_exposure_heteroscedasticity(rng):
    genotypes, exposures = _simulate_inputs(rng)
    scale = np.exp(0.6 * exposures["exposure0"] + exposures["exposure2"]).to_numpy()
    cohort = _simulate_null_cohort(
        genotypes, exposures, rng, scale * rng.standard_normal(SUBJECT_COUNT)
    )
    return _transform_blocks(
        cohort, lambda y: y + 0.3 * scale[:, None] * rng.standard_normal(y.shape)
    )


def simulate_genotype_heteroscedasticity(rng):
    genotypes, exposures = _simulate_inputs(rng)
    scale = np.exp(0.4 * genotypes.read(np.array([100, 300])).sum(axis=1))
    return _simulate_null_cohort(
        genotypes, exposures, rng, scale * rng.standard_normal(SUBJECT_COUNT)
    )


def simulate_rare_mutations_with_outliers(rng):
    """Simulate tumours whose noise variance increases with their mutation burden."""
    n = 150
    burden = rng.lognormal(0, 0.8, n)
    mutated = rng.random((n, 300)) < np.outer(burden, np.geomspace(0.3, 0.01, 300))
    genotypes = Layer.from_array(mutated.astype(np.int8), "variant")
    noise = np.sqrt(burden) * rng.lognormal(0, 1, n)
    exposures = simulate_exposures(n, 3, rng).assign(rare=(rng.random(n) < 0.1).astype(float))
    return _simulate_null_cohort(genotypes, exposures, rng, noise, loci=1, main_effect_fraction=0.1)


def simulate_heritable_nonlinear_exposure(rng):
    genotypes, exposures = _simulate_inputs(rng)
    exposures["exposure0"] += genotypes.read(np.array([50, 250])).sum(axis=1)
    nonlinear_effect = np.abs(exposures["exposure0"] - exposures["exposure0"].mean())
    nonlinear_effect += exposures["exposure0"] * exposures["exposure2"]
    return _simulate_null_cohort(
        genotypes, exposures, rng, nonlinear_effect.to_numpy() + rng.standard_normal(SUBJECT_COUNT)
    )


def simulate_exposure_dependent_missingness(rng):
    genotypes, exposures = _simulate_inputs(rng)
    cohort = _simulate_null_cohort(genotypes, exposures, rng, loci=1, main_effect_fraction=0.6)
    exposed = exposures[["exposure2"]].to_numpy()
    return _transform_blocks(
        cohort, lambda y: np.where(rng.random(y.shape) < 0.7 * exposed, np.nan, y)
    )


def simulate_family_clustering(rng):
    family = np.arange(SUBJECT_COUNT) // 4
    genotypes, exposures = _simulate_inputs(rng)
    calls = genotypes.source
    shared_mask = (rng.random((SUBJECT_COUNT, VARIANT_COUNT // 25)) < 0.7).repeat(25, axis=1)
    genotypes = replace(genotypes, source=np.where(shared_mask, calls[4 * family], calls))
    noise = rng.standard_normal(SUBJECT_COUNT)[family] + 0.7 * rng.standard_normal(SUBJECT_COUNT)
    return replace(
        _simulate_null_cohort(genotypes, exposures.iloc[family], rng, noise), groups=family
    )


def simulate_cryptic_relatedness(rng):
    return replace(simulate_family_clustering(rng), groups=np.arange(SUBJECT_COUNT))


def simulate_ancestry_exposure_interaction(rng):
    """Simulate unadjusted population stratification with population-specific exposure effects."""
    population = rng.random(SUBJECT_COUNT) < 0.5
    frequency = rng.uniform(0.15, 0.5, VARIANT_COUNT)
    frequency = frequency + 0.05 * rng.standard_normal((2, VARIANT_COUNT))
    calls = rng.binomial(2, frequency.clip(0.01)[population.astype(int)]).astype(np.int8)
    exposures = simulate_exposures(SUBJECT_COUNT, 3, rng)
    noise = population * (1 + exposures["exposure1"].to_numpy())
    noise += rng.standard_normal(SUBJECT_COUNT)
    return _simulate_null_cohort(Layer.from_array(calls, "variant"), exposures, rng, noise)


def simulate_categorical_heteroscedasticity(rng):
    genotypes, exposures = _simulate_inputs(rng)
    site = rng.choice(4, SUBJECT_COUNT, p=[0.05, 0.15, 0.3, 0.5])
    noise = np.array([4, 1, 2, 0.5])[site] * rng.standard_t(4, SUBJECT_COUNT) + site
    cohort = _simulate_null_cohort(genotypes, exposures, rng, noise)
    site_labels = pd.Categorical.from_codes(site, list("abcd"))
    return replace(cohort, exposures=cohort.exposures.assign(site=site_labels))


NULL_SCENARIOS = [
    simulate_homoscedastic_null,
    simulate_exposure_heteroscedasticity,
    simulate_genotype_heteroscedasticity,
    simulate_rare_mutations_with_outliers,
    simulate_heritable_nonlinear_exposure,
    simulate_exposure_dependent_missingness,
    simulate_family_clustering,
    simulate_cryptic_relatedness,
    simulate_ancestry_exposure_interaction,
    simulate_categorical_heteroscedasticity,
]
