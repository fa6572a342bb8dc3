"""Definition of the `prior_graph` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.node_factory import create_node
from omicweave.pipelines.prior_graph.nodes import build_fold_graphs, build_prior_graph


def create_pipeline() -> Pipeline:
    """Create the pipeline that builds the prior graph."""
    references = ["interactions", "gene_locations", "binding_sites", "loops", "eqtls", "gene_names"]
    inputs, graph = ["cohort", *references, "params:prior"], ["cohort_graph"]
    return Pipeline(
        [
            create_node(build_prior_graph, inputs, [*graph, "prior_steps"]),
            create_node(build_fold_graphs, [*graph, "cohort", "folds"], "prior", required=graph),
        ]
    )
