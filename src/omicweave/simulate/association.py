"""Simulation of main effects and GxE interactions on simulated or real genotypes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.simulate.genome import (
    CHROMOSOME_COUNT,
    VARIANTS_PER_BLOCK,
    sample_genotypes,
    sample_ld_parameters,
)
from omicweave.simulate.ground_truth import sample_signed_effects

BLOCK_SIZES = {"csf": 83, "plasma": 146, "thickness": 68, "volume": 116}
RESPONDING_FEATURE_COUNT = 10
NUISANCE_FACTOR_COUNT = 3
EXPOSURE_VARIANCE_FRACTION = 0.1
MIN_CAUSAL_ALLELE_FREQUENCY = 0.1


@dataclass(frozen=True)
class SimulatedAssociationStudy:
    """Simulated cohort with its causal variants and interactions."""

    cohort: Cohort
    """Genotypes, exposures, phenotype layers and a continuous outcome."""
    causal_variants: list[str]
    """Variants with a main effect."""
    causal_pairs: list[tuple[str, str]]
    """(variant, exposure) pairs with an interaction effect."""


def simulate_genotypes(n_subjects: int, n_variants: int, rng: np.random.Generator) -> Layer:
    """Simulate common SNPs in LD blocks of `VARIANTS_PER_BLOCK`.

    Parameters
    ----------
    n_subjects : int
        Number of subjects.
    n_variants : int
        Number of SNPs.
    rng : numpy.random.Generator
        Random number generator.

    Returns
    -------
    Layer
        Allele counts of shape (n_subjects, n_variants).
    """
    indices = np.arange(n_variants)
    block_indices, block_offset = np.divmod(indices, VARIANTS_PER_BLOCK)
    n_blocks = block_indices[-1] + 1
    variants = pd.DataFrame(
        {
            "gene": "",
            "chromosome": (1 + block_indices * CHROMOSOME_COUNT // n_blocks).astype(str),
            "position": 1 + 200_000 * block_indices + 2_000 * block_offset,
            "counted_allele": "A",
            "other_allele": "G",
        },
        index=[f"snp{j}" for j in indices],
    )
    ld_parameters = sample_ld_parameters(block_indices, n_blocks, rng)
    calls = sample_genotypes(variants.assign(**ld_parameters), n_subjects, rng)
    return Layer.from_array(calls, "variant", variants)


def simulate_exposures(n_subjects: int, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate weakly correlated exposures. Every third one is binary; the others are Gaussian.

    Parameters
    ----------
    n_subjects : int
        Number of subjects.
    count : int
        Number of exposures.
    rng : numpy.random.Generator
        Random number generator.

    Returns
    -------
    DataFrame of shape (n_subjects, count)
        Exposure values.
    """
    values = 0.4 * rng.standard_normal((n_subjects, 1)) + rng.standard_normal((n_subjects, count))
    values[:, 2::3] = values[:, 2::3] > 0.4
    return pd.DataFrame(values, columns=[f"exposure{k}" for k in range(count)])


def simulate_phenotypes(
    genotypes: Layer,
    exposures: pd.DataFrame,
    rng: np.random.Generator,
    loci: int = 8,
    pairs: int = 4,
    main_effect_fraction: float = 0.30,
    interaction_fraction: float = 0.15,
    noise: np.ndarray | None = None,
    blocks: dict[str, int] = BLOCK_SIZES,
) -> SimulatedAssociationStudy:
    """Simulate a latent trait, with phenotype layers and a continuous outcome that measure it.

    The first exposure's main effect explains 10% of the trait's variance. In each phenotype layer,
    ten features load on the trait, and nuisance factors explain more variance than the trait does.

    Parameters
    ----------
    genotypes : Layer
        Genotypes of shape (n_subjects, n_variants).
    exposures : DataFrame
        Exposures of shape (n_subjects, n_exposures).
    rng : numpy.random.Generator
        Random number generator.
    loci : int, default=8
        Number of variants with a main effect, all of equal size.
    pairs : int, default=4
        Number of variant-exposure interactions, all of equal size.
    main_effect_fraction : float, default=0.3
        Fraction of the trait's variance explained by main effects of variants.
    interaction_fraction : float, default=0.15
        Fraction of the trait's variance explained by interactions.
    noise : ndarray, optional
        Residual of shape (n_subjects,), scaled to the remaining variance. Standard normal by
        default.
    blocks : dict[str, int], default=BLOCK_SIZES
        Feature count of each phenotype layer.

    Returns
    -------
    SimulatedAssociationStudy
        Cohort and causal effects.
    """
    n_subjects = len(exposures)
    causal_indices = _sample_spaced_variants(genotypes, loci + pairs, rng)
    signs = rng.choice([-1, 1], len(causal_indices))
    calls = _standardize(genotypes.read(causal_indices).astype(float)) * signs
    exposure_scores = _standardize(exposures.to_numpy(float))
    exposure_indices = rng.choice(max(1, exposure_scores.shape[1]), pairs)
    components = [
        (main_effect_fraction, calls[:, :loci]),
        (interaction_fraction, calls[:, loci:] * exposure_scores[:, exposure_indices]),
        (EXPOSURE_VARIANCE_FRACTION, exposure_scores[:, :1]),
    ]
    components = [(fraction, columns) for fraction, columns in components if columns.size]
    noise = rng.standard_normal(n_subjects) if noise is None else noise
    components.append((1 - sum(fraction for fraction, _ in components), noise[:, None]))
    trait = sum(np.sqrt(fraction) * _standardize(X.sum(axis=1)) for fraction, X in components)

    layers = {"dna": genotypes}
    for name, size in blocks.items():
        loadings = np.zeros(size)
        responder_indices = rng.permutation(size)[:RESPONDING_FEATURE_COUNT]
        loadings[responder_indices] = sample_signed_effects(len(responder_indices), 0.4, 0.9, rng)
        factors = rng.standard_normal((n_subjects, NUISANCE_FACTOR_COUNT))
        values = np.outer(trait, loadings) + rng.standard_normal((n_subjects, size))
        values += factors @ rng.normal(0, 0.3, (NUISANCE_FACTOR_COUNT, size))
        features = pd.DataFrame({"gene": ""}, index=[f"{name}{j}" for j in range(size)])
        layers[name] = Layer.from_array(values, "phenotype", features)

    subjects = pd.Index([f"S{i:05d}" for i in range(n_subjects)])
    outcome = Outcome("continuous", trait + rng.standard_normal(n_subjects))
    exposures = exposures.set_axis(subjects)
    cohort = Cohort(subjects, layers, outcome, exposures=exposures, simulated=True)
    causal_ids = list(genotypes.features.index[causal_indices])
    causal_pairs = list(zip(causal_ids[loci:], exposures.columns[exposure_indices], strict=True))
    return SimulatedAssociationStudy(cohort, causal_ids[:loci], causal_pairs)


def simulate_association(
    n_subjects: int = 800,
    n_variants: int = 10_000,
    n_exposures: int = 8,
    seed: int = 0,
    **effects: Any,
) -> SimulatedAssociationStudy:
    """Simulate genotypes, exposures and phenotypes, by default at the MA-CBxDP paper's size.

    Parameters
    ----------
    n_subjects : int, default=800
        Number of subjects.
    n_variants : int, default=10000
        Number of SNPs.
    n_exposures : int, default=8
        Number of exposures.
    seed : int, default=0
        Random seed.
    **effects
        Keyword arguments of `simulate_phenotypes`.

    Returns
    -------
    SimulatedAssociationStudy
        Cohort and causal effects.
    """
    rng = np.random.default_rng(seed)
    genotypes = simulate_genotypes(n_subjects, n_variants, rng)
    exposures = simulate_exposures(n_subjects, n_exposures, rng)
    return simulate_phenotypes(genotypes, exposures, rng, **effects)


def _sample_spaced_variants(genotypes: Layer, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample a common variant from the central half of each of `count` segments; shuffle them."""
    variant_indices = []
    for segment in np.array_split(np.arange(genotypes.n_features), count) if count else []:
        central_half = segment[len(segment) // 4 : len(segment) - len(segment) // 4]
        candidates = rng.permutation(central_half)[:50]
        frequency = np.nanmean(genotypes.read(candidates), axis=0) / 2
        is_common = np.minimum(frequency, 1 - frequency) >= MIN_CAUSAL_ALLELE_FREQUENCY
        variant_indices.append(candidates[np.argmax(is_common)])
    return rng.permutation(np.array(variant_indices, int))


def _standardize(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0))
