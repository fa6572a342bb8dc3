"""Registry of the Kedro pipelines."""

import importlib

from kedro.pipeline import Pipeline

PIPELINE_NAMES = (
    "ingestion",
    "prior_graph",
    "pretraining",
    "finetuning",
    "macbxdp",
    "baselines",
    "evaluation",
    "interpretation",
    "reporting",
    "prediction",
)


def create_pipelines() -> dict[str, Pipeline]:
    """Create the pipelines of `PIPELINE_NAMES`, in execution order, each in its namespace."""
    return {
        name: Pipeline(
            importlib.import_module(f"omicweave.pipelines.{name}").create_pipeline(),
            namespace=name,
            prefix_datasets_with_namespace=False,
        )
        for name in PIPELINE_NAMES
    }


def register_pipelines() -> dict[str, Pipeline]:
    """Return all pipelines by name; `__default__` combines all except `prediction`."""
    pipelines = create_pipelines()
    default_pipelines = [pipeline for name, pipeline in pipelines.items() if name != "prediction"]
    return {"__default__": Pipeline(default_pipelines), **pipelines}
