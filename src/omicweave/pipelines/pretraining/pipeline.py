"""Definition of the `pretraining` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.node_factory import create_node
from omicweave.pipelines.pretraining.nodes import pretrain_modules


def create_pipeline() -> Pipeline:
    """Create the pipeline that pretrains TransFuse's modules."""
    keys = ("pretraining", "evaluation.methods", "seed", "compute")
    inputs = ["cohort", "folds", "prior", *(f"params:{key}" for key in keys)]
    node = create_node(
        pretrain_modules, inputs, "pretrained_modules", required=["prior"], tags="gpu"
    )
    return Pipeline([node])
