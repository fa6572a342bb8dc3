"""Definition of the `macbxdp` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.macbxdp import nodes
from omicweave.pipelines.node_factory import create_node


def create_pipeline() -> Pipeline:
    """Create the pipeline that fits MA-CBxDP and its baselines, and tests G x E interactions."""
    fits, params = ["sparse_cca_fits"], ["params:macbxdp", "params:compute"]
    inputs = ["cohort", "folds", *params, "params:seed"]
    steps = [
        create_node(nodes.fit_macbxdp, inputs, [*fits, "macbxdp_model"]),
        create_node(nodes.tabulate_canonical_correlations, fits, "associations", fits),
        create_node(nodes.tabulate_weights, fits, "weights", fits),
        create_node(nodes.run_gxe_tests, [*fits, *params], ["gxe", "association_study"], fits),
    ]
    return Pipeline(steps, tags="gpu")
