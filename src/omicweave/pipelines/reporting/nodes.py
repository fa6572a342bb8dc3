"""Nodes of the `reporting` pipeline."""

from typing import Any

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.parameters.project import ReportingParameters

PREVIEW_FIGURES = (
    "comparison",
    "calibration",
    "top_markers",
    "subnetwork",
    "association",
    "manhattan",
)


def make_report(
    cohort: Cohort | Skipped,
    evaluation_parameters: EvaluationParameters,
    interpretation_parameters: InterpretationParameters,
    reporting_parameters: ReportingParameters,
    **results: Any,
) -> list[Any]:
    """Return the HTML report, the figure files and a PNG for each of `PREVIEW_FIGURES`."""
    from omicweave.report.builder import build_report
    from omicweave.report.inputs import ReportInputs

    if isinstance(cohort, Skipped):
        raise UserError(
            "There is no cohort to report on. First run: kedro run --pipelines ingestion"
        )
    inputs = ReportInputs(
        cohort,
        evaluation_parameters=evaluation_parameters,
        interpretation_parameters=interpretation_parameters,
        reporting_parameters=reporting_parameters,
        **results,
    )
    report, missing = build_report(inputs), Skipped("The report has no such figure.")
    previews = [report.previews.get(name, missing) for name in PREVIEW_FIGURES]
    return [report.html, report.files, *previews]
