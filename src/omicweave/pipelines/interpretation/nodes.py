"""Nodes of the `interpretation` pipeline."""

from typing import Any

import pandas as pd

from omicweave.association.results import AssociationStudy
from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.evaluation.results import MethodRuns, merge_runs
from omicweave.interpretation.replication_result import ReplicationResult
from omicweave.parameters.interpretation import (
    FollowupParameters,
    InterpretationParameters,
    MarkerParameters,
    ReplicationParameters,
)
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters
from omicweave.parameters.project import ComputeParameters


def select_biomarkers(
    cohort: Cohort,
    folds: list[Split],
    weave: MethodRuns | Skipped,
    transfuse: MethodRuns | Skipped,
    baselines: MethodRuns | Skipped,
    association: AssociationStudy | Skipped,
    settings: InterpretationParameters,
    seed: int,
) -> pd.DataFrame | Skipped:
    """Rank and test the features of all fitted methods; return the biomarker table."""
    from omicweave.interpretation.biomarkers import collect_importances, find_biomarkers

    importances = collect_importances(merge_runs(weave, transfuse, baselines), association)
    if not importances:
        return Skipped("No method with feature importances has been fitted.")
    if len(folds) == 1:  # a fixed test set is often an external site, reserved for validation
        cohort = cohort.take(folds[0].train)
    return find_biomarkers(importances, cohort, settings, seed)


def ingest_replication_cohort(
    subjects: Any,
    layers: Any,
    gene_names: Any,
    study: StudyParameters,
    replication_study: StudyParameters | None,
    ingestion: IngestionParameters,
) -> Cohort | Skipped:
    """Read the replication cohort, if the catalog has one and the study has an outcome."""
    if subjects is None and layers is None:
        return Skipped(
            "The catalog has no replication cohort (replication_subjects and replication_layers)."
        )
    if study.outcome is None:
        return Skipped("The study has no outcome to replicate.")
    if subjects is None or not isinstance(layers, dict):
        raise UserError(
            "catalog.yml: a replication cohort requires `replication_subjects`, and "
            "`replication_layers` of the type omicweave.datasets.Layers; see docs/biomarkers.md."
        )

    from omicweave.preprocessing.alignment.replication_cohort import read_replication_cohort

    return read_replication_cohort(
        subjects, layers, study, replication_study, ingestion, gene_names
    )


def replicate_findings(
    discovery: Cohort,
    replication: Cohort,
    weave: Any,
    transfuse: Any,
    biomarkers: pd.DataFrame,
    settings: ReplicationParameters,
    interpretation: InterpretationParameters,
    seed: int,
    compute: ComputeParameters,
) -> ReplicationResult | Skipped:
    """Validate the final models and the biomarkers of the `discovery` cohort in `replication`."""
    from omicweave.interpretation.replication import run_replication

    if not isinstance(transfuse, Skipped):
        transfuse.set_params(device=compute.device)
    models = {"weave": weave, "transfuse": transfuse}
    return run_replication(
        discovery, replication, models, biomarkers, settings, interpretation, seed
    )


def prune_network(model: Any, cohort: Cohort, compute: ComputeParameters) -> tuple[Any, Any]:
    """Return the sub-networks of the fitted TransFuse `model`, and their Cytoscape files."""
    from omicweave.interpretation.subnetworks import build_cytoscape_files, find_subnetworks

    subnetworks = find_subnetworks(model.set_params(device=compute.device), cohort)
    return subnetworks, build_cytoscape_files(subnetworks)


def compare_connectedness(prior: Any, biomarkers: Any, subnetworks: Any) -> Any:
    """Tabulate the connectedness of each method's top features in the prior graph."""
    from omicweave.interpretation.subnetworks import compute_connectedness

    return compute_connectedness(prior, biomarkers, subnetworks)


def select_followup_markers(
    cohort: Cohort,
    biomarkers: Any,
    subnetworks: Any,
    prior: Any,
    gene_locations: Any,
    gene_names: Any,
    settings: MarkerParameters,
) -> Any:
    """Select the follow-up markers from the biomarkers and the largest sub-network."""
    from omicweave.interpretation.followups.markers import select_markers
    from omicweave.interpretation.followups.references import normalize_references

    biomarkers, subnetworks, prior = (
        None if isinstance(value, Skipped) else value for value in (biomarkers, subnetworks, prior)
    )
    top_component = subnetworks and subnetworks.nodes.query("component == 1")
    (locations,) = normalize_references({"gene_locations": gene_locations}, gene_names).values()
    return select_markers(cohort, biomarkers, settings, top_component, prior, locations)


def run_followups(
    cohort: Cohort,
    marker_set: Any,
    gene_names: Any,
    settings: FollowupParameters,
    seed: int,
    **tables: Any,
) -> tuple[Any, Any]:
    """Return the follow-up results and their files; `tables` are the references by name."""
    from omicweave.interpretation.followups.references import normalize_references
    from omicweave.interpretation.followups.results import build_followup_files
    from omicweave.interpretation.followups.runner import run_followup_analyses

    references = normalize_references(tables, gene_names)
    followups = run_followup_analyses(cohort, marker_set, references, settings, seed)
    return followups, build_followup_files(followups)
