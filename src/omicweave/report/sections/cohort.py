"""Report section on the study population, exclusions and missingness patterns."""

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.formatting import format_count
from omicweave.core.prior_graph import PriorGraph
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionSummary
from omicweave.report.document import (
    Alert,
    DefinitionList,
    Paragraph,
    ReportBlock,
    ReportSection,
    ReportTable,
)
from omicweave.report.formatting import TERM_GLOSSARY, format_list, format_number
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.basic import plot_bars
from omicweave.report.plots.common import export_figure
from omicweave.report.sections.base import define_section

SIMULATED_COHORT_ALERT = Alert(
    "This cohort is simulated.",
    "Its subjects, genes, reference data and causal effects are synthetic. The results "
    "demonstrate the software and have no biological meaning.",
)


def format_cohort_summary(cohort: Cohort) -> str:
    """Format the numbers of subjects, layers and complete cases as one sentence."""
    return (
        f"{format_count(len(cohort), 'subject')} and "
        f"{format_count(len(cohort.layers), 'data layer')} ({format_list(cohort.layers, 8)}); "
        f"{format_count(int(cohort.complete_mask.sum()), 'complete case')}."
    )


@define_section("cohort", "Study population", ["cohort"])
def build_cohort_section(section: ReportSection, inputs: ReportInputs, cohort: Cohort) -> None:
    """Build the section on the cohort, its ingestion and the prior network."""
    if cohort.simulated:
        section.alerts.append(SIMULATED_COHORT_ALERT)
    section.add_blocks(
        Paragraph(_describe_cohort(cohort)), DefinitionList("Glossary", TERM_GLOSSARY)
    )
    section.add_subsection(_build_ingestion_section(inputs))
    if not cohort.complete_mask.all():
        section.add_blocks(_build_missingness_figure(cohort, inputs.max_figure_rows))
    section.add_subsection(_build_prior_section(inputs))


@define_section("ingestion", "Ingestion summary", ["accounting"])
def _build_ingestion_section(
    section: ReportSection, _: ReportInputs, ingestion: IngestionSummary
) -> None:
    caption = f"The subject table has {format_count(ingestion.subject_row_count, 'row')}."
    layers = ingestion.layers.drop(columns="features_with_gene")
    section.add_blocks(
        ReportTable("layers", "Data by layer", caption, layers),
        Paragraph("No subject and no feature was excluded.")
        if ingestion.dropped.empty
        else ReportTable("dropped", "Exclusions", "", ingestion.dropped),
        *(Alert("Check the input.", warning) for warning in ingestion.warnings),
    )


@define_section("prior", "Prior network", ["prior"])
def _build_prior_section(section: ReportSection, _: ReportInputs, prior: PriorGraph) -> None:
    caption = "Counts after each step of mapping the features to the prior network."
    section.add_blocks(ReportTable("prior", section.title, caption, prior.filter_counts, True))


def _describe_cohort(cohort: Cohort) -> str:
    outcome = cohort.outcome
    sentences = [_describe_outcome(outcome) if outcome else "No outcome was specified."]
    if len(cohort.covariates.columns):
        sentences.append(f"The covariates are {format_list(cohort.covariates.columns, 12)}.")
    if len(cohort.exposures.columns):
        sentences.append(f"The exposures are {format_list(cohort.exposures.columns, 12)}.")
    if (group_count := len(np.unique(cohort.groups))) < len(cohort):
        sentences.append(f"The subjects form {group_count:,} groups, never split across folds.")
    return " ".join(sentences)


def _describe_outcome(outcome: Outcome) -> str:
    labelled = outcome.take(outcome.labelled_mask)
    if outcome.is_categorical:
        counts = np.bincount(labelled.values.astype(int), minlength=len(outcome.classes))
        summary = format_list(
            f"{name} ({n:,})" for name, n in zip(outcome.classes, counts, strict=True)
        )
        if outcome.kind == "binary":
            summary += f". The models predict the probability of {outcome.classes[1]}"
    elif labelled.events is not None:
        summary = f"time to event, with {format_count(int(labelled.events.sum()), 'event')}"
    else:
        mean, std = map(format_number, (labelled.values.mean(), labelled.values.std(ddof=1)))
        summary = f"continuous, with mean {mean} and standard deviation {std}"
    return (
        f"The outcome, {outcome.name}, is observed in {len(labelled.values):,} subjects: {summary}."
    )


def _build_missingness_figure(cohort: Cohort, max_rows: int) -> ReportBlock:
    counts = pd.Series(cohort.patterns).value_counts().sort_index().sort_values(ascending=False)
    rows = counts.rename_axis("layers").reset_index(name="subjects")
    labels = rows["layers"] + rows["subjects"].map(" ({:,})".format)
    caption = "Number of subjects with each combination of observed layers."
    if len(rows) > max_rows:
        caption += f" These are the {max_rows} most frequent of {len(rows)} patterns."
    figure = plot_bars(rows.assign(label=labels).head(max_rows), "label", "subjects", "Subjects")
    return export_figure(figure, "layer_patterns", "Missingness patterns", caption, rows)
