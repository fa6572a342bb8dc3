"""Stored result of the replication analysis."""

from dataclasses import dataclass

import pandas as pd

from omicweave.core.storable import Storable


@dataclass(frozen=True, eq=False)
class ReplicationResult(Storable):
    """Aggregate results in a replication cohort.

    A table that does not apply is empty and keeps its columns.
    """

    name: str
    """Name of the replication cohort."""
    n_subjects: int
    """Number of its subjects with an outcome and a matched layer."""
    feature_matching: pd.DataFrame
    """Columns: layer, features (in the discovery cohort), by_name, by_gene, unmatched."""
    scores: pd.DataFrame
    """Columns: method, use (`unchanged` or `fine-tuned`), subjects, metric, mean, low, high, n."""
    overlap: pd.DataFrame
    """Overlap between the top features of `method` and those of the replication cohort.

    Columns: layer, method, ranking, units (clumps available in both cohorts), first, second,
    shared, expected, p_value, features. `ranking` is `association` for marginal tests, or
    `fine-tuned` for the importances of the fine-tuned TransFuse.
    """
    markers: pd.DataFrame
    """Replication test of each marker that any method selected in the discovery cohort.

    Columns: layer, feature, gene, direction, direction_second, p_value (one-sided), q_value,
    replicated.
    """
    notes: list[str]
    """Sentences that state what was omitted and why."""
