"""Report section on the selected biomarkers."""

import pandas as pd

from omicweave.core.formatting import format_count
from omicweave.report.document import (
    Paragraph,
    ReportBlock,
    ReportSection,
    ReportTable,
    SummaryAnswer,
)
from omicweave.report.formatting import (
    apply_display_labels,
    format_feature_labels,
    format_list,
    format_percent,
    get_method_label,
)
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.basic import plot_bars
from omicweave.report.plots.common import export_figure
from omicweave.report.sections.base import EmptyResultError, define_section

MARKERS_QUESTION = "Which markers are significant?"
MAX_LISTED_MARKERS_PER_LAYER = 4

_DIRECTION_LABELS = {1: "higher", -1: "lower", 0: ""}
_TABLE_COLUMNS = ["layer", "feature", "gene", "selected", "q_value", "frequency", "score", "rank"]


@define_section("markers", "Markers", ["biomarkers"], lambda _: MARKERS_QUESTION)
def build_markers_section(
    section: ReportSection, inputs: ReportInputs, markers: pd.DataFrame
) -> None:
    """Build the section on marker selection and feature importance."""
    if markers.empty:
        raise EmptyResultError("No method has a feature with non-zero importance.")
    method = inputs.get_primary_method(markers)
    primary_markers = markers[markers["method"] == method]
    fdr = inputs.interpretation_parameters.fdr
    section.answers = [_build_answer(markers, method, fdr)]
    target = "the outcome" if inputs.cohort.outcome else "the other layers"
    counts = markers.pivot_table("selected", "method", "layer", "sum", fill_value=0, sort=False)
    section.add_blocks(
        Paragraph(
            "Feature importance alone does not establish that a marker will replicate. A marker "
            "is selected only if it is also significant conditional on the covariates and on "
            f"correlated features, at a false discovery rate of {format_percent(fdr)}. Highly "
            "correlated features, such as SNPs in linkage disequilibrium, are clumped and "
            f"represented by one lead feature. Selection indicates association with {target}, not "
            "causation."
        ),
        _build_importance_figure(primary_markers, inputs.max_figure_rows),
        ReportTable(
            "marker_list",
            f"Markers of {get_method_label(method)}",
            "Direction: the sign of the association between the feature (for a SNP, the effect "
            "allele in brackets) and the model's score. Frequency: the selection frequency over "
            "resamples. Click a column header to sort.",
            _format_marker_table(primary_markers),
        ),
        ReportTable(
            "markers_by_method",
            "Number of selected markers by method",
            "All methods use the same test, so their agreement is not independent evidence.",
            apply_display_labels(counts.astype(int).reset_index()),
            collapsed=True,
        ),
    )
    other_rows = markers[markers["selected"] & (markers["method"] != method)]
    if not other_rows.empty:
        table = _format_marker_table(other_rows, "method").drop(columns="selected")
        rows = apply_display_labels(table)
        section.add_blocks(
            ReportTable("other_markers", "Markers of the other methods", "", rows, True)
        )


def _build_answer(markers: pd.DataFrame, method: str, fdr: float) -> SummaryAnswer:
    selected = markers[markers["selected"]]
    primary, name = selected[selected["method"] == method], get_method_label(method)
    level = format_percent(fdr)
    if primary.empty:
        text = f"No marker of {name} is significant at a false discovery rate of {level}."
        if associated_count := markers.loc[markers["method"] == method, "associated"].sum():
            text += (
                f" It uses {format_count(associated_count, 'marginally associated feature')}, but "
                "none is significant conditional on correlated features."
            )
        if not selected.empty:
            other_methods = format_list(map(get_method_label, selected["method"].unique()), 3)
            text += f" Markers were selected by {other_methods}, without correction across methods."
        text += " The feature ranking is exploratory."
        return SummaryAnswer(MARKERS_QUESTION, "None", "bad", text)
    phrases = [
        f"in {layer}, {format_list(format_feature_labels(group), MAX_LISTED_MARKERS_PER_LAYER)}"
        for layer, group in primary.groupby("layer", sort=False)
    ]
    count = format_count(len(primary), "marker")
    text = f"At a false discovery rate of {level}, {name} selects {count}: {'; '.join(phrases)}."
    return SummaryAnswer(MARKERS_QUESTION, count, "good", text)


def _build_importance_figure(markers: pd.DataFrame, max_rows: int) -> ReportBlock:
    rows = markers.sort_values(["layer", "rank"]).groupby("layer").head(max_rows)
    plot_data, labels = rows.assign(name=format_feature_labels(rows)), ("Selected", "Not selected")
    figure = plot_bars(
        plot_data,
        "name",
        "score",
        "Importance",
        panel_column="layer",
        highlight_column="selected",
        legend_labels=labels,
    )
    title = f"Feature importance in {get_method_label(markers['method'].iloc[0])}"
    caption = "Mean importance over folds. Values are comparable only within a layer."
    return export_figure(figure, "top_markers", title, caption, rows, preview=True)


def _format_marker_table(markers: pd.DataFrame, *extra_columns: str) -> pd.DataFrame:
    rows = markers.sort_values(["selected", "rank"], ascending=[False, True], kind="stable")
    columns = [*extra_columns, *_TABLE_COLUMNS, "direction"]
    table = apply_direction_labels(rows[columns], "direction")
    alleles = rows["counted_allele"].fillna("").map(lambda allele: allele and f" ({allele})")
    return table.assign(direction=table["direction"] + alleles.astype(str))


def apply_direction_labels(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Replace the signs 1, -1 and 0 in `columns` by "higher", "lower" and an empty string."""
    return rows.assign(**{column: rows[column].map(_DIRECTION_LABELS) for column in columns})
