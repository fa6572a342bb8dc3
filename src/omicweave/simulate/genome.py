"""Simulation of a genome: genes, SNPs in LD blocks, binding sites and chromatin loops."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

GENOME_BUILD = "GRCh38"
VARIANTS_PER_BLOCK = 25
CHROMOSOME_COUNT = 22
BLOCK_SPACING_BP = 3_000_000
GENE_SPACING_BP = 40_000
PROMOTER_LENGTH_BP = 5_000
LOOP_ANCHOR_LENGTH_BP = 2_000
DISTAL_FRACTION = 0.03
FIRST_RS_NUMBER = 9_000_000_001  # above dbSNP's range, so no ID collides with a real SNP
ALLELE_PAIRS = ["AG", "GA", "CT", "TC", "AC", "CA", "GT", "TG", "AT", "TA", "CG", "GC"]
ALLELE_PAIR_PROBABILITIES = [0.17] * 4 + [0.04] * 8


@dataclass(frozen=True)
class Genome:
    """Annotations of a simulated genome."""

    genes: pd.DataFrame
    """Indexed by symbol: `entrez`, `chromosome`, `start`, `end`, `strand`, `locus`, `measured`."""
    variants: pd.DataFrame
    """Indexed by ID, in genomic order: `chromosome`, `position`, `counted_allele`, `other_allele`,
    `locus` (LD block), `frequency`, `linkage` (latent correlation with the preceding SNP),
    `binding_site` and `regulates` (a measured gene, or "")."""
    loops: pd.DataFrame
    """Chromatin loops: the six BEDPE columns, in 1-based coordinates."""


def make_genome(
    measured: pd.Series, n_variants: int, n_regulatory: int, rng: np.random.Generator
) -> Genome:
    """Assign genomic positions to genes, and simulate SNPs in and around them.

    Parameters
    ----------
    measured : Series
        Whether each gene is in the RNA layer, indexed by symbol.
    n_variants : int
        Number of SNPs.
    n_regulatory : int
        Number of SNPs that alter a binding site in a promoter or enhancer of a measured gene.
    rng : numpy.random.Generator
        Random number generator.

    Returns
    -------
    Genome
        Genes, variants and loops.
    """
    n_blocks = n_variants // VARIANTS_PER_BLOCK
    genes_per_block = -(-len(measured) // n_blocks)
    spacing = BLOCK_SPACING_BP + genes_per_block * GENE_SPACING_BP
    blocks_per_chromosome = max(2, -(-n_blocks // CHROMOSOME_COUNT))
    chromosome = (np.arange(n_blocks) // blocks_per_chromosome + 1).astype(str)
    block_starts = (np.arange(n_blocks) % blocks_per_chromosome + 1) * spacing

    gene_rank, locus = np.divmod(rng.permutation(len(measured)), n_blocks)
    start = block_starts[locus] + gene_rank * GENE_SPACING_BP + 2 * PROMOTER_LENGTH_BP
    genes = pd.DataFrame(
        {
            "entrez": (900_000_001 + np.arange(len(measured))).astype(str),
            "chromosome": chromosome[locus],
            "start": start,
            "end": start + rng.integers(5_000, 18_000, len(measured)),
            "strand": rng.choice(["+", "-"], len(measured)),
            "locus": locus,
            "measured": measured,
        },
        index=measured.index,
    )

    sites = _sample_variant_positions(
        genes, block_starts, genes_per_block, n_variants, n_regulatory, rng
    )
    sites["chromosome"] = chromosome[sites["locus"]]
    variants = _annotate_variants(sites, n_blocks, rng)
    return Genome(genes, variants.drop(columns="distal"), _build_loops(variants, genes))


def sample_ld_parameters(
    block: np.ndarray, n_blocks: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Sample allele frequencies and latent correlations between adjacent SNPs.

    Parameters
    ----------
    block : ndarray of shape (n_variants,)
        LD block index of each SNP, in genomic order.
    n_blocks : int
        Number of LD blocks.
    rng : numpy.random.Generator
        Random number generator.

    Returns
    -------
    dict[str, ndarray]
        `frequency` and `linkage` of each SNP. `linkage` is 0 at the start of a block.
    """
    n_variants = len(block)
    frequency = rng.uniform(0.1, 0.45, n_blocks)[block] * rng.lognormal(0, 0.25, n_variants)
    is_block_start = np.diff(block, prepend=-1) != 0
    return {
        "frequency": frequency.clip(0.05, 0.5),
        "linkage": np.where(is_block_start, 0, rng.uniform(0.88, 0.995, n_variants)),
    }


def sample_genotypes(
    variants: pd.DataFrame, n_subjects: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample genotypes. Each haplotype is a thresholded first-order Gaussian Markov chain.

    Parameters
    ----------
    variants : DataFrame
        `frequency` and `linkage` of each SNP, in genomic order.
    n_subjects : int
        Number of subjects.
    rng : numpy.random.Generator
        Random number generator.

    Returns
    -------
    ndarray of shape (n_subjects, n_variants)
        Allele counts as int8.
    """
    thresholds = map(NormalDist().inv_cdf, variants["frequency"])
    calls = np.empty((len(variants), n_subjects), np.int8)
    latent = np.zeros((2, n_subjects), np.float32)
    for row, linkage, threshold in zip(calls, variants["linkage"], thresholds, strict=True):
        innovation = rng.standard_normal(latent.shape, np.float32)
        latent = linkage * latent + (1 - linkage**2) ** 0.5 * innovation
        np.sum(latent < threshold, axis=0, out=row)
    return calls.T


def _sample_variant_positions(
    genes: pd.DataFrame,
    block_starts: np.ndarray,
    genes_per_block: int,
    n_variants: int,
    n_regulatory: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Sample the positions of promoter, distal regulatory and background SNPs."""
    n_targeted = n_regulatory * 3 // 2
    targets = genes[genes["measured"]].sample(n_targeted, replace=True, random_state=rng)
    is_regulatory = np.arange(n_targeted) < n_regulatory
    is_distal = np.arange(n_targeted) < round(DISTAL_FRACTION * n_regulatory)
    offset = rng.integers(1, PROMOTER_LENGTH_BP - 100, n_targeted)
    is_forward = targets["strand"] == "+"
    upstream = np.where(is_forward, targets["start"] - offset, targets["end"] + offset)
    enhancer = block_starts[targets["locus"]] - rng.integers(20_000, 200_000, n_targeted)
    targeted = pd.DataFrame(
        {
            "locus": targets["locus"].to_numpy(),
            "position": np.where(is_distal, enhancer, upstream),
            "binding_site": is_regulatory,
            "regulates": np.where(is_regulatory, targets.index, ""),
            "distal": is_distal,
        }
    )
    n_background = n_variants - n_targeted
    locus = np.arange(n_background) % len(block_starts)
    offset = rng.integers(genes_per_block * GENE_SPACING_BP, size=n_background)
    distance = np.abs(offset % GENE_SPACING_BP - 2.5 * PROMOTER_LENGTH_BP)
    background = pd.DataFrame(
        {
            "locus": locus,
            "position": block_starts[locus] + offset,
            "binding_site": distance < 0.4 * PROMOTER_LENGTH_BP,  # inside a gene body
            "regulates": "",
            "distal": False,
        }
    )
    sites = pd.concat([targeted, background]).sort_values(["locus", "position"], ignore_index=True)
    for _, block in sites.groupby("locus")["position"]:  # make positions unique
        order = np.arange(len(block))
        sites.loc[block.index, "position"] = np.maximum.accumulate(block - order) + order
    return sites


def _annotate_variants(
    sites: pd.DataFrame, n_blocks: int, rng: np.random.Generator
) -> pd.DataFrame:
    n_variants = len(sites)
    alleles = rng.choice(ALLELE_PAIRS, n_variants, p=ALLELE_PAIR_PROBABILITIES)
    return sites.assign(
        counted_allele=[pair[0] for pair in alleles],
        other_allele=[pair[1] for pair in alleles],
        **sample_ld_parameters(sites["locus"].to_numpy(), n_blocks, rng),
    ).set_axis([f"rs{FIRST_RS_NUMBER + index}" for index in range(n_variants)])


def _build_loops(variants: pd.DataFrame, genes: pd.DataFrame) -> pd.DataFrame:
    enhancers = variants[variants["distal"]]
    targets = genes.loc[enhancers["regulates"]]
    promoters = np.where(targets["strand"] == "+", targets["start"], targets["end"])
    columns = {}
    for anchor, centers in (("1", enhancers["position"].to_numpy()), ("2", promoters)):
        columns["chromosome" + anchor] = enhancers["chromosome"].to_numpy()
        columns["start" + anchor] = centers - LOOP_ANCHOR_LENGTH_BP // 2
        columns["end" + anchor] = centers + LOOP_ANCHOR_LENGTH_BP // 2
    return pd.DataFrame(columns)
