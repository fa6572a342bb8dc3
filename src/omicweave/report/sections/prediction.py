"""Report section on predictive performance: discrimination, calibration and ablations."""

import pandas as pd

from omicweave.core.cohort import Outcome
from omicweave.evaluation.results import EvaluationResult
from omicweave.parameters.methods import CONTROL_METHODS
from omicweave.report.document import (
    Alert,
    DefinitionList,
    Heading,
    Paragraph,
    ReportBlock,
    ReportSection,
    ReportTable,
)
from omicweave.report.formatting import (
    METHOD_GLOSSARY,
    METRIC_GLOSSARY,
    apply_display_labels,
    format_percent,
    get_definitions,
    get_method_label,
    get_metric_label,
)
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.basic import plot_intervals, plot_lines
from omicweave.report.plots.common import export_figure
from omicweave.report.sections import summary
from omicweave.report.sections.base import EmptyResultError, define_section

MAX_CURVES = 3
"""Number of methods in the calibration and ROC plots."""

OPTIMISTIC_BIAS_ALERT = Alert(
    "These estimates are optimistically biased.",
    "The run follows the protocol of the TransFuse paper, which favours TransFuse: comparators "
    "are trained on complete cases only, or the paired test is anti-conservative. Run without "
    "the paper environment to remove this bias.",
)

_SUBJECT_LABELS = {"all": "All subjects", "complete": "Complete cases"}
_MAIN_METRICS = ("auc", "pr_auc", "balanced_accuracy", "accuracy", "f1", "brier")
_CALIBRATION_AXES = {
    "continuous": ("Mean prediction", "Mean observed value"),
    "survival": ("Predicted log relative hazard", "Observed risk"),
}


def _get_question(inputs: ReportInputs) -> str | None:
    return "How well is the outcome predicted?" if inputs.cohort.outcome else None


@define_section("prediction", "Outcome prediction", ["metrics", "evaluation"], _get_question)
def build_prediction_section(
    section: ReportSection, inputs: ReportInputs, metrics: pd.DataFrame, result: EvaluationResult
) -> None:
    """Build the section that compares the held-out performance of the methods."""
    metrics = metrics.dropna(subset="mean")
    is_reference = (metrics["method"] == result.reference) & (metrics["subjects"] == "all")
    if not (is_reference & (metrics["metric"] == result.metric)).any():
        raise EmptyResultError(
            f"{get_method_label(result.reference)} has no held-out "
            f"{get_metric_label(result.metric)}."
        )

    cohort, confidence = inputs.cohort, inputs.confidence_level
    incomplete_count = int((~cohort.complete_mask).sum())
    section.answers = [
        summary.build_performance_answer(cohort.target, metrics, result, confidence),
        *summary.build_control_answers(result, confidence, incomplete_count),
    ]
    section.alerts = [Alert("Caution.", warning) for warning in result.warnings]
    if result.test == "plain" or inputs.evaluation_parameters.train_on == "complete":
        section.alerts.insert(0, OPTIMISTIC_BIAS_ALERT)
    section.skip_reasons |= {
        get_method_label(method): reason for method, reason in result.skipped.items()
    }
    if not incomplete_count:
        metrics = metrics[metrics["subjects"] == "all"]
    primary_scores = metrics[metrics["metric"] == result.metric]
    primary_scores = primary_scores.sort_values(["subjects", "mean"], ascending=[True, False])
    ranking = list(primary_scores["method"].unique())
    top_methods = list(dict.fromkeys([result.reference, *ranking]))[:MAX_CURVES]

    section.add_blocks(
        Paragraph(
            "All methods were evaluated on the same held-out folds. The controls test whether "
            "performance is attributable to the data layers and to the prior network."
        ),
        DefinitionList("Method definitions", get_definitions(METHOD_GLOSSARY, metrics["method"])),
        DefinitionList("Metric definitions", get_definitions(METRIC_GLOSSARY, metrics["metric"])),
        _build_comparison_figure(primary_scores, result, confidence),
        *_build_score_tables(metrics, result, ranking),
    )
    if not result.comparisons.empty:
        section.add_blocks(*_build_difference_blocks(result, confidence))
    if not result.calibration.empty:
        section.add_blocks(Heading("Calibration and discrimination"))
        section.add_blocks(_build_calibration_figure(result, cohort.target, top_methods))
    if not result.roc.empty:
        section.add_blocks(_build_roc_figure(result, top_methods))
    if not result.classes.empty:
        caption = "Observed and predicted class proportions, by method."
        classes = apply_display_labels(result.classes)
        section.add_blocks(
            ReportTable("predicted_classes", "Predicted classes", caption, classes, collapsed=True)
        )
    max_rows = inputs.max_figure_rows
    if len(cohort.layers) > 1 and (layer_figures := _build_layer_figures(result, max_rows)):
        section.add_blocks(Heading("Contribution of the layers"), *layer_figures)


def _build_comparison_figure(
    primary_scores: pd.DataFrame, result: EvaluationResult, confidence: float
) -> ReportBlock:
    roles = dict.fromkeys(CONTROL_METHODS, "Control") | {result.reference: "Primary method"}
    rows = apply_display_labels(primary_scores).assign(
        kind=primary_scores["method"].map(roles).astype(object).fillna("Comparator"),
        subjects=primary_scores["subjects"].map(_SUBJECT_LABELS),
    )
    rows["panel"] = rows["subjects"] + rows["n"].map(" ({:,})".format)
    metric, null_score = get_metric_label(result.metric), summary.get_null_model_score(result)
    categories = ("kind", ["Primary method", "Control", "Comparator"])
    figure = plot_intervals(
        rows,
        "method",
        metric,
        panel_column="panel",
        categories=categories,
        reference_value=null_score,
    )
    caption = (
        f"Held-out {metric} with {format_percent(confidence)} confidence intervals. Higher is "
        "better; the dashed line marks the null model."
    )
    rows = rows.drop(columns="panel")
    return export_figure(figure, "comparison", "Model comparison", caption, rows, preview=True)


def _build_score_tables(
    metrics: pd.DataFrame, result: EvaluationResult, ranking: list[str]
) -> list[ReportTable]:
    overall = metrics[metrics["subjects"] == "all"]
    keys = list(overall["metric"].unique())
    keys = [name for name in _MAIN_METRICS if name in keys] or keys
    scores = overall.pivot(index="method", columns="metric", values="mean").reindex(ranking)[keys]
    null_scores = result.null_model_scores.query("subjects == 'all'").set_index("metric")["value"]
    scores.loc["Null model (prevalence)" if "auc" in keys else "Null model"] = null_scores
    scores["p_chance"] = result.signal.set_index("method")["p_value"]
    caption = "Held-out performance on all subjects. The last row is the null model."
    scores, metrics = apply_display_labels(scores.reset_index()), apply_display_labels(metrics)
    return [
        ReportTable("scores", "Main metrics", caption, scores),
        ReportTable("all_scores", "All metrics with intervals", "", metrics, collapsed=True),
    ]


def _build_difference_blocks(result: EvaluationResult, confidence: float) -> list[ReportBlock]:
    comparisons = apply_display_labels(result.comparisons)
    is_primary = (result.comparisons["metric"] == result.metric) & (
        comparisons["subjects"] == "all"
    )
    rows = comparisons[is_primary].sort_values("difference")
    levels = ["Significant after correction", "Not significant after correction"]
    is_significant = rows["q_value"] < 1 - confidence
    plot_data = rows.assign(
        mean=rows["difference"], kind=is_significant.map({True: levels[0], False: levels[1]})
    )
    reference = get_method_label(result.reference)
    axis_label = f"{get_metric_label(result.metric)} difference ({reference} minus comparator)"
    figure = plot_intervals(
        plot_data, "method", axis_label, categories=("kind", levels), reference_value=0
    )
    caption = (
        f"Paired differences on all subjects, with {format_percent(confidence)} confidence "
        f"intervals (not adjusted for multiplicity). Positive values favour {reference}."
    )
    controls = apply_display_labels(result.controls)
    return [
        export_figure(figure, "differences", f"{reference} versus comparators", caption, rows),
        ReportTable("paired_tests", "All paired tests", "", comparisons, collapsed=True),
        ReportTable("controls", "Tests reported in the summary", "", controls, collapsed=True),
    ]


def _build_calibration_figure(
    result: EvaluationResult, outcome: Outcome, methods: list[str]
) -> ReportBlock:
    is_survival = outcome.kind == "survival"
    rows = _select_methods(result.calibration, methods[:1] if is_survival else methods)
    axis_labels = _CALIBRATION_AXES.get(
        outcome.kind, ("Predicted probability", "Observed proportion")
    )
    figure = plot_lines(
        rows, "predicted", "observed", axis_labels, series_column="method", panel_column="outcome",
        diagonal=not is_survival, band_columns=("low", "high"),
    )  # fmt: skip
    interpretation = (
        "Observed risk at the median follow-up time should increase with the predicted hazard."
        if is_survival
        else "The dashed line marks perfect calibration."
    )
    caption = (
        f"Held-out subjects, binned by predicted value. {interpretation} "
        f"The band is the confidence interval for {get_method_label(methods[0])}."
    )
    return export_figure(figure, "calibration", "Calibration", caption, rows, preview=True)


def _build_roc_figure(result: EvaluationResult, methods: list[str]) -> ReportBlock:
    rows = _select_methods(result.roc, methods)
    axis_labels = (
        "False positive rate (1 \N{MINUS SIGN} specificity)",
        "True positive rate (sensitivity)",
    )
    x, y = "false_positive_rate", "true_positive_rate"
    figure = plot_lines(rows, x, y, axis_labels, series_column="method", diagonal=True)
    caption = "ROC curves averaged over folds. The dashed line marks chance performance."
    return export_figure(figure, "roc", "ROC curves", caption, rows)


def _build_layer_figures(result: EvaluationResult, max_rows: int) -> list[ReportBlock]:
    figures: list[ReportBlock] = []
    metric = get_metric_label(result.metric)
    ablations = result.ablations[result.ablations["metric"] == result.metric]
    if not ablations.empty:
        subjects = ablations["subjects"].max()  # complete subjects, if there are any
        rows = apply_display_labels(ablations[ablations["subjects"] == subjects])
        plot_data = rows[rows["layers"] != "all layers"].assign(mean=rows["difference"])
        figure = plot_intervals(
            plot_data, "layers", f"Change in {metric}", panel_column="method", reference_value=0
        )
        caption = (
            f"Change in {metric} when layers are masked at prediction time, without refitting "
            f"({subjects} subjects). An informative layer may show no loss if it is redundant "
            "with another."
        )
        figures.append(export_figure(figure, "ablations", "Layer ablations", caption, rows))

    patterns = result.patterns.query("method == @result.reference and metric == @result.metric")
    rows = apply_display_labels(patterns.dropna(subset="mean").nlargest(max_rows, "n"))
    if len(rows) > 1:
        plot_data = rows.assign(label=rows["pattern"] + rows["n"].map(" ({:,})".format))
        figure = plot_intervals(
            plot_data, "label", metric, reference_value=summary.get_null_model_score(result)
        )
        caption = (
            f"Performance of {get_method_label(result.reference)} by observed layers, with the "
            "number of subjects. Patterns with too few subjects are omitted."
        )
        title = "Performance by missingness pattern"
        figures.append(export_figure(figure, "patterns", title, caption, rows))
    return figures


def _select_methods(rows: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    return apply_display_labels(pd.concat(rows[rows["method"] == method] for method in methods))
