"""Definition of the `finetuning` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.finetuning.nodes import fine_tune_transfuse, fit_weave
from omicweave.pipelines.node_factory import create_node


def create_pipeline() -> Pipeline:
    """Create the pipeline that fine-tunes TransFuse and fits `weave`."""
    data_inputs = ["cohort", "folds", "prior"]
    params = ["params:evaluation.methods", "params:seed", "params:compute"]
    transfuse_inputs = ["pretrained_modules", "params:pretraining", "params:finetuning"]
    nodes = [
        create_node(
            fine_tune_transfuse,
            [*data_inputs, *transfuse_inputs, *params],
            ["transfuse_runs", "transfuse_model"],
        ),
        create_node(
            fit_weave,
            [*data_inputs, "params:weave", *params],
            ["weave_runs", "model"],
        ),
    ]
    return Pipeline(nodes, tags="gpu")
