"""Nodes of the `ingestion` pipeline."""

import logging
from typing import Any

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.splitting import Split
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters

logger = logging.getLogger(__name__)


def build_cohort(
    subjects: Any,
    layers: Any,
    gene_names: Any,
    study: StudyParameters,
    ingestion: IngestionParameters,
    fold_column: str | None,
) -> Any:
    """Read the subject table and the layers, apply quality control, and align them by subject."""
    from omicweave.preprocessing.ingestion.cohort import assemble_cohort

    if subjects is None or not isinstance(layers, dict):
        raise UserError(
            "The cohort's catalog.yml requires `subjects`, and `layers` of the type "
            "omicweave.datasets.Layers; see docs/cohorts.md."
        )
    return assemble_cohort(subjects, layers, study, ingestion, gene_names, fold_column)


def assign_folds(state: Any, folds: int, repeats: int, fold_column: str | None, seed: int) -> Any:
    """Assign the subjects to stratified group folds, or to those of `fold_column`."""
    from omicweave.preprocessing.ingestion.cohort import add_splits

    return add_splits(state, folds, repeats, fold_column, seed)


def fit_fold_filters(state: Any) -> Any:
    """Fit feature filters, counted alleles and PCA on each training set."""
    from omicweave.preprocessing.ingestion.cohort import add_fold_filters

    return add_fold_filters(state)


def validate_cohort(state: Any) -> tuple[Cohort, list[Split], Any]:
    """Return the cohort, its splits and its summary, or raise the errors of all steps at once."""
    from omicweave.preprocessing.ingestion.cohort import finalize_cohort
    from omicweave.preprocessing.ingestion.ingestion_summary import format_ingestion_summary

    results = finalize_cohort(state)
    logger.info("%s\n", format_ingestion_summary(*results))
    return results
