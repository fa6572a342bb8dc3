"""Definition of the `interpretation` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.interpretation.followups.registry import REFERENCE_NAMES
from omicweave.pipelines.interpretation.nodes import (
    compare_connectedness,
    ingest_replication_cohort,
    prune_network,
    replicate_findings,
    run_followups,
    select_biomarkers,
    select_followup_markers,
)
from omicweave.pipelines.node_factory import create_node


def create_pipeline() -> Pipeline:
    """Create the pipeline for biomarkers, replication, sub-networks and follow-up analyses."""
    run_inputs = ["weave_runs", "transfuse_runs", "baseline_runs", "association_study"]
    file_inputs = ["replication_subjects", "replication_layers", "gene_names"]
    params = ["params:interpretation", "params:seed"]
    replication_inputs = ["cohort", "replication_cohort", "model", "transfuse_model", "biomarkers"]
    marker_inputs = ["cohort", "biomarkers", "subnetworks", "prior", "gene_locations", "gene_names"]
    followup_inputs = {name: name for name in ("cohort", "gene_names", *REFERENCE_NAMES)}
    followup_inputs.update(
        marker_set="followup_markers", settings="params:followup", seed="params:seed"
    )
    nodes = [
        create_node(
            select_biomarkers,
            ["cohort", "folds", *run_inputs, *params],
            "biomarkers",
            tags="partial_inputs",
        ),
        create_node(
            ingest_replication_cohort,
            [*file_inputs, "params:study", "params:replication.study", "params:ingestion"],
            "replication_cohort",
            namespace="replication",
        ),
        create_node(
            replicate_findings,
            [*replication_inputs, "params:replication", *params, "params:compute"],
            "replication",
            required=["replication_cohort", "biomarkers"],
            namespace="replication",
            tags=["gpu", "partial_inputs"],
        ),
        create_node(
            prune_network,
            ["transfuse_model", "cohort", "params:compute"],
            ["subnetworks", "cytoscape_files"],
            required=["cohort", "transfuse_model"],
            namespace="subnetworks",
            tags=["gpu", "partial_inputs"],
        ),
        create_node(
            compare_connectedness,
            ["prior", "biomarkers", "subnetworks"],
            "connectedness",
            required=["subnetworks", "prior", "biomarkers"],
            namespace="subnetworks",
            tags="partial_inputs",
        ),
        create_node(
            select_followup_markers,
            [*marker_inputs, "params:followup.markers"],
            "followup_markers",
            required=["cohort"],
            namespace="followups",
            tags="partial_inputs",
        ),
        create_node(
            run_followups, followup_inputs, ["followups", "followup_files"], namespace="followups"
        ),
    ]
    return Pipeline(nodes)
