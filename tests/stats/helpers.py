"""Simulated genotypes and traits for the tests of association statistics."""

import numpy as np
import pandas as pd

from omicweave.core.layer import Layer
from omicweave.stats.null_model import CovariateNullModel
from tests.toy import make_toy_outcome

TRAIT_KINDS = ("continuous", "binary", "multiclass", "survival")


def simulate_ld_genotypes(rng, n, n_blocks, block_size, copy_probability=0.9):
    """Simulate LD blocks in which each allele copies the previous one with `copy_probability`."""
    alleles = rng.random((2, n, n_blocks, block_size)) < 0.3
    for snp in range(1, block_size):
        copy_mask = rng.random((2, n, n_blocks)) < copy_probability
        alleles[..., snp] = np.where(copy_mask, alleles[..., snp - 1], alleles[..., snp])
    return alleles.sum(axis=0).reshape(n, -1).astype(float)


def simulate_family_genotypes(rng, family, n_snps):
    """Simulate genotypes in which the members of a family have one haplotype in common."""
    family_haplotypes = rng.random((family.max() + 1, n_snps)) < 0.3
    return family_haplotypes[family] + 1.0 * (rng.random((len(family), n_snps)) < 0.3)


def make_snp_layer(genotypes, positions=None, chromosomes="1"):
    n_snps = genotypes.shape[1]
    features = pd.DataFrame(
        {
            "gene": "",
            "chromosome": chromosomes,
            "position": 1000 * np.arange(1, n_snps + 1) if positions is None else positions,
            "counted_allele": "A",
            "other_allele": "G",
        },
        index=[f"rs{j}" for j in range(n_snps)],
    )
    return Layer.from_array(genotypes, "variant", features)


def make_trait_and_null_model(kind, risk, covariates, rng, groups=None):
    """Return a trait in the input's subject order, and its null model."""
    trait = make_toy_outcome(kind, risk + 0.5 * covariates[:, 0], rng)
    groups = np.arange(len(risk)) if groups is None else groups
    return trait, CovariateNullModel.from_trait(trait, covariates, groups, np.ones(len(risk), bool))
