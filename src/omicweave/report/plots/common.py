"""Shared Matplotlib style, layout helpers and figure export."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from omicweave.report.document import Omission, ReportFigure
from omicweave.report.formatting import truncate_text

# The Okabe-Ito palette, which is distinguishable under the common color vision deficiencies.
BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, RED = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00",
)  # fmt: skip
TEXT_COLOR, GRAY, LIGHT_GRAY = "#1F2933", "#7B8794", "#E4E7EB"
SERIES_COLORS = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, RED, TEXT_COLOR)
SERIES_MARKERS = "osD^vPX"
DIVERGING_COLORMAP, SEQUENTIAL_COLORMAP = "RdBu_r", "viridis"

LOG_P_LABEL = "\N{MINUS SIGN}log10 p"

FIGURE_WIDTH_INCHES = 7.2
"""Width of a two-column journal figure."""
ROW_HEIGHT_INCHES = 0.2
"""Height of one line of tick labels."""

_STYLE: dict[str, Any] = {
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 8.5,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "axes.edgecolor": GRAY,
    "axes.labelcolor": TEXT_COLOR,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": LIGHT_GRAY,
    "grid.linewidth": 0.6,
    "xtick.color": GRAY,
    "ytick.color": GRAY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "omicweave",
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's style, independently of the user's rcParams, to plotting and export."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser renders SVG text
        yield


def create_figure(height: float, width: float = FIGURE_WIDTH_INCHES) -> Figure:
    """Create a figure of `width` by `height` inches with constrained layout, without pyplot."""
    figure = Figure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def create_subplots(
    panel_count: int, height: float, column_count: int = 3, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of panels.

    Parameters
    ----------
    panel_count : int
        Number of panels.
    height : float
        Height of each panel, in inches.
    column_count : int
        Maximum number of panels per row.
    **options
        Passed to `Figure.subplots`.

    Returns
    -------
    figure : Figure
    axes : list of Axes
        The panels in row-major order.
    """
    row_count = math.ceil(panel_count / column_count)
    column_count = math.ceil(panel_count / row_count)
    figure = create_figure(row_count * height)
    axes = list(figure.subplots(row_count, column_count, squeeze=False, **options).flat)
    for unused_axes in axes[panel_count:]:
        unused_axes.remove()
    return figure, axes[:panel_count]


def compute_negative_log10(p_values: pd.Series) -> pd.Series:
    """Compute -log10 of `p_values`, capped at 300 so that zero remains finite."""
    return -np.log10(p_values.clip(lower=1e-300))


def get_series_style(index: int) -> dict[str, Any]:
    """Return the color and marker of series `index`, so that color is never the only cue."""
    return {
        "color": SERIES_COLORS[index % len(SERIES_COLORS)],
        "marker": SERIES_MARKERS[index % len(SERIES_MARKERS)],
    }


def set_row_labels(axes: Axes, labels: Iterable[object], width: int = 42) -> None:
    """Label the y positions 0, 1, ... from the top, truncating `labels` to `width` characters."""
    tick_labels = [truncate_text(label, width) for label in labels]
    axes.set_yticks(range(len(tick_labels)), tick_labels)
    axes.set_ylim(len(tick_labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def add_bottom_legend(figure: Figure, entries: dict[str, Any], title: str | None = None) -> None:
    """Add a legend below the panels; `entries` maps labels to artists."""
    labels = [truncate_text(label, 36) for label in entries]
    column_count = max(1, min(len(labels), 105 // (max(map(len, labels)) + 8)))
    figure.legend(
        entries.values(), labels, loc="outside lower center", ncols=column_count, title=title
    )


def annotate_points(axes: Axes, points: Iterable[tuple[float, float, str]]) -> None:
    """Annotate the (x, y, label) `points` in order, omitting labels that would overlap.

    Call this function last, because it freezes the layout of the figure.
    """
    figure = axes.get_figure(root=True)
    assert figure is not None
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
        figure.set_layout_engine(None)
    axes_box = axes.get_window_extent()
    occupied_boxes = [text.get_window_extent() for text in axes.texts]
    for x, y, label in points:
        for offset, alignment in (((0, 7), "center"), ((3, 6), "left"), ((-3, 6), "right")):
            style: dict[str, Any] = {"textcoords": "offset points", "ha": alignment, "size": 7.5}
            text = axes.annotate(truncate_text(label, 34), (x, y), offset, **style)
            box = text.get_window_extent().padded(2)
            is_inside = axes_box.x0 <= box.x0 and box.x1 <= axes_box.x1
            if is_inside and not box.count_overlaps(occupied_boxes):
                occupied_boxes.append(box)
                break
            text.remove()


def export_figure(
    figure: Figure | None,
    name: str,
    title: str,
    caption: str,
    rows: pd.DataFrame,
    preview: bool = False,
) -> ReportFigure | Omission:
    """Render `figure` as a report block.

    Parameters
    ----------
    figure : Figure or None
        None if the plotting function had no values to plot.
    name : str
        Stem of the exported file names.
    title, caption : str
        Text displayed above the figure.
    rows : DataFrame
        The plotted values, exported as CSV.
    preview : bool
        Whether to render a PNG in addition to the SVG, whose text remains editable.

    Returns
    -------
    ReportFigure or Omission
        An `Omission` if `figure` is None.
    """
    if figure is None:
        return Omission(title, "The result has no values to plot.")
    svg, png = io.StringIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    if preview:
        figure.savefig(png, format="png", dpi=130)
    markup = "<svg" + svg.getvalue().partition("<svg")[2]  # without the XML prolog
    return ReportFigure(name, title, caption, rows, markup, png.getvalue() or None)
