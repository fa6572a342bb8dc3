"""Definition of the `evaluation` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.evaluation import nodes
from omicweave.pipelines.node_factory import create_node


def create_pipeline() -> Pipeline:
    """Create the pipeline that scores and compares the methods."""
    run_inputs, runs = ["weave_runs", "transfuse_runs", "baseline_runs"], ["method_runs"]
    params = ["params:evaluation", "params:seed"]
    metric_outputs = ["metrics", "metric_estimates"]
    steps = [
        create_node(nodes.collect_runs, ["cohort", *run_inputs], "method_runs"),
        create_node(nodes.compute_metrics, [*runs, "cohort", *params], metric_outputs, runs),
        create_node(
            nodes.compare_methods, [*runs, "metric_estimates", *params], "evaluation", runs
        ),
        create_node(nodes.tabulate_predictions, [*runs, "cohort"], "predictions", runs),
    ]
    return Pipeline(steps, tags="partial_inputs")
