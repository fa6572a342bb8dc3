"""Definition of the `ingestion` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.ingestion import nodes
from omicweave.pipelines.node_factory import create_node


def create_pipeline() -> Pipeline:
    """Create the pipeline that builds the cohort and its folds."""
    file_inputs = ["subjects", "layers", "gene_names"]
    params = ["params:study", "params:ingestion", "params:evaluation.fold_column"]
    cv_params = [f"params:evaluation.{key}" for key in ("folds", "repeats", "fold_column")]
    return Pipeline(
        [
            create_node(nodes.build_cohort, [*file_inputs, *params], "aligned_cohort"),
            create_node(
                nodes.assign_folds, ["aligned_cohort", *cv_params, "params:seed"], "split_cohort"
            ),
            create_node(nodes.fit_fold_filters, ["split_cohort"], "filtered_cohort"),
            create_node(
                nodes.validate_cohort, ["filtered_cohort"], ["cohort", "folds", "accounting"]
            ),
        ]
    )
