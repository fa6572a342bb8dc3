"""In-sample linkage disequilibrium (LD), LD loci and clumping of association results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from omicweave.core.layer import Layer
from omicweave.parameters.interpretation import ScanParameters

LD_WINDOW_SNP_COUNT = 50
SNPS_PER_CHUNK = 200
CANDIDATE_P_VALUE_THRESHOLD = 0.05
UNKNOWN_CHROMOSOME = "0"
"""PLINK's code for an unknown chromosome. Its code for an unknown position is also 0."""
SNP_NAME = r"rs\d|(?:chr)?(?:\d\d?|X|Y|MT?)[:_]\d+(?:[:_]|$)"
"""An rsID, or a chromosome and a position."""


def has_genomic_order(layer: Layer) -> bool:
    """Return whether the features are genotyped SNPs, which are sorted by genomic position."""
    return "position" in layer.features or "counted_allele" in layer.features


def has_snps(layer: Layer) -> bool:
    """Return whether the features are SNPs, as opposed to mutated genes or measurements.

    A dosage table has no annotations, so its SNPs are recognized by their names.
    """
    if has_genomic_order(layer):
        return True
    return layer.role == "variant" and bool(layer.features.index.str.match(SNP_NAME).any())


def get_chromosomes(layer: Layer) -> np.ndarray:
    """Return each feature's chromosome, or `UNKNOWN_CHROMOSOME`."""
    if "chromosome" not in layer.features:
        return np.full(layer.n_features, UNKNOWN_CHROMOSOME, object)
    return layer.features["chromosome"].to_numpy(object)


def get_positions(layer: Layer) -> np.ndarray:
    """Return each feature's base-pair position, or 0 if it or the chromosome is unknown."""
    if "position" not in layer.features:
        return np.zeros(layer.n_features, np.int64)
    positions = layer.features["position"].to_numpy(np.int64).clip(min=0)
    return np.where(get_chromosomes(layer) == UNKNOWN_CHROMOSOME, 0, positions)


def match_chromosomes(left: np.ndarray | str, right: np.ndarray | str) -> np.ndarray:
    """Compare chromosomes elementwise, with broadcasting. An unknown chromosome matches any."""
    is_unknown = np.logical_or(left == UNKNOWN_CHROMOSOME, right == UNKNOWN_CHROMOSOME)
    return is_unknown | (left == right)


def center_and_impute(values: np.ndarray) -> np.ndarray:
    """Center each column of `values` and replace NaN by 0, which is mean imputation."""
    missing_mask = np.isnan(values)
    if not missing_mask.any():
        return values - values.mean(axis=0)
    centered = values.copy(order="K")
    np.copyto(centered, 0, where=missing_mask)
    observed_counts = np.maximum(len(values) - np.count_nonzero(missing_mask, axis=0), 1)
    centered -= (centered.sum(axis=0) / observed_counts).astype(values.dtype)
    np.copyto(centered, 0, where=missing_mask)
    return centered


def standardize_genotypes(layer: Layer, snps: np.ndarray | slice) -> np.ndarray:
    """Read `snps` for the genotyped subjects as centered, unit-norm columns.

    Their inner products are correlations. The column of a monomorphic SNP is zero.
    """
    values = center_and_impute(layer.take(layer.observed_mask).read(snps))
    return values / np.maximum(np.sqrt(np.einsum("ij,ij->j", values, values)), 1e-3)


def compute_ld_r2(
    layer: Layer, rows: np.ndarray | slice, columns: np.ndarray | slice
) -> np.ndarray:
    """Compute the matrix of r² between the SNPs at the feature indices `rows` and `columns`."""
    correlations = standardize_genotypes(layer, rows).T @ standardize_genotypes(layer, columns)
    return np.minimum(correlations**2, 1)


def assign_ld_loci(layer: Layer, r2: float = 0.2, max_span: int = 1_000_000) -> np.ndarray:
    """Partition the features into LD loci, without using the outcome.

    A locus is a run of consecutive SNPs on one chromosome. SNPs without positions are taken in file
    order. Any other feature forms a singleton locus.

    Parameters
    ----------
    layer : Layer
        The features.
    r2 : float, default=0.2
        A locus ends at a gap that no pair of nearby SNPs spans with at least this r².
    max_span : int, default=1_000_000
        A locus longer than this many base pairs is split where LD is weakest.

    Returns
    -------
    loci : ndarray of shape (n_features,)
        Locus indices from 0.
    """
    if not has_genomic_order(layer) or layer.n_features < 2:
        return np.arange(layer.n_features)
    chromosome, position = get_chromosomes(layer), get_positions(layer)
    spanning_r2 = _compute_max_spanning_r2(layer)
    is_boundary = (spanning_r2 < r2) | (chromosome[1:] != chromosome[:-1])
    ends = np.r_[np.flatnonzero(is_boundary), layer.n_features - 1]
    segments = list(zip(np.r_[0, ends[:-1] + 1], ends, strict=True))
    while segments:
        start, end = segments.pop()
        if position[end] - position[start] > max_span:
            boundary = start + np.argmin(spanning_r2[start:end])
            is_boundary[boundary] = True
            segments += [(start, boundary), (boundary + 1, end)]
    return np.r_[0, np.cumsum(is_boundary)]


def _compute_max_spanning_r2(layer: Layer) -> np.ndarray:
    """Compute, for each gap between adjacent SNPs, the maximum r² of a nearby pair spanning it."""
    spanning_r2 = np.zeros(layer.n_features + LD_WINDOW_SNP_COUNT)
    for chunk in layer.iter_chunks(SNPS_PER_CHUNK):
        values = standardize_genotypes(layer, slice(chunk.start, chunk.stop + LD_WINDOW_SNP_COUNT))
        r2 = np.pad((values.T @ values) ** 2, (0, LD_WINDOW_SNP_COUNT))
        left = np.arange(chunk.stop - chunk.start)
        running_max = np.zeros(len(left))
        for distance in range(LD_WINDOW_SNP_COUNT, 0, -1):
            np.maximum(running_max, r2[left, left + distance], out=running_max)
            gaps = spanning_r2[chunk.start + distance - 1 : chunk.stop + distance - 1]
            np.maximum(gaps, running_max, out=gaps)
    return spanning_r2[: layer.n_features - 1]


@dataclass(frozen=True)
class Locus:
    """An associated locus, as feature indices of the layer.

    Attributes
    ----------
    lead_indices, independent_indices : ndarray
        The lead SNPs and the independent significant SNPs, most significant first.
    candidate_indices : ndarray
        The nominally significant SNPs in LD with an independent significant SNP.
    """

    lead_indices: np.ndarray
    independent_indices: np.ndarray
    candidate_indices: np.ndarray


def clump_variants(layer: Layer, tests: pd.DataFrame, parameters: ScanParameters) -> list[Locus]:
    """Clump significant SNPs into loci by LD and distance.

    Parameters
    ----------
    layer : Layer
        The genotypes.
    tests : DataFrame
        One row per SNP, with the columns `p_value` and `statistic`.
    parameters : ScanParameters
        The thresholds. `window` and `merge_distance` do not apply to a SNP without a position,
        which is clumped by LD alone.

    Returns
    -------
    loci : list of Locus
        The loci, most significant first.
    """
    p_values = tests["p_value"].to_numpy()
    order = argsort_by_significance(tests)
    candidates = order[p_values[order] < max(CANDIDATE_P_VALUE_THRESHOLD, parameters.threshold)]
    significant_count = int(np.count_nonzero(p_values[candidates] <= parameters.threshold))
    if not significant_count:
        return []
    loci = _clump_snps(layer, candidates, significant_count, parameters)
    rank = np.argsort(order)
    return sorted(loci, key=lambda locus: rank[locus.lead_indices[0]])


def argsort_by_significance(tests: pd.DataFrame) -> np.ndarray:
    """Return the indices that sort by ascending p-value, then by descending statistic."""
    return np.lexsort((-tests["statistic"].to_numpy(), tests["p_value"].to_numpy()))


def _clump_snps(
    layer: Layer, snps: np.ndarray, significant_count: int, parameters: ScanParameters
) -> list[Locus]:
    """Clump `snps`, which are sorted by significance. Local indices refer to `snps`."""
    ranked = layer.select_features(snps)
    chromosomes, positions = get_chromosomes(ranked), get_positions(ranked)
    is_mapped = positions > 0
    chromosome_masks = {
        chromosome: match_chromosomes(chromosomes, chromosome)
        for chromosome in set(chromosomes[:significant_count])
    }
    clumps, ld_partners = {}, {}
    is_clumped = np.zeros(len(snps), bool)
    for snp in range(significant_count):
        if not is_clumped[snp]:
            is_distant = np.abs(positions - positions[snp]) > parameters.window
            is_distant &= is_mapped & is_mapped[snp]
            nearby = np.flatnonzero(chromosome_masks[chromosomes[snp]] & ~is_distant)
            chunks = [nearby[chunk] for chunk in ranked.select_features(nearby).iter_chunks()]
            r2 = np.hstack([compute_ld_r2(layer, snps[[snp]], snps[chunk])[0] for chunk in chunks])
            r2[nearby == snp] = 1
            clumps[snp] = nearby[r2 >= parameters.independent_r2]
            ld_partners[snp] = nearby[r2 >= parameters.lead_r2]
            is_clumped[clumps[snp]] = True
    independent = np.array(list(clumps))
    in_ld = np.array([np.isin(independent, ld_partners[snp]) for snp in independent])
    is_lead = np.zeros(len(independent), bool)
    for index in range(len(independent)):
        is_lead[index] = not (in_ld[index] & is_lead).any()
    spans = [positions[clump[is_mapped[clump] == is_mapped[snp]]] for snp, clump in clumps.items()]
    gaps = np.subtract.outer([span.min() for span in spans], [span.max() for span in spans])
    is_adjacent = np.maximum(gaps, gaps.T) <= parameters.merge_distance
    is_adjacent &= chromosomes[independent, None] == chromosomes[independent]
    is_adjacent &= is_mapped[independent, None] & is_mapped[independent]
    n_loci, locus_labels = connected_components(in_ld | is_adjacent, directed=False)
    return [
        Locus(
            snps[independent[in_locus & is_lead]],
            snps[independent[in_locus]],
            np.unique(snps[np.concatenate([clumps[snp] for snp in independent[in_locus]])]),
        )
        for in_locus in (locus_labels == label for label in range(n_loci))
    ]
