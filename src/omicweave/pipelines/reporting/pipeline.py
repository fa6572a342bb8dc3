"""Definition of the `reporting` pipeline."""

from kedro.pipeline import Pipeline

from omicweave.pipelines.node_factory import create_node
from omicweave.pipelines.reporting.nodes import PREVIEW_FIGURES, make_report

RESULT_DATASETS = (
    "cohort",
    "accounting",
    "prior",
    "metrics",
    "evaluation",
    "biomarkers",
    "subnetworks",
    "connectedness",
    "replication",
    "associations",
    "weights",
    "gxe",
    "association_study",
    "followups",
    "run_record",
)
PARAMETER_SECTIONS = ("evaluation", "interpretation", "reporting")


def create_pipeline() -> Pipeline:
    """Create the pipeline that builds the report."""
    inputs = {name: name for name in RESULT_DATASETS}
    inputs |= {f"{section}_parameters": f"params:{section}" for section in PARAMETER_SECTIONS}
    outputs = ["report", "figures", *(f"{name}_figure" for name in PREVIEW_FIGURES)]
    return Pipeline([create_node(make_report, inputs, outputs, tags="partial_inputs")])
