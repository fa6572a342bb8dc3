"""Intercept corrections for missingness patterns that are rare in the training data.

Mean imputation biases nonlinear models: if cases have extreme values, subjects without the layer
resemble controls. Layers are therefore masked in training subjects, and each missingness pattern
gets the offset that restores their mean prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.constants import golden

from omicweave.core.cohort import Cohort
from omicweave.core.storable import Storable
from omicweave.stats.likelihoods import Link

MAX_PATTERNS = 32
MIN_PATTERN_SUBJECTS, MAX_PATTERN_SUBJECTS = 20, 128
"""Subjects per pattern. With too few, the offset would mostly reflect their masked signal."""
LAYER_PENALTY, PAIR_PENALTY = 0.5, 2.0
"""Ridge penalties, in subjects, which make the coefficients identifiable."""
HALF_SHRINKAGE_SUBJECT_COUNT = 10
"""A term is halved if this many training subjects miss its layers: the model has fitted them."""
MAX_OFFSET_ITERATIONS = 50


@dataclass(frozen=True, eq=False)
class MissingnessOffsets(Storable):
    """Offset model with one term per missing layer and one per pair of missing layers."""

    layers: list[str]
    coefficients: np.ndarray
    """Shape (n_terms, n_outputs)."""

    @classmethod
    def fit(
        cls,
        cohort: Cohort,
        layers: list[str],
        decision_function: Callable[[Cohort], np.ndarray],
        link: Link,
        seed: int,
    ) -> Self | None:
        """Estimate the offsets by masking layers of the training subjects.

        Parameters
        ----------
        cohort : Cohort
            Labelled training subjects.
        layers : list of str
            Layers that the model uses.
        decision_function : callable
            Maps a cohort to scores of shape (n_outputs, n_subjects).
        link : Link
            Link function of the outcome.
        seed : int
            Seed for sampling patterns when there are more than `MAX_PATTERNS`.

        Returns
        -------
        MissingnessOffsets or None
            None with fewer than two layers or `MIN_PATTERN_SUBJECTS` subjects.
        """
        if len(layers) < 2 or len(cohort) < MIN_PATTERN_SUBJECTS:
            return None
        reference_scores = decision_function(cohort).T
        missing_mask = _get_missing_mask(cohort, layers)
        order = _get_low_discrepancy_order(reference_scores[:, 0])
        patterns = _make_patterns(len(layers), seed)
        # A subject is eligible for a pattern if it has all of the pattern's observed layers.
        eligible = ~(~patterns @ missing_mask[order].T)
        eligible &= eligible.cumsum(axis=1) <= MAX_PATTERN_SUBJECTS
        keep_mask = eligible.sum(axis=1) >= MIN_PATTERN_SUBJECTS
        patterns, eligible = patterns[keep_mask], eligible[keep_mask]
        pattern_indices, ranks = np.nonzero(eligible)
        subjects = order[ranks]
        masked = _mask_layers(cohort.take(subjects), layers, patterns[pattern_indices])
        masked_scores = decision_function(masked).T
        row_counts = eligible.sum(axis=1)
        offsets = _fit_calibration_offsets(
            reference_scores[subjects], masked_scores, row_counts, link
        )

        design = _encode_terms(patterns)
        is_main_effect = _encode_terms(np.eye(len(layers), dtype=bool)).any(axis=0)
        penalties = np.diag(np.where(is_main_effect, LAYER_PENALTY, PAIR_PENALTY))
        weighted_design = design.T * row_counts
        coef = np.linalg.solve(weighted_design @ design + penalties, weighted_design @ offsets)
        shrinkage = 1 + _encode_terms(missing_mask).sum(axis=0) / HALF_SHRINKAGE_SUBJECT_COUNT
        return cls(layers, coef / shrinkage[:, None])

    def compute_offsets(self, cohort: Cohort) -> np.ndarray:
        """Compute offsets of shape (n_outputs, n_subjects); 0 for complete subjects."""
        return (_encode_terms(_get_missing_mask(cohort, self.layers)) @ self.coefficients).T


def _fit_calibration_offsets(
    reference_scores: np.ndarray, masked_scores: np.ndarray, row_counts: np.ndarray, link: Link
) -> np.ndarray:
    """Fit one intercept offset per missingness pattern by fixed-point iteration.

    Adding the offset to `masked_scores` gives the mean prediction of `reference_scores`. Both have
    shape (n_rows, n_outputs) and are sorted by pattern; pattern i has `row_counts[i]` rows.
    """

    def compute_mean_scores(scores: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat(link.to_predictions(scores), row_counts.cumsum() - row_counts)
        return link.to_scores(sums / row_counts[:, None])

    expected_scores = compute_mean_scores(reference_scores)
    offsets = np.zeros_like(expected_scores)
    for _ in range(MAX_OFFSET_ITERATIONS):
        shifted_scores = masked_scores + offsets.repeat(row_counts, axis=0)
        offsets += expected_scores - compute_mean_scores(shifted_scores)
    return offsets


def _get_low_discrepancy_order(values: np.ndarray) -> np.ndarray:
    """Return a permutation whose prefixes cover the quantiles of `values` uniformly."""
    return np.argsort(values, kind="stable")[np.argsort(np.arange(len(values)) * golden % 1)]


def _make_patterns(n_layers: int, seed: int) -> np.ndarray:
    """Return masks of missing layers: all combinations, or a subset if there are too many.

    The subset has the patterns with one layer observed, none observed and one missing, plus a
    random sample.
    """
    if 2**n_layers <= MAX_PATTERNS:
        patterns = np.array(list(product([False, True], repeat=n_layers)))
    else:
        one_hot, rng = np.eye(n_layers, dtype=bool), np.random.default_rng(seed)
        sampled = rng.random((max(MAX_PATTERNS - 2 * n_layers - 1, 0), n_layers)) < 0.5
        patterns = np.unique(np.vstack([~one_hot, one_hot.any(axis=0), one_hot, sampled]), axis=0)
    return patterns[patterns.any(axis=1)]


def _encode_terms(missing_mask: np.ndarray) -> np.ndarray:
    """Return indicators of each missing layer and each pair of missing layers."""
    row_indices, column_indices = np.triu_indices(missing_mask.shape[1])
    return missing_mask[:, row_indices] & missing_mask[:, column_indices]


def _get_missing_mask(cohort: Cohort, layers: list[str]) -> np.ndarray:
    all_missing = np.ones(len(cohort), bool)
    masks = [
        ~cohort.layers[name].observed_mask if name in cohort.layers else all_missing
        for name in layers
    ]
    return np.column_stack(masks)


def _mask_layers(cohort: Cohort, layers: list[str], missing_mask: np.ndarray) -> Cohort:
    masked = {
        name: cohort.layers[name].mask_subjects(mask)
        for name, mask in zip(layers, missing_mask.T, strict=True)
    }
    return replace(cohort, layers=masked)
