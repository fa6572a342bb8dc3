"""Cross-validation splits, with filters, alleles and PCA refitted on each training set."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import UnfilteredVariants
from omicweave.core.splitting import FeatureSelection, Split, assign_folds
from omicweave.preprocessing.ingestion.cell_values import format_label_counts, match_labels
from omicweave.preprocessing.ingestion.identifiers import argsort_natural
from omicweave.preprocessing.ingestion.principal_components import (
    compute_principal_components,
    fit_pca_loadings,
    select_pca_layer,
)
from omicweave.preprocessing.ingestion.variant_qc import AlleleCounts

MIN_INNER_FOLDS = 3
"""Minimum number of groups per class in a training set, for inner cross-validation."""
MIN_SUBJECTS = 10
TRAIN_LABELS, TEST_LABELS = ("train", "training"), ("test", "testing")


def fit_fold_filters(cohort: Cohort, splits: Sequence[Split]) -> list[Split]:
    """Fit feature filters, counted alleles and PCA on the training set of each split.

    The counts for all splits come from one pass over each layer.

    Parameters
    ----------
    cohort : Cohort
        Input cohort.
    splits : Sequence[Split]
        Cross-validation splits.

    Returns
    -------
    list[Split]
        The splits with `feature_selections` and, if the cohort has PCA loadings,
        `principal_components`.
    """
    subject_masks = np.zeros((len(splits), len(cohort)), bool)
    for subject_mask, split in zip(subject_masks, splits, strict=True):
        subject_mask[split.train] = True
    selections: list[dict[str, FeatureSelection]] = [{} for _ in splits]
    for name, layer in cohort.layers.items():
        fold_counts, _ = AlleleCounts.from_subject_masks(layer.get_unfiltered(), subject_masks)
        for by_layer, counts in zip(selections, fold_counts, strict=True):
            if selection := _select_features(counts, layer.unfiltered):
                by_layer[name] = selection
    splits = [replace(split, feature_selections=selections[k]) for k, split in enumerate(splits)]
    for layer in cohort.layers.values():
        if layer.unfiltered and layer.loadings is not None:
            return [_fit_fold_pca(cohort, split, layer.loadings.shape[1]) for split in splits]
    return splits


def _select_features(
    counts: AlleleCounts, variants: UnfilteredVariants | None
) -> FeatureSelection | None:
    """Apply quality control to `variants`; in other layers, drop features without values."""
    if variants is None:
        keep_mask = counts.call_counts > 0
        return FeatureSelection(keep_mask) if keep_mask.any() and not keep_mask.all() else None
    selection = counts.select_variants(variants.min_frequency, variants.min_call_rate)
    if (frequencies := selection.allele_frequencies) is None:
        return selection
    return replace(selection, allele_frequencies=frequencies.astype(np.float32))  # stored per fold


def _fit_fold_pca(cohort: Cohort, split: Split, component_count: int) -> Split:
    fold_layers = split.apply_to_cohort(cohort).layers.items()
    layers = {name: layer for name, layer in fold_layers if cohort.layers[name].unfiltered}
    name = select_pca_layer(layers)
    loadings = fit_pca_loadings(layers[name].take(split.train), component_count)
    scores = compute_principal_components(layers[name], loadings).set_axis(cohort.subjects)
    selections = dict(split.feature_selections or {})
    selections[name] = replace(selections[name], loadings=loadings)
    return replace(split, feature_selections=selections, principal_components=scores)


def make_folds(cohort: Cohort, folds: int = 5, repeats: int = 1, seed: int = 0) -> list[Split]:
    """Make repeated group k-fold splits, stratified by outcome and missingness pattern.

    Parameters
    ----------
    cohort : Cohort
        Input cohort.
    folds : int, default=5
        Number of folds.
    repeats : int, default=1
        Number of repeats.
    seed : int, default=0
        Random seed.

    Returns
    -------
    list[Split]
        `folds * repeats` splits with fitted filters.

    Raises
    ------
    UserError
        If the cohort is too small for `folds`.
    """
    return fit_fold_filters(cohort, make_stratified_splits(cohort, folds, repeats, seed))


def make_stratified_splits(cohort: Cohort, folds: int, repeats: int, seed: int) -> list[Split]:
    """Make the splits of `make_folds`, without fitted filters."""
    validate_fold_count(cohort, folds)
    return [
        split
        for repeat in range(repeats)
        for split in _build_splits(cohort, assign_folds(cohort, folds, [seed, repeat]), repeat)
    ]


def validate_fold_count(cohort: Cohort, folds: int) -> None:
    """Raise `UserError` if `folds` leaves a test set or an inner fold without a class."""
    subject_counts, group_counts = _count_classes(cohort, _get_labelled_mask(cohort))
    details = _format_class_counts(subject_counts, group_counts)
    if (subject_count := sum(subject_counts.values())) < MIN_SUBJECTS:
        raise UserError(
            f"Expected at least {MIN_SUBJECTS} subjects with data and an outcome, got "
            f"{subject_count} ({details})."
        )
    n = min(group_counts.values())  # groups in the rarest class
    valid_fold_counts = [k for k in range(2, n + 1) if n - math.ceil(n / k) >= MIN_INNER_FOLDS]
    if folds not in valid_fold_counts:
        hint = "no number of folds is possible; correct, merge or `ignore` the rare labels"
        if valid_fold_counts:
            max_folds = valid_fold_counts[-1]
            hint = f"at most {max_folds} folds are possible; set `evaluation.folds: {max_folds}`"
        raise UserError(
            f"Too few subjects for {folds} folds: {details}. "
            f"With {MIN_INNER_FOLDS} inner folds in each training set, {hint}."
        )


def get_training_mask(labels: np.ndarray) -> np.ndarray:
    """Return the mask of the subjects labelled "train", or of all if there are none.

    The cohort's filters and scales are fitted on these subjects.
    """
    is_train = match_labels(labels, TRAIN_LABELS)
    return is_train if is_train.any() else np.ones(len(labels), bool)


def make_predefined_splits(cohort: Cohort, labels: np.ndarray, error_location: str) -> list[Split]:
    """Make splits from a column of fold labels, or of "train" and "test".

    Parameters
    ----------
    cohort : Cohort
        Input cohort.
    labels : ndarray of shape (n_subjects,)
        Fold label of each subject. A subject labelled "" is never tested.
    error_location : str
        File and column, for error messages.

    Returns
    -------
    list[Split]
        One split per fold label, or a single train/test split, without fitted filters.

    Raises
    ------
    UserError
        If the labels are invalid, a group spans folds, or a training set has too few groups in a
        class.
    """
    is_test, is_train = match_labels(labels, TEST_LABELS), match_labels(labels, TRAIN_LABELS)
    is_fixed = is_test.any() or is_train.any()
    labels = np.where(is_test, TEST_LABELS[0], np.where(is_train, TRAIN_LABELS[0], labels))
    levels = list(set(labels[_get_labelled_mask(cohort)]) - {""})
    if len(levels) < 2 or (is_fixed and (~is_test & ~is_train & (labels != "")).any()):
        raise UserError(
            f"{error_location}: `fold_column`: expected two or more fold labels, or only `train` "
            f"and `test`; got {format_label_counts(labels)}."
        )
    folds = pd.Index([levels[i] for i in argsort_natural(levels)]).get_indexer(labels)
    assignments = pd.DataFrame({"group": cohort.groups, "fold": folds})[folds >= 0]
    spans_folds = assignments.groupby("group")["fold"].transform("nunique") > 1
    if len(conflicting_rows := assignments.index[spans_folds]):
        raise UserError(
            f"{error_location}: {format_examples(cohort.subjects[conflicting_rows])} belong to a "
            "`study.group` that spans several folds; keep each group in one fold."
        )
    splits = _build_splits(cohort, folds, 0)[: 1 if is_fixed else None]  # test sorts before train
    for fold_index, split in enumerate(splits):
        test_groups = cohort.groups[folds == fold_index]  # labelled or not
        train = split.train[~np.isin(cohort.groups[split.train], test_groups)]
        splits[fold_index] = replace(split, train=train)
        location = f"{error_location}: with {labels[split.test[0]]!r} held out"
        validate_training_set(cohort, train, location)
    return splits


def validate_training_set(cohort: Cohort, train: np.ndarray, error_location: str) -> None:
    """Raise `UserError` if the subjects `train` have too few groups of a class for inner folds."""
    subject_counts, group_counts = _count_classes(cohort, train)
    if min(group_counts.values()) < MIN_INNER_FOLDS:
        raise UserError(
            f"{error_location}, training has {_format_class_counts(subject_counts, group_counts)}; "
            f"its {MIN_INNER_FOLDS} inner folds need {MIN_INNER_FOLDS} of each."
        )


def _get_labelled_mask(cohort: Cohort) -> np.ndarray:
    return cohort.outcome.labelled_mask if cohort.outcome else np.ones(len(cohort), bool)


def _build_splits(cohort: Cohort, folds: np.ndarray, repeat: int) -> list[Split]:
    """Test labelled subjects only; unlabelled ones train unless their group is tested."""
    labelled, splits = _get_labelled_mask(cohort), []
    for fold_index, fold in enumerate(np.unique(folds[labelled & (folds >= 0)])):
        test = labelled & (folds == fold)
        train = ~np.isin(cohort.groups, cohort.groups[test]) & ((folds >= 0) | ~labelled)
        splits.append(Split(repeat, fold_index, np.flatnonzero(train), np.flatnonzero(test)))
    return splits


def _count_classes(cohort: Cohort, subset: np.ndarray) -> tuple[dict[str, int], dict[str, int]]:
    """Count the subjects and the groups of each class that all splits must contain."""
    cohort = cohort.take(subset)
    outcome, class_masks = cohort.outcome, {"subjects": _get_labelled_mask(cohort)}
    if outcome and outcome.is_categorical:
        class_masks = {repr(name): outcome.values == k for k, name in enumerate(outcome.classes)}
    group_counts = {name: len(np.unique(cohort.groups[mask])) for name, mask in class_masks.items()}
    subject_counts = {name: int(mask.sum()) for name, mask in class_masks.items()}
    if outcome and outcome.events is not None:
        events = outcome.events == 1
        n_events = int(events.sum())
        subject_counts = {"events": n_events, "censored": subject_counts["subjects"] - n_events}
        group_counts = {"events": len(np.unique(cohort.groups[events]))}
    return subject_counts, group_counts


def _format_class_counts(subject_counts: dict[str, int], group_counts: dict[str, int]) -> str:
    return ", ".join(
        f"{name} {count}"
        + (f" in {group_counts[name]} groups" if group_counts.get(name, count) < count else "")
        for name, count in subject_counts.items()
    )
