"""Assembly of the report sections into one HTML page and its SVG and CSV files."""

import base64
import re
from dataclasses import dataclass
from numbers import Real

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from omicweave.core.parallel import run_tasks
from omicweave.io.export import format_csv
from omicweave.report.document import ReportFigure, ReportSection, ReportTable
from omicweave.report.formatting import format_cell, get_column_label
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.common import use_report_style
from omicweave.report.sections.base import SectionBuilder
from omicweave.report.sections.cohort import build_cohort_section, format_cohort_summary
from omicweave.report.sections.followups import build_followups_section
from omicweave.report.sections.macbxdp import build_association_section
from omicweave.report.sections.markers import build_markers_section
from omicweave.report.sections.methods import build_methods_section, build_skipped_section
from omicweave.report.sections.prediction import build_prediction_section
from omicweave.report.sections.replication import build_replication_section
from omicweave.report.sections.subnetworks import build_subnetworks_section

MAX_EMBEDDED_CSV_LENGTH = 150_000
"""In characters. A larger CSV is written to a file only, which bounds the size of the page."""


def _get_exported_blocks(sections: list[ReportSection]) -> list[ReportFigure | ReportTable]:
    return [block for section in sections for block in section.figures_and_tables]


def build_figure_and_table_files(sections: list[ReportSection]) -> dict[str, str]:
    """Map file names to contents: a CSV for each figure and table, and an SVG for each figure."""
    files = {}
    for block in _get_exported_blocks(sections):
        files[f"{block.name}.csv"] = format_csv(block.data)
        if isinstance(block, ReportFigure):
            files[f"{block.name}.svg"] = block.svg
    return files


def render_page(
    title: str, summary: str, sections: list[ReportSection], files: dict[str, str], table_rows: int
) -> str:
    """Render `sections` as a self-contained HTML page.

    Parameters
    ----------
    title, summary : str
        Heading of the page, and the sentence below it.
    sections : list of ReportSection
        Sections in display order.
    files : dict of str to str
        Output of `build_figure_and_table_files`, from which the CSV downloads are embedded.
    table_rows : int
        Maximum number of rows displayed per table.

    Returns
    -------
    str
        The HTML document.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("omicweave.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        format_cell=format_cell,
        get_column_label=get_column_label,
        format_prose=_format_prose,
        drop_empty_columns=_drop_empty_columns,
    )
    environment.tests.update(quantity=_is_quantity, numeric=_is_numeric)
    exported_blocks = _get_exported_blocks(sections)
    figure_names = [block.name for block in exported_blocks if isinstance(block, ReportFigure)]
    links = {block.name: _make_data_url(files[f"{block.name}.csv"]) for block in exported_blocks}
    template = environment.get_template("report.html.j2", globals={"table_rows": table_rows})
    return template.render(
        title=title, summary=summary, sections=sections, figure_names=figure_names, links=links
    ).lstrip()


def _format_prose(text: str) -> Markup:
    """Escape `text` and mark up backquoted parameter names as code."""
    return Markup(re.sub(r"`([\w.]+)`", r"<code>\1</code>", str(escape(text))))


def _drop_empty_columns(rows: pd.DataFrame) -> pd.DataFrame:
    return rows if rows.empty else rows.loc[:, ~(rows.isna() | rows.isin([""])).all()]


def _make_data_url(csv: str) -> str | None:
    if len(csv) > MAX_EMBEDDED_CSV_LENGTH:
        return None
    return "data:text/csv;base64," + base64.b64encode(csv.encode()).decode()


def _is_quantity(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


SECTION_BUILDERS = (
    build_cohort_section,
    build_prediction_section,
    build_markers_section,
    build_replication_section,
    build_subnetworks_section,
    build_association_section,
    build_followups_section,
)


@dataclass(frozen=True)
class Report:
    """The HTML page and the files exported with it."""

    html: str
    files: dict[str, str]
    """The SVG of each figure and the CSV of each figure and table, by file name."""
    previews: dict[str, bytes]
    """The PNG of each main figure, by figure name."""


def build_report(inputs: ReportInputs) -> Report:
    """Build the report from `inputs`, with one parallel task per section."""
    tasks = [(builder, inputs) for builder in SECTION_BUILDERS]
    sections = run_tasks(_build_section, tasks, "Drawing figures")
    sections += [build_skipped_section(sections), build_methods_section(inputs)]
    files = build_figure_and_table_files(sections)
    parameters, cohort = inputs.reporting_parameters, inputs.cohort
    title = parameters.title or cohort.name
    blocks = _get_exported_blocks(sections)
    previews = {b.name: b.png for b in blocks if isinstance(b, ReportFigure) and b.png}
    html = render_page(title, format_cohort_summary(cohort), sections, files, parameters.table_rows)
    return Report(html, files, previews)


def _build_section(builder: SectionBuilder, inputs: ReportInputs) -> ReportSection:
    with use_report_style():
        return builder(inputs)
