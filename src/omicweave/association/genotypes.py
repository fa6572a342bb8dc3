"""Chunked access to the standardized genotype matrix, and clumping of variants into loci."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.linalg import orth

from omicweave.association.regression import FeatureMatrix
from omicweave.core.genotype_decoding import decode_centered_genotypes
from omicweave.core.layer import Layer
from omicweave.core.parallel import run_tasks
from omicweave.stats import disclosure
from omicweave.stats.ld import (
    get_chromosomes,
    has_genomic_order,
    has_snps,
    match_chromosomes,
    standardize_genotypes,
)

CELLS_PER_CHUNK = 2**19
CELLS_PER_TASK = 2**25
MAX_EXPLAINED_FRACTION = 1 - 1e-4
MAX_DOSAGE = 2
MIN_LOCUS_R2 = 0.2


class StandardizedGenotypes:
    """Lazy genotype matrix X: mean-imputed, residualized on `adjustments`, with unit variance.

    A column is zero if the variant is constant, or varies in too few subjects to be stored in a
    model. X is never materialized: the projection is applied to the other factor of a product, and
    each chunk of centered calls is decoded, multiplied while in the CPU cache, and discarded.

    Parameters
    ----------
    layers : list of Layer
        Variant layers, whose features are concatenated.
    adjustments : ndarray of shape (n_subjects, n_terms)
        Terms to project out, in addition to the intercept.
    device : torch.device
        Device of the matrix products.
    chunk : int or None
        Variants per chunk. None selects about `CELLS_PER_CHUNK` genotypes per chunk.

    Attributes
    ----------
    layer_offsets : ndarray of shape (n_layers + 1,)
        Index of the first column of each layer, followed by n_variants.
    adjacency_positions : ndarray of shape (n_variants,)
        See `FeatureMatrix`.
    """

    def __init__(
        self, layers: list[Layer], adjustments: np.ndarray, device: torch.device, chunk: int | None
    ) -> None:
        n_subjects = len(adjustments)
        self.layers, self.device = layers, device
        self.layer_offsets = np.cumsum([0] + [layer.n_features for layer in layers])
        increments = np.concatenate([2 - _get_adjacency_mask(layer) for layer in layers])
        self.adjacency_positions = np.cumsum(increments)
        self._basis = orth(np.column_stack([np.ones(n_subjects), adjustments]), 1e-6).astype("f4")
        self._chunk_size = chunk or max(1, CELLS_PER_CHUNK // n_subjects)
        self._inverse_scale: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.adjacency_positions)

    def multiply_transposed(self, operand: np.ndarray) -> np.ndarray:
        """Compute `X.T @ operand` in one pass. The first call also computes the column scales."""
        operand = operand.astype(np.float32)
        operand = operand - self._basis @ (self._basis.T @ operand)
        if self._inverse_scale is not None:
            products, _ = self._multiply_centered(operand)
        else:
            products, tss = self._multiply_centered(np.hstack([operand, self._basis]))
            products, explained = np.hsplit(products, [operand.shape[1]])
            rss = tss - np.einsum("jk,jk->j", explained, explained)
            self._inverse_scale = _compute_inverse_scale(rss, tss, len(operand))
            for layer, features, indices in self.iter_layer_indices(np.arange(len(self))):
                self._inverse_scale[indices] *= _get_supported_mask(layer, features, tss[indices])
        products *= self._inverse_scale[:, None]
        return products

    def read_columns(self, variants: np.ndarray) -> FeatureMatrix:
        """Read the columns of X at the sorted indices `variants`."""
        values = np.empty((len(variants), len(self._basis)), np.float32)
        for layer, features, rows in self.iter_layer_indices(variants):
            for start in range(0, len(features), self._chunk_size):
                chunk = slice(start, start + self._chunk_size)
                calls, tss = decode_centered_genotypes(layer, features[chunk])
                calls -= (calls @ self._basis) @ self._basis.T
                rss = np.einsum("ji,ji->j", calls, calls)
                scale = _compute_inverse_scale(rss, tss, calls.shape[1])
                scale *= _get_supported_mask(layer, features[chunk], tss)
                np.multiply(calls, scale[:, None], out=values[rows][chunk])
        return FeatureMatrix(values.T, self.adjacency_positions[variants])

    def iter_layer_indices(self, variants: np.ndarray) -> Iterator[tuple[Layer, np.ndarray, slice]]:
        """Split the sorted indices `variants` by layer.

        Yields
        ------
        layer, features, rows : Layer, ndarray, slice
            A layer, and the feature indices in it that correspond to `variants[rows]`.
        """
        boundaries = np.searchsorted(variants, self.layer_offsets)
        for index, layer in enumerate(self.layers):
            rows = slice(boundaries[index], boundaries[index + 1])
            yield layer, variants[rows] - self.layer_offsets[index], rows

    def _multiply_centered(self, operand: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the products of the centered calls with `operand`, and their sums of squares."""
        task_size = max(self._chunk_size, CELLS_PER_TASK // len(operand))
        tasks = [
            (layer.select_features(span), operand, self._chunk_size, self.device)
            for layer in self.layers
            for span in layer.iter_chunks(task_size)
        ]
        if len(self) <= task_size:  # avoid the worker and progress bar overhead
            results = [_multiply_layer(*task) for task in tasks]
        else:
            results = run_tasks(_multiply_layer, tasks, "Reading genotypes")
        products, tss = zip(*results, strict=True)
        return np.concatenate(products), np.concatenate(tss)


def _multiply_layer(
    layer: Layer, operand: np.ndarray, chunk_size: int, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """Run `StandardizedGenotypes._multiply_centered` on one layer, in chunks of `chunk_size`."""
    left_factor = torch.tensor(operand.T, device=device).contiguous()  # faster than on the right
    products, tss = [], np.empty(layer.n_features, np.float32)
    for chunk in layer.iter_chunks(chunk_size):
        calls, tss[chunk] = decode_centered_genotypes(layer, chunk)
        products.append((left_factor @ torch.from_numpy(calls).to(device).T).T)
    return torch.cat(products).cpu().numpy(), tss


def _get_supported_mask(layer: Layer, features: np.ndarray, tss: np.ndarray) -> np.ndarray:
    """Return the mask of variants that a model may store, reading only low-variance ones."""
    supported_mask = tss > 2 * disclosure.MIN_SUBJECTS * MAX_DOSAGE**2
    if not supported_mask.all():
        low_variance = layer.select_features(features[~supported_mask])
        supported_mask[~supported_mask] = disclosure.get_supported_mask(low_variance)
    return supported_mask


def _compute_inverse_scale(rss: np.ndarray, tss: np.ndarray, n_subjects: int) -> np.ndarray:
    """Return the inverse residual standard deviation, or 0 if the residual is rounding error.

    `rss` and `tss` are the residual and total sums of squares of each variant.
    """
    nonconstant_mask = rss > np.maximum((1 - MAX_EXPLAINED_FRACTION) * tss, 1e-6 * n_subjects)
    return nonconstant_mask * np.sqrt(n_subjects / np.where(nonconstant_mask, rss, 1))


def _get_adjacency_mask(layer: Layer) -> np.ndarray:
    """Return the mask of features on the same chromosome as the preceding feature."""
    chromosomes = get_chromosomes(layer)
    is_adjacent = (chromosomes[1:] == chromosomes[:-1]) & has_genomic_order(layer)
    return np.r_[False, is_adjacent][: layer.n_features]


def find_lead_variants(layer: Layer, variants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clump variants into loci by linkage disequilibrium.

    A variant is assigned to the first lead variant on its chromosome with r² of at least
    `MIN_LOCUS_R2`. An unknown chromosome matches any chromosome. Each mutated gene is a separate
    locus.

    Parameters
    ----------
    layer : Layer
        Variant layer.
    variants : ndarray of shape (n_variants,)
        Feature indices in decreasing order of priority.

    Returns
    -------
    lead_indices : ndarray of shape (n_variants,)
        Index into `variants` of each variant's lead.
    signs : ndarray of shape (n_variants,)
        Sign of each variant's correlation with its lead.
    """
    lead_indices, signs = np.arange(len(variants)), np.ones(len(variants))
    if not has_snps(layer):
        return lead_indices, signs
    chromosomes = get_chromosomes(layer)[variants]
    values = standardize_genotypes(layer, variants)
    unassigned_mask = np.ones(len(variants), bool)
    for lead in range(len(variants)):
        if unassigned_mask[lead]:
            chromosome_mask = match_chromosomes(chromosomes, chromosomes[lead])
            candidates = np.flatnonzero(unassigned_mask & chromosome_mask)
            correlation = values[:, lead] @ values[:, candidates]
            linked_mask = correlation**2 >= MIN_LOCUS_R2
            lead_indices[candidates[linked_mask]] = lead
            signs[candidates[linked_mask]] = np.sign(correlation[linked_mask])
            unassigned_mask[candidates[linked_mask]] = unassigned_mask[lead] = False
    return lead_indices, signs
