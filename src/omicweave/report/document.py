"""Document model of the report: sections and the blocks that the HTML template renders."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

AnswerStatus = Literal["good", "bad", "neutral"]


@dataclass(frozen=True)
class Heading:
    """A subheading within a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of body text."""

    text: str


@dataclass(frozen=True)
class Note:
    """A paragraph of secondary text, displayed in a smaller font."""

    text: str


@dataclass(frozen=True)
class Alert:
    """A highlighted limitation of a result."""

    title: str
    text: str


@dataclass(frozen=True)
class DefinitionList:
    """A collapsible list of terms and their definitions."""

    title: str
    terms: dict[str, str]


@dataclass(frozen=True, eq=False)
class ReportTable:
    """A sortable table, also exported as CSV."""

    name: str
    """Stem of the CSV file name."""
    title: str
    caption: str
    data: pd.DataFrame
    collapsed: bool = False
    """Whether the table is initially collapsed."""


@dataclass(frozen=True, eq=False)
class ReportFigure:
    """A figure, exported as SVG with its data as CSV; `png` is its optional preview."""

    name: str
    """Stem of the SVG and CSV file names."""
    title: str
    caption: str
    data: pd.DataFrame
    """The plotted values."""
    svg: str
    png: bytes | None = None


@dataclass(frozen=True, eq=False)
class NetworkViewer:
    """An interactive network. `static_figure` replaces it in print and in the exported files."""

    nodes: pd.DataFrame
    edges: pd.DataFrame
    static_figure: ReportFigure


@dataclass(frozen=True)
class Omission:
    """A figure or table that cannot be produced, and is listed among the skipped analyses."""

    title: str
    reason: str


ReportBlock = (
    Heading
    | Paragraph
    | Note
    | Alert
    | DefinitionList
    | ReportTable
    | ReportFigure
    | NetworkViewer
    | Omission
)


@dataclass(frozen=True)
class SummaryAnswer:
    """A study question and its conclusion, displayed in the summary at the top of the page."""

    question: str
    conclusion: str
    status: AnswerStatus
    text: str
    details: str = ""
    """Statistics that support `text`, displayed in a smaller font."""


@dataclass
class ReportSection:
    """A section: its blocks, and its entries in the summary and in the list of skipped analyses."""

    anchor: str
    title: str
    blocks: list[ReportBlock] = field(default_factory=list)
    answers: list[SummaryAnswer] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    """Alerts displayed at the top of the page."""
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """The reason for each skipped analysis, by title."""

    def add_blocks(self, *blocks: ReportBlock) -> None:
        """Append `blocks`, and record the reason of each `Omission` in `skip_reasons`."""
        self.blocks.extend(blocks)
        self.skip_reasons |= {b.title: b.reason for b in blocks if isinstance(b, Omission)}

    def add_subsection(self, subsection: ReportSection) -> None:
        """Append the blocks and skip reasons of `subsection`."""
        self.blocks += subsection.blocks
        self.skip_reasons |= subsection.skip_reasons

    @property
    def figures_and_tables(self) -> list[ReportFigure | ReportTable]:
        """The blocks that are also exported as files."""
        blocks = (b.static_figure if isinstance(b, NetworkViewer) else b for b in self.blocks)
        return [block for block in blocks if isinstance(block, ReportFigure | ReportTable)]
