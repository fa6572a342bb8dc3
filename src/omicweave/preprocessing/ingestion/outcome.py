"""Parsing of the outcome from the subject table."""

from collections import Counter
from difflib import SequenceMatcher

import numpy as np

from omicweave.core.cohort import Outcome, OutcomeKind
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.parameters.preprocessing import OutcomeParameters
from omicweave.preprocessing.ingestion.cell_values import (
    format_label_counts,
    match_labels,
    normalize_label,
)
from omicweave.preprocessing.ingestion.identifiers import argsort_natural
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog
from omicweave.preprocessing.ingestion.subject_table import SubjectTable

MAX_CLASSES = 20
MAX_TYPO_COUNT = 2

OUTCOME_PARAMETER_KEY = "study.outcome"
_EVENT_LABELS = (True, "dead", "deceased", "died", "death", "event", "1:deceased")
_CENSORED_LABELS = (False, "alive", "living", "censored", "0:living")
_CASE_LABELS = ("case", "positive", "pos", "high", "affected", "disease", "responder")
_CONTROL_LABELS = ("control", "negative", "neg", "low", "unaffected", "healthy", "normal")

ClassLabels = dict[str, list[bool | str]]


def read_outcome(table: SubjectTable, parameters: OutcomeParameters) -> Outcome:
    """Parse a binary, multiclass, continuous or survival outcome.

    Parameters
    ----------
    table : SubjectTable
        Subject table.
    parameters : OutcomeParameters
        Outcome columns and labels. The kind is inferred if it is not set.

    Returns
    -------
    Outcome
        The outcome, with NaN for unlabelled subjects.

    Raises
    ------
    UserError
        If the outcome is constant, its kind or labels are ambiguous, or a label is a likely typo.
    """
    if parameters.is_survival:
        return _read_survival_outcome(table, parameters)
    (column,) = parameters.columns
    location = table.format_error_location(column)
    cells = _read_labels(table, column, parameters)
    kind = parameters.kind or _infer_kind(table, column, cells, parameters)
    if kind == "continuous":
        values = table.parse_numeric(column, OUTCOME_PARAMETER_KEY, parameters.ignore)
        if len(np.unique(values[~np.isnan(values)])) < 2:
            raise UserError(
                f"{location}: the outcome is constant; check `{OUTCOME_PARAMETER_KEY}`."
            )
        return Outcome(kind, values, name=column)
    if kind == "binary":
        classes = _resolve_binary_classes(location, table.ingestion_log, cells, parameters)
    else:
        classes = parameters.classes or {label: [label] for label in _get_levels(cells)}
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UserError(
                f"{location}: expected 2 to {MAX_CLASSES} classes, got {len(classes)} "
                f"({format_label_counts(cells)}); merge them with `classes`, or change `kind`."
            )
    values = _encode_classes(location, table.ingestion_log, cells, classes)
    kind = "binary" if len(classes) == 2 else kind
    return Outcome(kind, values, tuple(classes), name=column)


def _read_labels(table: SubjectTable, column: str, parameters: OutcomeParameters) -> np.ndarray:
    cells = table.parse_labels(column, OUTCOME_PARAMETER_KEY)
    cells[match_labels(cells, parameters.ignore)] = ""
    if not cells.any():
        location = table.format_error_location(column)
        raise UserError(f"{location}: no subject with data has a value in this column.")
    return cells


def _get_levels(cells: np.ndarray) -> list[str]:
    levels = list(set(cells) - {""})
    return [levels[i] for i in argsort_natural(levels)]


def _infer_kind(
    table: SubjectTable, column: str, cells: np.ndarray, parameters: OutcomeParameters
) -> OutcomeKind:
    if parameters.classes:
        return "multiclass"
    if parameters.positive or parameters.negative or len(_get_levels(cells)) <= 2:
        return "binary"
    if not table.is_numeric(column, OUTCOME_PARAMETER_KEY):
        return "multiclass"
    if len(_get_levels(cells)) <= 6:
        location = table.format_error_location(column)
        raise UserError(
            f"{location}: its values ({format_label_counts(cells)}) may be classes or "
            f"measurements; set `{OUTCOME_PARAMETER_KEY}.kind`."
        )
    return "continuous"


def _resolve_binary_classes(
    location: str, ingestion_log: IngestionLog, cells: np.ndarray, parameters: OutcomeParameters
) -> ClassLabels:
    """Return the labels of the negative class and of the positive class, in that order."""
    levels = np.array(_get_levels(cells), object)
    positive, negative = parameters.positive, parameters.negative
    if not positive and not negative:
        if len(levels) != 2:
            raise _make_label_error(location, cells, "expected 2 labels for a binary outcome")
        is_control = match_labels(levels, _CENSORED_LABELS + _CONTROL_LABELS)
        is_case = match_labels(levels, _EVENT_LABELS + _CASE_LABELS)
        if sorted(map(normalize_label, levels)) == ["1", "2"]:  # PLINK phenotype coding
            positive = ["2"]
        elif is_control.sum() == 1:
            positive = list(levels[~is_control])
        elif is_case.sum() == 1:
            positive = list(levels[is_case])
        else:
            positive = [min(levels, key=lambda level: (cells == level).sum())]
            ingestion_log.warn(
                f"{location}: the rarer label, {positive[0]!r}, is used as the "
                f"positive class. Set `{OUTCOME_PARAMETER_KEY}.positive` to choose."
            )
    other_labels = list(levels[~match_labels(levels, positive or negative or [])])
    rare_labels = [label for label in other_labels if (cells == label).sum() <= MAX_TYPO_COUNT]
    if not (positive and negative) and rare_labels and len(other_labels) > 1:
        raise _make_label_error(location, cells, f"{format_examples(rare_labels)} may be misspelt")
    class_labels = [negative or other_labels, positive or other_labels]
    class_names = [
        "/".join(levels[match_labels(levels, labels)]) or format_examples(labels)
        for labels in class_labels
    ]
    if class_names[0] == class_names[1]:
        raise _make_label_error(location, cells, "`positive` and `negative` must differ")
    return dict(zip(class_names, class_labels, strict=True))


def _encode_classes(
    location: str, ingestion_log: IngestionLog, cells: np.ndarray, classes: ClassLabels
) -> np.ndarray:
    class_masks = np.array([match_labels(cells, labels) for labels in classes.values()])
    if (is_ambiguous := class_masks.sum(axis=0) > 1).any():
        overlap = format_examples(set(cells[is_ambiguous]))
        raise UserError(f"{OUTCOME_PARAMETER_KEY}: {overlap} is listed in two classes.")
    for (name, labels), class_mask in zip(classes.items(), class_masks, strict=True):
        if not class_mask.any():
            other_classes = format_examples(set(classes) - {name})
            expected = format_examples(labels) or f"another label than {other_classes}"
            raise _make_label_error(location, cells, f"no subject has {expected}")
    is_unlisted = ~class_masks.any(axis=0) & (cells != "")
    listed_labels = [x for labels in classes.values() for x in labels if isinstance(x, str)]
    for label, count in Counter(cells[is_unlisted]).items():
        for listed in listed_labels:
            is_suspect = count <= MAX_TYPO_COUNT or not match_labels(cells, [listed]).any()
            if is_suspect and _is_likely_typo(label, listed):
                raise _make_label_error(location, cells, f"{label!r} or {listed!r} may be misspelt")
    if is_unlisted.any():
        ingestion_log.warn(
            f"{location}: subjects whose label is in no class are treated as unlabelled "
            f"({format_label_counts(cells[is_unlisted])})."
        )
    return np.where(class_masks.any(axis=0), class_masks.argmax(axis=0), np.nan)


def _is_likely_typo(actual: str, expected: str) -> bool:
    """Return whether two labels differ by a typo in one word, unlike "stage i" and "stage x"."""
    words = [normalize_label(label).split() for label in (actual, expected)]
    mismatches = [pair for pair in zip(*words, strict=False) if pair[0] != pair[1]]
    if len(words[0]) != len(words[1]) or len(mismatches) != 1:
        return False
    typed, intended = mismatches[0]
    is_word = (typed + intended).isalpha() and max(len(typed), len(intended)) >= 4
    return is_word and SequenceMatcher(None, typed, intended).ratio() >= 0.75


def _make_label_error(location: str, cells: np.ndarray, reason: str) -> UserError:
    min_count = min(Counter(cells[cells != ""]).values())
    note = "; the rarest label is too rare for any folds" if min_count <= MAX_TYPO_COUNT else ""
    return UserError(
        f"{location}: {reason} (the counts are {format_label_counts(cells)}{note}); correct "
        "the file, or list the labels under `positive`, `negative` or `ignore` in "
        f"`{OUTCOME_PARAMETER_KEY}`."
    )


def _read_survival_outcome(table: SubjectTable, parameters: OutcomeParameters) -> Outcome:
    time_column, event_column = parameters.columns
    times = table.parse_numeric(time_column, OUTCOME_PARAMETER_KEY)
    cells = _read_labels(table, event_column, parameters)
    events = match_labels(cells, parameters.positive or _EVENT_LABELS)
    censored = (cells != "") & ~events
    if parameters.negative or not parameters.positive:
        censored = match_labels(cells, parameters.negative or _CENSORED_LABELS)
    is_unrecognized = ~events & ~censored & (cells != "")
    if not events.any() or (not parameters.positive and is_unrecognized.any()):
        raise UserError(
            f"{table.format_error_location(event_column)}: cannot identify the event labels among "
            f"{format_label_counts(cells)}; list their labels under "
            f"`{OUTCOME_PARAMETER_KEY}.positive`."
        )
    if (is_negative := times < 0).any():
        table.ingestion_log.warn(
            f"{table.format_error_location(time_column)}: {is_negative.sum()} negative follow-up "
            "times are treated as missing."
        )
    observed_mask = (events | censored) & (times >= 0)
    times = np.where(observed_mask, times, np.nan)
    return Outcome("survival", times, events=1.0 * (events & observed_mask), name=time_column)
