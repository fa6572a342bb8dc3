"""Log and summary of the data read and excluded during ingestion."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.splitting import Split
from omicweave.core.storable import Storable

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class IngestionSummary(Storable):
    """Counts and feature names from an ingestion; contains no subject identifiers.

    Attributes
    ----------
    subject_row_count : int
        Number of rows in the subject table.
    layers : DataFrame
        One row per layer: layer, role, file, samples_read, subjects_used, features_read,
        features_kept, features_with_gene and scale.
    dropped : DataFrame
        One row per exclusion: source ("subjects" or a layer name), what (rows, subjects, samples or
        features), count and reason.
    warnings : list[str]
        Warning messages.
    """

    subject_row_count: int
    layers: pd.DataFrame
    dropped: pd.DataFrame
    warnings: list[str]


@dataclass
class IngestionLog:
    """Accumulator of counts, warnings and errors, so that one run reports all of them.

    Attributes
    ----------
    subject_row_count : int
        Number of rows in the subject table.
    layers : list[dict[str, Any]]
        Rows of `IngestionSummary.layers`.
    dropped : Counter[tuple[str, str, str]]
        Exclusion counts by (source, item type, reason).
    warnings : list[str]
        Unique warning messages.
    errors : list[UserError]
        Collected errors.
    """

    subject_row_count: int = 0
    layers: list[dict[str, Any]] = field(default_factory=list)
    dropped: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    errors: list[UserError] = field(default_factory=list)

    def record_dropped(self, source: str, item_type: str, count: Any, reason: str) -> None:
        """Record that `count` items of `item_type` were excluded from `source` for `reason`."""
        if count:
            self.dropped[source, item_type, reason] += int(count)

    def count_dropped(self, source: str, item_type: str) -> int:
        """Count the items of `item_type` excluded from `source`."""
        return sum(count for key, count in self.dropped.items() if key[:2] == (source, item_type))

    def warn(self, message: str) -> None:
        """Log and record `message` unless it is already recorded."""
        if message not in self.warnings:
            logger.warning(message)
            self.warnings.append(message)

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Catch and record a `UserError` raised in the `with` block."""
        try:
            yield
        except UserError as error:
            self.errors.append(error)

    def raise_collected_errors(self) -> None:
        """Raise one `UserError` that lists the collected errors, if there are any."""
        messages = list(dict.fromkeys(map(str, self.errors)))
        if len(messages) == 1:
            raise self.errors[0]
        if messages:
            raise UserError("\n- ".join([f"The cohort has {len(messages)} problems:", *messages]))

    def build_summary(self) -> IngestionSummary:
        """Build the summary, or raise the collected errors."""
        self.raise_collected_errors()
        rows = [(*key[:2], count, key[2]) for key, count in self.dropped.items()]
        dropped = pd.DataFrame(rows, columns=["source", "what", "count", "reason"])
        layers = pd.DataFrame(self.layers)
        return IngestionSummary(self.subject_row_count, layers, dropped, self.warnings)


def format_ingestion_summary(
    cohort: Cohort, splits: list[Split], ingestion_summary: IngestionSummary
) -> str:
    """Format layer sizes, missingness patterns and exclusion counts as plain text."""
    complete_count = int(cohort.complete_mask.sum())
    layers = ingestion_summary.layers[["layer", "role", "scale"]].assign(
        subjects=_format_fractions(ingestion_summary.layers, "subjects_used", "samples_read"),
        features=_format_fractions(ingestion_summary.layers, "features_kept", "features_read"),
    )
    sections = [
        f"{cohort.name}: {len(cohort):,} subjects, {complete_count:,} with all layers and "
        f"{len(cohort) - complete_count:,} with some. Splits: {len(splits)}.",
        layers.sort_values("layer").to_string(index=False),
        _count_missingness_patterns(cohort).to_string(index=False),
    ]
    dropped = [
        f"{count:>9,}  {source}, {item_type}: {reason}"
        for source, item_type, count, reason in ingestion_summary.dropped.itertuples(index=False)
    ]
    return "\n\n".join(sections + ["\n".join(["Excluded:", *dropped])] * bool(dropped))


def _format_fractions(layers: pd.DataFrame, numerator: str, denominator: str) -> list[str]:
    return [f"{used:,} of {read:,}" for used, read in layers[[numerator, denominator]].to_numpy()]


def _count_missingness_patterns(cohort: Cohort) -> pd.DataFrame:
    counts = pd.DataFrame({"subjects": 1}, index=pd.Index(cohort.patterns, name="observed layers"))
    if outcome := cohort.outcome:
        counts["labelled"] = outcome.labelled_mask
        for class_index, name in enumerate(outcome.classes):
            counts[f"= {name}"] = outcome.values == class_index
        if outcome.events is not None:
            counts["events"] = outcome.events == 1
    return counts.groupby(level=0).sum().sort_values("subjects", ascending=False).reset_index()
