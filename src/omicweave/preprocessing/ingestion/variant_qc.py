"""Variant quality control and minor allele coding, fitted on training subjects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from omicweave.core.alleles import swap_alleles
from omicweave.core.errors import UserError
from omicweave.core.layer import Layer, UnfilteredVariants, read_compact_values, replace_source
from omicweave.core.splitting import FeatureSelection
from omicweave.io.genotypes.variants import argsort_by_genomic_position
from omicweave.parameters.preprocessing import IngestionParameters
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog


@dataclass(frozen=True, eq=False)
class AlleleCounts:
    """Per-feature counts of SNP alleles or gene mutations in a subset of subjects.

    Attributes
    ----------
    layer : Layer
        The layer restricted to the subset.
    call_counts : ndarray of shape (n_features,)
        Number of non-missing values.
    allele_counts : ndarray of shape (n_features,)
        Number of counted alleles, or of mutation carriers.
    """

    layer: Layer
    call_counts: np.ndarray
    allele_counts: np.ndarray

    @classmethod
    def from_subject_masks(
        cls, layer: Layer, subject_masks: np.ndarray
    ) -> tuple[list[Self], np.ndarray]:
        """Compute the counts of several subject subsets in one pass over the layer.

        Parameters
        ----------
        layer : Layer
            Input layer.
        subject_masks : ndarray of shape (n_subsets, n_subjects)
            Boolean mask of each subset.

        Returns
        -------
        counts : list of AlleleCounts
            One entry per subset, excluding subjects without values.
        has_value : ndarray of shape (n_subjects,)
            True for subjects with at least one non-missing value.
        """
        genotyped, has_value = layer.take(layer.observed_mask), np.zeros(len(layer.rows), bool)
        has_dosages = isinstance(layer.source, np.ndarray) and layer.source.dtype != np.int8
        dtype = np.float64 if has_dosages else np.float32  # avoids rounding in the sums
        weights = subject_masks[:, layer.observed_mask].astype(dtype)
        call_counts, allele_counts = np.zeros((2, len(subject_masks), layer.n_features), dtype)
        for chunk in genotyped.iter_chunks():
            values = genotyped.read(chunk)
            is_called = values == values
            has_value[layer.observed_mask] |= is_called.any(axis=1)
            allele_counts[:, chunk] = weights @ np.fmax(values, 0, out=values)
            np.copyto(values, is_called)
            call_counts[:, chunk] = weights @ values
        subsets = zip(subject_masks & has_value, call_counts, allele_counts, strict=True)
        return [cls(layer.take(subjects), *counts) for subjects, *counts in subsets], has_value

    @property
    def frequency(self) -> np.ndarray:
        """Minor allele frequency of each SNP, or mutation rate of each gene."""
        call_counts, allele_counts = self.call_counts.astype(np.float64), self.allele_counts
        if "counted_allele" not in self.layer.features:
            return allele_counts / np.maximum(call_counts, 1)
        minor_counts = np.minimum(allele_counts, 2 * call_counts - allele_counts)
        return minor_counts / np.maximum(2 * call_counts, 1)

    def get_call_rate_mask(self, min_call_rate: float) -> np.ndarray:
        """Return the mask of the features with a nonzero call rate of at least `min_call_rate`."""
        min_call_count = np.float64(min_call_rate * len(self.layer.rows))
        return (self.call_counts >= min_call_count) & (self.call_counts > 0)

    def select_variants(self, min_frequency: float, min_call_rate: float) -> FeatureSelection:
        """Select the non-constant features that meet both thresholds, and their minor alleles."""
        frequency, keep_mask = self.frequency, self.get_call_rate_mask(min_call_rate)
        keep_mask &= (frequency >= min_frequency) & (frequency > 0)
        if "counted_allele" not in self.layer.features:
            return FeatureSelection(keep_mask)
        swapped_variants = self.layer.features.index[self._get_allele_swap_mask(keep_mask)]
        return FeatureSelection(keep_mask, swapped_variants, frequency[keep_mask])

    def _get_allele_swap_mask(self, keep_mask: np.ndarray) -> np.ndarray:
        """Return the mask of the SNPs in `keep_mask` whose other allele is the minor allele.

        At a frequency of 0.5, the counted allele is the one that the first homozygote does not
        carry, because a PLINK .raw file names only one allele. Without a homozygote, it is the
        alphabetically first allele.
        """
        swap_mask = keep_mask & (self.allele_counts > self.call_counts)
        tie_mask = keep_mask & (self.allele_counts == self.call_counts)
        ties = self.layer.select_features(tie_mask)
        tie_swaps = np.array(ties.features["counted_allele"] > ties.features["other_allele"])
        for chunk in ties.iter_chunks():
            centered = np.nan_to_num(ties.read(chunk) - 1)
            homozygote = centered[(centered != 0).argmax(axis=0), np.arange(centered.shape[1])]
            tie_swaps[chunk] = np.where(homozygote == 0, tie_swaps[chunk], homozygote > 0)
        swap_mask[tie_mask] = tie_swaps
        return swap_mask


def filter_cohort_variants(
    layer: Layer, counts: AlleleCounts, min_frequency: float, min_call_rate: float
) -> Layer:
    """Apply the selection of `counts` to `layer`, and retain all variants for the folds."""
    selection = counts.select_variants(min_frequency, min_call_rate)
    if (swapped := selection.swapped_variants) is not None:  # the folds start from these alleles
        layer = swap_alleles(layer, swapped)
        selection = replace(selection, swapped_variants=swapped[:0])
    if isinstance(layer.source, np.ndarray):
        values = read_compact_values(layer.take(layer.observed_mask), allow_int8=True)
        layer = replace_source(layer, values)
    unfiltered = UnfilteredVariants(layer.features, layer.columns, min_frequency, min_call_rate)
    return replace(selection.apply_to_layer(layer), unfiltered=unfiltered)


def sort_and_deduplicate_variants(
    layer: Layer, layer_name: str, ingestion_log: IngestionLog
) -> Layer:
    """Drop duplicate variants and sort by genomic position, if it is annotated."""
    is_duplicate = layer.features.index.duplicated()
    reason = "duplicate variant"
    ingestion_log.record_dropped(layer_name, "features", is_duplicate.sum(), reason)
    layer = layer.select_features(~is_duplicate)
    if "position" not in layer.features:
        return layer
    return layer.select_features(argsort_by_genomic_position(layer.features))


def run_genotype_qc(
    layer: Layer,
    training_mask: np.ndarray,
    parameters: IngestionParameters,
    layer_name: str,
    ingestion_log: IngestionLog,
) -> Layer:
    """Apply call rate and allele frequency thresholds, and recode to minor allele counts.

    Recoding makes the results independent of the allele order in the file.

    Parameters
    ----------
    layer : Layer
        Input layer.
    training_mask : ndarray
        Boolean mask of the training subjects, of shape (n_subjects,).
    parameters : IngestionParameters
        Quality control and PCA parameters.
    layer_name : str
        Layer name, for messages and exclusion counts.
    ingestion_log : IngestionLog
        Log that receives exclusion counts, warnings and errors.

    Returns
    -------
    Layer
        The SNPs that pass in the training subjects, as counts of their minor allele. Subjects
        without calls are marked unobserved.

    Raises
    ------
    UserError
        If no SNP passes.
    """
    if isinstance(layer.source, np.ndarray) and layer.source.dtype != np.int8:
        layer = replace(layer, source=2 - (2 - layer.source))  # makes allele swaps exact
    [counts], has_call = AlleleCounts.from_subject_masks(layer, training_mask[None])
    min_frequency, min_call_rate = parameters.min_allele_frequency, parameters.min_call_rate
    filtered = filter_cohort_variants(layer, counts, min_frequency, min_call_rate)
    low_call_count = (~counts.get_call_rate_mask(min_call_rate)).sum()
    rare_count = layer.n_features - filtered.n_features - low_call_count
    for item_type, count, reason in (
        ("features", low_call_count, f"call rate below {min_call_rate:g}"),
        ("features", rare_count, f"minor allele frequency below {min_frequency:g}"),
        ("samples", (layer.observed_mask & ~has_call).sum(), "all values missing"),
    ):
        ingestion_log.record_dropped(layer_name, item_type, count, reason)
    if not filtered.n_features:
        raise UserError(
            f"Layer {layer_name!r}: none of its {layer.n_features:,} SNPs passes quality control "
            f"({low_call_count:,} fail on call rate); lower `ingestion.min_call_rate` or "
            "`ingestion.min_allele_frequency`."
        )
    return filtered.mask_subjects(~has_call)
