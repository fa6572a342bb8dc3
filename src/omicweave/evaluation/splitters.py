"""Conversion of scikit-learn splitters and index pairs to validated cross-validation splits."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit, check_cv

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.splitting import Split
from omicweave.evaluation.scoring import MIN_SCORED_SUBJECTS
from omicweave.preprocessing.ingestion.folds import (
    fit_fold_filters,
    make_predefined_splits,
    validate_training_set,
)

type IndexPairs = Iterable[tuple[ArrayLike, ArrayLike]]
type CustomFolds = Splitter | IndexPairs | pd.Series


class Splitter(Protocol):
    """A scikit-learn cross-validation splitter."""

    def split(self, X: Any, y: Any, groups: Any) -> IndexPairs:
        """Yield the training and test indices of each split."""


def make_custom_splits(cohort: Cohort, folds: CustomFolds) -> list[Split]:
    """Make splits from a splitter, fold labels, or (train, test) pairs of subject IDs or indices.

    Consecutive splits with disjoint test sets form one repeat, so that pooling the folds of a
    repeat never counts a subject twice. Unlabelled subjects are removed from the test sets.

    Parameters
    ----------
    cohort : Cohort
        Cohort with an outcome.
    folds : splitter, Series or iterable of (array-like, array-like)
        A splitter receives `cohort.target.compute_strata()` as `y`, and `cohort.groups`. A Series
        has fold labels, indexed by subject ID.

    Returns
    -------
    list of Split
        Splits with fitted filters.

    Raises
    ------
    UserError
        If a split has a subject or a group on both sides, has the test set of an earlier one, or
        has too few subjects to tune on, or if a repeat has too few subjects to score. Also if
        `folds` depends on the row order and `cohort.is_reindexed`.
    """
    splits: list[Split] = []
    test_sets, tested_mask, repeat, fold = set[bytes](), np.zeros(len(cohort), bool), 0, 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        for index, (train, test) in enumerate(_iter_index_pairs(cohort, folds)):
            location = f"folds: in split {index}"
            _validate_disjoint(cohort, train, test, location)
            if not len(test := test[cohort.target.labelled_mask[test]]):
                continue
            if test.tobytes() in test_sets:
                raise UserError(
                    f"{location}, the test set is that of an earlier split, which would narrow the "
                    "confidence intervals; remove it, or use a k-fold splitter."
                )
            test_sets.add(test.tobytes())
            validate_training_set(cohort, train, location)
            if tested_mask[test].any():
                _validate_repeat(cohort, tested_mask, repeat)
                tested_mask[:], repeat, fold = False, repeat + 1, 0
            splits.append(Split(repeat, fold, train, test))
            tested_mask[test], fold = True, fold + 1
    _validate_repeat(cohort, tested_mask, repeat)
    return fit_fold_filters(cohort, splits)


def _iter_index_pairs(
    cohort: Cohort, folds: CustomFolds
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield sorted, non-negative indices. Splitters are lazy, as LeavePOut has too many splits."""
    if isinstance(folds, pd.Series):
        splits = make_predefined_splits(cohort, _align_fold_labels(cohort, folds), "folds")
        yield from ((split.train, split.test) for split in splits)
        return
    if isinstance(folds, PredefinedSplit | TimeSeriesSplit):
        _validate_row_order(cohort)
    if isinstance(folds, PredefinedSplit) and len(folds.test_fold) != len(cohort):
        raise UserError(
            f"folds: test_fold has {len(folds.test_fold)} entries; expected one for each of the "
            f"{len(cohort)} `cohort.subjects`, in their order."
        )
    indices, strata = np.arange(len(cohort)), cohort.target.compute_strata()
    try:
        for train, test in check_cv(folds).split(indices[:, None], strata, cohort.groups):
            yield _resolve_indices(cohort, train, folds), _resolve_indices(cohort, test, folds)
    except UserError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        raise UserError(
            f"folds: {' '.join(str(error).split()).rstrip('.')}. Pass an int, a splitter or "
            f"(train, test) indices valid for the {len(cohort)} `cohort.subjects`."
        ) from error


def _resolve_indices(cohort: Cohort, subjects: Any, folds: CustomFolds) -> np.ndarray:
    """Convert one side of a split, as subject IDs, indices or a mask, to sorted indices."""
    subjects = list(subjects)
    if all(isinstance(subject, str) for subject in subjects):
        indices = cohort.subjects.get_indexer(subjects)
        if len(unknown := np.array(subjects, object)[indices < 0]):
            raise UserError(
                f"folds: {format_examples(unknown)} are not in `cohort.subjects`; remove them."
            )
        return np.sort(indices)
    if not hasattr(folds, "split"):
        _validate_row_order(cohort)
    return np.sort(np.arange(len(cohort))[subjects])


def _align_fold_labels(cohort: Cohort, folds: pd.Series) -> np.ndarray:
    """Return each subject's label as a string; "" for NaN and, as in PredefinedSplit, for -1."""
    folds = folds.set_axis(folds.index.astype(str))
    counts = folds.index.value_counts().reindex(cohort.subjects.astype(str), fill_value=0)
    if len(unmatched := counts.index[counts != 1]):
        raise UserError(
            f"folds: the subjects {format_examples(unmatched)} are missing from the index of the "
            "Series, or repeated in it; index the fold labels by subject ID."
        )
    labels = folds.loc[counts.index]
    return np.where(labels.isna() | labels.isin([-1]), "", labels.astype(str)).astype(object)


def _validate_row_order(cohort: Cohort) -> None:
    if cohort.is_reindexed:
        raise UserError(
            "folds: row indices are ambiguous, because cohort_from_frames sorted or omitted rows "
            "of the subject table. Pass a Series of fold labels indexed by subject ID, or (train, "
            "test) lists of subject IDs as strings."
        )


def _validate_disjoint(cohort: Cohort, train: np.ndarray, test: np.ndarray, location: str) -> None:
    if (is_repeated := np.bincount(np.r_[train, test], minlength=len(cohort)) > 1).any():
        raise UserError(
            f"{location}, the subjects {format_examples(cohort.subjects[is_repeated])} occur more "
            "than once; list each subject once, in either the training or the test set."
        )
    if len(related := test[np.isin(cohort.groups[test], cohort.groups[train])]):
        raise UserError(
            f"{location}, the test subjects {format_examples(cohort.subjects[related])} share a "
            "group with training subjects; use a group splitter, such as StratifiedGroupKFold."
        )


def _validate_repeat(cohort: Cohort, tested_mask: np.ndarray, repeat: int) -> None:
    outcome = cohort.target.take(tested_mask)
    has_variation = len(np.unique(outcome.values)) > 1
    has_events = outcome.events is None or outcome.events.any()
    if tested_mask.sum() < MIN_SCORED_SUBJECTS or not has_variation or not has_events:
        raise UserError(
            f"folds: repeat {repeat} tests {tested_mask.sum()} labelled subjects; scoring requires "
            f"{MIN_SCORED_SUBJECTS} or more, with different outcomes (for survival, with an "
            "event). Use larger or stratified test sets."
        )
