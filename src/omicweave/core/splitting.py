"""Cross-validation splits, and stratified group k-fold assignment."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from omicweave.core.alleles import swap_alleles
from omicweave.core.cohort import Cohort
from omicweave.core.layer import Layer
from omicweave.core.storable import Storable

Seed = int | list[int]
SWAP_ROUND_COUNT = 8
MAX_MISSINGNESS_PATTERNS = 32
"""Rarer patterns are merged into one, which bounds the memory use."""


@dataclass(frozen=True, eq=False)
class FeatureSelection(Storable):
    """The variant filter, allele coding and loadings of a layer, fitted on a cohort or a fold."""

    keep_mask: np.ndarray
    """Boolean mask over the features of `Layer.get_unfiltered()`."""
    swapped_variants: pd.Index | None = None
    """The SNPs whose minor allele is the other allele of the input layer."""
    allele_frequencies: np.ndarray | None = None
    """The frequency of each selected SNP's counted allele."""
    loadings: pd.DataFrame | None = None
    """The principal component loadings of the SNPs."""

    def apply_to_layer(self, layer: Layer) -> Layer:
        """Return `layer` with the selected features, allele coding and loadings."""
        layer = layer.get_unfiltered().select_features(self.keep_mask)
        if self.swapped_variants is None:
            return layer
        layer = swap_alleles(layer, self.swapped_variants)
        features = layer.features.assign(frequency=self.allele_frequencies)
        return replace(layer, features=features, loadings=self.loadings)


@dataclass(frozen=True, eq=False)
class Split(Storable):
    """One cross-validation fold, with the preprocessing fitted on its training set.

    Code that fits on a fold must get its data from `split_cohort` or `apply_to_cohort`.

    Attributes
    ----------
    repeat, fold : int
        The repeat and fold numbers.
    train, test : ndarray
        The subjects' indices in the cohort.
    """

    repeat: int
    fold: int
    train: np.ndarray
    test: np.ndarray
    feature_selections: dict[str, FeatureSelection] | None = None
    """The selections by layer name. A layer without an entry is used unchanged."""
    principal_components: pd.DataFrame | None = None
    """Every subject's principal components under this fold's loadings."""

    def apply_to_cohort(self, cohort: Cohort) -> Cohort:
        """Return all subjects with this fold's features, allele coding and principal components."""
        layers = dict(cohort.layers)
        for name, selection in (self.feature_selections or {}).items():
            layers[name] = selection.apply_to_layer(layers[name])
            if not layers[name].n_features:
                del layers[name]
        components = {} if self.principal_components is None else self.principal_components
        return replace(cohort, layers=layers, covariates=cohort.covariates.assign(**components))

    def split_cohort(self, cohort: Cohort) -> tuple[Cohort, Cohort]:
        """Return the training and test subsets of `apply_to_cohort(cohort)`."""
        fold_cohort = self.apply_to_cohort(cohort)
        return fold_cohort.take(self.train), fold_cohort.take(self.test)

    def derive_seed(self, study_seed: int) -> int:
        """Derive a per-fold seed, so that initialization noise averages out over the folds."""
        entropy = np.random.SeedSequence([study_seed, self.repeat, self.fold])
        return int(entropy.generate_state(1)[0])

    def drop_feature_selection(self) -> Split:
        """Return the split with only its subject indices, as stored in results."""
        return Split(self.repeat, self.fold, self.train, self.test)

    @property
    def feature_key(self) -> str:
        """A hash that is equal for splits of a cohort that select the same features."""
        masks = [
            name.encode() + selection.keep_mask.tobytes()
            for name, selection in (self.feature_selections or {}).items()
        ]
        return hashlib.sha256(b"".join(masks)).hexdigest()

    def get_allele_signs(self, features: pd.DataFrame) -> np.ndarray:
        """Return -1 for each (`layer`, `feature`) row whose alleles the fold swaps, else 1."""
        signs = np.ones(len(features), np.int64)
        for name, selection in (self.feature_selections or {}).items():
            if selection.swapped_variants is not None:
                swapped = features["feature"].isin(selection.swapped_variants)
                signs[(features["layer"] == name) & swapped] = -1
        return signs


def assign_folds(cohort: Cohort, n_folds: int, seed: Seed) -> np.ndarray:
    """Assign groups of subjects to folds, stratified by outcome and missingness pattern.

    Parameters
    ----------
    cohort : Cohort
        The subjects. Members of a group in `cohort.groups` get the same fold.
    n_folds : int
        The number of folds.
    seed : int or list of int
        The random seed.

    Returns
    -------
    folds : ndarray of shape (n_subjects,)
        Fold indices in [0, n_folds).
    """
    strata = cohort.outcome.compute_strata() if cohort.outcome else np.zeros(len(cohort), np.int64)
    group_codes, stratum_codes = _factorize(cohort.groups), _factorize(strata)
    patterns = _merge_rare_codes(_factorize(np.column_stack([strata < 0, cohort.observed_mask])))
    rng = np.random.default_rng(seed)
    stratum_counts = _count_cooccurrences(group_codes, stratum_codes)
    folds = _assign_groups_greedily(stratum_counts, n_folds, rng)

    swap_classes = _factorize(stratum_counts)
    # Large groups, such as sites, rarely have equal stratum counts, so they form one swap class.
    is_rare = np.bincount(swap_classes)[swap_classes] < n_folds
    swap_classes[(stratum_counts.sum(axis=1) > 1) & is_rare] = -1
    weighted_counts = stratum_counts * np.sqrt(len(cohort) / stratum_counts.sum(axis=0))
    counts = np.hstack([weighted_counts, _count_cooccurrences(group_codes, patterns)])
    _balance_folds_by_swapping(folds, swap_classes, counts, rng)
    return folds[group_codes]


def make_inner_splits(
    cohort: Cohort, n_folds: int, seed: Seed
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the (training, validation) indices of each non-empty fold of `assign_folds`."""
    folds = assign_folds(cohort, n_folds, seed)
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]


def _assign_groups_greedily(
    counts: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign each group, largest first, to the fold with the minimum count in its strata."""
    sizes = counts.sum(axis=1)
    order = np.lexsort((rng.random(len(sizes)), counts.argmax(axis=1), -sizes))
    weighted_counts = counts / counts.sum(axis=0)  # upweights rare strata
    fold_counts, fold_sizes = np.zeros((n_folds, counts.shape[1])), np.zeros(n_folds)
    folds = np.empty(len(sizes), np.int64)
    for group in order:
        fold = folds[group] = np.argmin(fold_counts @ weighted_counts[group] + 1e-9 * fold_sizes)
        fold_counts[fold] += counts[group]
        fold_sizes[fold] += sizes[group]
    return folds


def _balance_folds_by_swapping(
    folds: np.ndarray, swap_classes: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> None:
    """Swap, in place, random pairs of groups of one swap class if that balances `counts`."""
    fold_sums = np.zeros((folds.max() + 1, counts.shape[1]))
    np.add.at(fold_sums, folds, counts)

    def compute_swap_cost(group: np.ndarray, partner: np.ndarray) -> np.ndarray:
        """Compute half the change in the sum of squared `fold_sums` that a swap causes."""
        delta = counts[partner] - counts[group]
        return (delta * (fold_sums[folds[group]] - fold_sums[folds[partner]] + delta)).sum(axis=-1)

    for _ in range(SWAP_ROUND_COUNT):
        order = np.lexsort((rng.random(len(swap_classes)), swap_classes))
        pairs = np.column_stack([order[:-1], order[1:]])[np.diff(swap_classes[order]) == 0]
        for group, partner in rng.permutation(pairs[compute_swap_cost(*pairs.T) < 0]):
            if compute_swap_cost(group, partner) < 0:
                delta = counts[partner] - counts[group]
                fold_sums[folds[group]] += delta
                fold_sums[folds[partner]] -= delta
                folds[[group, partner]] = folds[[partner, group]]


def _factorize(rows: np.ndarray) -> np.ndarray:
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _merge_rare_codes(codes: np.ndarray) -> np.ndarray:
    """Renumber `codes` by descending frequency, capped at `MAX_MISSINGNESS_PATTERNS`."""
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(ranks, MAX_MISSINGNESS_PATTERNS)[codes]


def _count_cooccurrences(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return counts
