"""Definition of the `prediction` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.node_factory import create_node
from omicweave.pipelines.prediction.nodes import score_new_subjects


def create_pipeline() -> Pipeline:
    """Create the pipeline that scores new subjects."""
    inputs = ["model", "macbxdp_model", "new_layers", "new_subjects", "gene_names"]
    outputs = ["new_predictions", "new_contributions", "new_features", "new_associations"]
    tags = ["published_inputs", "partial_inputs"]
    inputs.append("params:prediction")
    node = create_node(score_new_subjects, inputs, outputs, tags=tags)
    return Pipeline([node])
