"""Report section on the external validation of models and markers."""

import pandas as pd

from omicweave.core.formatting import format_count
from omicweave.evaluation.metrics import PRIMARY_METRIC
from omicweave.interpretation.replication_result import ReplicationResult
from omicweave.report.document import (
    AnswerStatus,
    Note,
    Paragraph,
    ReportSection,
    ReportTable,
    SummaryAnswer,
)
from omicweave.report.formatting import (
    apply_display_labels,
    format_interval,
    get_method_label,
    get_metric_label,
)
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.basic import plot_intervals
from omicweave.report.plots.common import export_figure
from omicweave.report.sections.base import define_section
from omicweave.report.sections.markers import apply_direction_labels

REPLICATION_QUESTION = "Do the results replicate in an independent cohort?"

_MARKER_KEY = ["layer", "feature"]


@define_section("replication", "External validation", ["replication"])
def build_replication_section(
    section: ReportSection, inputs: ReportInputs, result: ReplicationResult
) -> None:
    """Build the section on performance and marker replication in the validation cohort."""
    section.answers = [_build_answer(inputs, result)]
    section.add_blocks(
        Paragraph(f"The validation cohort ({result.name}) has {result.n_subjects:,} subjects."),
        *(Note(note) for note in result.notes),
    )
    if not (scores := _select_primary_scores(result)).empty:
        rows = apply_display_labels(scores)
        plot_data = rows.assign(label=rows["method"] + ", " + rows["use"])
        figure = plot_intervals(plot_data, "label", rows["metric"].iloc[0])
        caption = (
            "Unchanged: the model of the discovery cohort, without refitting. Fine-tuned: its "
            "pre-trained modules, fine-tuned and cross-validated in the validation cohort."
        )
        title = "Performance in the validation cohort"
        section.add_blocks(export_figure(figure, "replication_accuracy", title, caption, rows))
    scores = apply_display_labels(result.scores)
    tables = [
        ReportTable(
            "replication_markers",
            "Replication of the markers selected by any method",
            "A marker replicates if its association is significant, with a concordant direction.",
            apply_direction_labels(result.markers, "direction", "direction_second"),
        ),
        ReportTable(
            "replication_overlap",
            "Overlap of the top-ranked features",
            "Numbers of top-ranked features in each cohort and in both, compared with the "
            "overlap expected by chance. Validation features are ranked by association with the "
            "outcome, or by the fine-tuned model.",
            apply_display_labels(result.overlap),
        ),
        ReportTable("replication_matching", "Feature matching", "", result.feature_matching, True),
        ReportTable("replication_scores", "All metrics", "", scores, True),
    ]
    section.add_blocks(*(table for table in tables if not table.data.empty))


def _select_primary_scores(result: ReplicationResult) -> pd.DataFrame:
    scores = result.scores
    return scores[scores["metric"].isin(PRIMARY_METRIC.values()) & (scores["subjects"] == "all")]


def _build_answer(inputs: ReportInputs, result: ReplicationResult) -> SummaryAnswer:
    """Summarize replication for the primary method's markers, as in the summary of markers."""
    sentences = []
    if len(unchanged := _select_primary_scores(result).query("use == 'unchanged'")):
        method = inputs.get_primary_method(unchanged)
        row = unchanged.set_index("method").loc[method]
        estimate = format_interval(*row[["mean", "low", "high"]])
        sentences.append(
            f"Without refitting, in {result.n_subjects:,} independent subjects, "
            f"{get_method_label(method)} achieved {get_metric_label(row['metric'])} {estimate}."
        )
    attribution, selected = _get_primary_selection(inputs, result)
    replicated = result.markers.set_index(_MARKER_KEY)["replicated"]
    is_primary = replicated.index.isin(selected)
    tested_count, replicated_count = int(is_primary.sum()), int(replicated[is_primary].sum())
    if len(selected):
        coverage = f"{tested_count} could be tested, and " if tested_count < len(selected) else ""
        markers = format_count(len(selected), "marker")
        sentences.append(
            f"Of the {markers} selected{attribution}, {coverage}{replicated_count} replicated."
        )
    else:
        sentences.append(f"No marker was selected{attribution}.")
    if len(other_markers := replicated[~is_primary]):
        sentences.append(
            f"Of {len(other_markers)} that only other methods selected, {other_markers.sum()} "
            "replicated."
        )
    conclusion = (
        f"{replicated_count} of {format_count(tested_count, 'marker')}"
        if tested_count
        else "No marker to test"
    )
    status: AnswerStatus = "good" if replicated_count else "bad" if tested_count else "neutral"
    return SummaryAnswer(REPLICATION_QUESTION, conclusion, status, " ".join(sentences))


def _get_primary_selection(inputs: ReportInputs, result: ReplicationResult) -> tuple[str, pd.Index]:
    """Return "by <primary method>" and its markers, or all tested markers if it is unknown."""
    markers = inputs.biomarkers
    if not isinstance(markers, pd.DataFrame) or markers.empty:
        return "", result.markers.set_index(_MARKER_KEY).index
    method = inputs.get_primary_method(markers)
    selected = markers[markers["selected"] & (markers["method"] == method)]
    return f" by {get_method_label(method)}", selected.set_index(_MARKER_KEY).index
