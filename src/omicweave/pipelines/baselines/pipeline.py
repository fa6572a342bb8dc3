"""Definition of the `baselines` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.baselines.nodes import run_baselines
from omicweave.pipelines.node_factory import create_node


def create_pipeline() -> Pipeline:
    """Create the pipeline that cross-validates the baselines."""
    sections = ("baselines", "networks", "evaluation.methods", "evaluation.train_on", "seed")
    inputs = ["cohort", "folds", "prior", *(f"params:{key}" for key in (*sections, "compute"))]
    node = create_node(run_baselines, inputs, "baseline_runs", tags="gpu")
    return Pipeline([node])
