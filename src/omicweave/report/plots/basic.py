"""Forest plots, bar charts, line plots, heatmaps, interaction plots and box plots.

Each plotting function returns a Matplotlib figure, or None if there is no value to plot.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from omicweave.report.formatting import format_number, truncate_text
from omicweave.report.plots.common import (
    BLUE,
    DIVERGING_COLORMAP,
    FIGURE_WIDTH_INCHES,
    GRAY,
    LIGHT_GRAY,
    ORANGE,
    ROW_HEIGHT_INCHES,
    SEQUENTIAL_COLORMAP,
    SKY_BLUE,
    TEXT_COLOR,
    add_bottom_legend,
    create_figure,
    create_subplots,
    get_series_style,
    set_row_labels,
)

INCHES_PER_CHARACTER = 0.062
CHARACTERS_PER_PANEL = 26


def plot_intervals(
    rows: pd.DataFrame,
    label_column: str,
    axis_label: str | dict[str, str],
    *,
    panel_column: str | None = None,
    categories: tuple[str, list[str]] | None = None,
    reference_value: float | None = None,
) -> Figure | None:
    """Draw a forest plot of point estimates and intervals.

    Parameters
    ----------
    rows : DataFrame
        Has the columns `mean`, `low` and `high`.
    label_column : str
        Column of row labels.
    axis_label : str or dict of str to str
        Label of the shared x-axis, or the label of an independent x-axis for each panel.
    panel_column : str, optional
        Column that splits the rows into panels.
    categories : tuple of (str, list of str), optional
        Column that sets color and marker, and its levels in order. The last level is gray.
    reference_value : float, optional
        Position of a dashed vertical line.
    """
    if (rows := rows.dropna(subset="mean")).empty:
        return None
    labels = pd.Index(rows[label_column].unique())
    category_column, levels = categories or (None, [""])
    panels = _group_rows(rows, panel_column)
    figure, axes = create_subplots(
        len(panels),
        ROW_HEIGHT_INCHES * len(labels) + 0.75,
        sharey=True,
        sharex=isinstance(axis_label, str),
    )
    figure.set_layout_engine("constrained", wspace=0.06)
    handles = {}
    for ax, (title, panel) in zip(axes, panels.items(), strict=True):
        for name, series in _group_rows(panel, category_column).items():
            y_positions = labels.get_indexer(series[label_column])
            style = get_series_style(levels.index(name))
            if len(levels) > 1 and name == levels[-1]:
                style["color"] = GRAY
            ax.hlines(y_positions, series["low"], series["high"], style["color"])
            (handles[name],) = ax.plot(series["mean"], y_positions, linestyle="", **style)
        for y, mean in zip(labels.get_indexer(panel[label_column]), panel["mean"], strict=True):
            text = format_number(round(mean, 3) if rows["mean"].abs().max() > 0.01 else mean)
            ax.text(1.02, y, text, transform=ax.get_yaxis_transform(), va="center")
        if reference_value is not None:
            ax.axvline(reference_value, color=GRAY, linestyle="--", linewidth=0.8)
        set_row_labels(ax, labels)
        _format_panel(
            ax, title, axis_label if isinstance(axis_label, str) else axis_label[title], len(panels)
        )
        ax.grid(axis="y")
    if categories:
        _add_legend_row(figure, levels, handles)
    return figure


def plot_bars(
    rows: pd.DataFrame,
    label_column: str,
    value_column: str,
    axis_label: str,
    *,
    panel_column: str | None = None,
    highlight_column: str | None = None,
    legend_labels: tuple[str, str] = ("", ""),
) -> Figure | None:
    """Draw a horizontal bar chart.

    Parameters
    ----------
    rows : DataFrame
        One row per bar.
    label_column, value_column : str
        Columns of bar labels and bar lengths.
    axis_label : str
        Label of the x-axis.
    panel_column : str, optional
        Column that splits the rows into panels.
    highlight_column : str, optional
        Boolean column; bars are gray where it is false.
    legend_labels : tuple of (str, str)
        Legend labels of the highlighted bars and of the gray bars.
    """
    if (rows := rows.dropna(subset=value_column)).empty:
        return None
    panels = _group_rows(rows, panel_column)
    max_bar_count = max(len(panel) for panel in panels.values())
    figure, axes = create_subplots(
        len(panels), ROW_HEIGHT_INCHES * max_bar_count + 0.8, 2 if len(panels) == 4 else 3
    )
    styles: list[dict[str, Any]] = [{"color": BLUE}, {"color": LIGHT_GRAY, "edgecolor": GRAY}]
    handles = {}
    for ax, (title, panel) in zip(axes, panels.items(), strict=True):
        is_highlighted = panel[highlight_column] if highlight_column else np.ones(len(panel))
        highlight_mask = np.asarray(is_highlighted, bool)
        for name, mask, style in zip(
            legend_labels, (highlight_mask, ~highlight_mask), styles, strict=True
        ):
            if mask.any():
                lengths = panel[value_column].to_numpy()[mask]
                handles[name] = ax.barh(np.flatnonzero(mask), lengths, 0.7, linewidth=0.5, **style)
        set_row_labels(ax, panel[label_column], {1: 56, 2: 30, 4: 30}.get(len(panels), 21))
        ax.set_ylim(max_bar_count - 0.5, -0.5)
        _format_panel(ax, title, axis_label, len(panels))
        ax.grid(axis="x")
    if highlight_column:
        _add_legend_row(figure, legend_labels, handles)
    return figure


def plot_lines(
    rows: pd.DataFrame,
    x: str,
    y: str,
    axis_labels: tuple[str, str],
    *,
    series_column: str | None = None,
    panel_column: str | None = None,
    diagonal: bool = False,
    band_columns: tuple[str, str] | None = None,
    height: float = 3.0,
) -> Figure | None:
    """Draw a line plot.

    Parameters
    ----------
    rows : DataFrame
        One row per point.
    x, y : str
        Columns of coordinates.
    axis_labels : tuple of (str, str)
        Labels of the x-axis and the y-axis.
    series_column, panel_column : str, optional
        Columns that split the rows into lines and into panels.
    diagonal : bool
        Whether to draw the identity line.
    band_columns : tuple of (str, str), optional
        Columns of the lower and upper bounds of a band around the first line.
    height : float
        Height of each panel, in inches.
    """
    if (rows := rows.dropna(subset=[x, y])).empty:
        return None
    panels, labels = _group_rows(rows, panel_column), list(_group_rows(rows, series_column))
    figure, axes = create_subplots(len(panels), height)
    handles = {}
    for ax, (title, panel) in zip(axes, panels.items(), strict=True):
        for name, series in _group_rows(panel, series_column).items():
            style, step = get_series_style(labels.index(name)), max(1, len(series) // 10)
            (handles[name],) = ax.plot(series[x], series[y], markevery=step, **style)
            if band_columns and name == labels[0]:
                bounds = series[band_columns[0]], series[band_columns[1]]
                ax.fill_between(series[x], *bounds, color=BLUE, alpha=0.12, linewidth=0)
        if diagonal:
            limits = [panel[[x, y]].min(axis=None), panel[[x, y]].max(axis=None)]
            ax.plot(limits, limits, color=GRAY, linestyle="--", linewidth=0.8, zorder=1)
        _format_panel(ax, title, axis_labels[0], len(panels))
        ax.locator_params(axis="x", integer=rows[x].dtype.kind == "i")
        ax.set_ylabel(axis_labels[1])
    if diagonal and len(panels) == 1:
        figure.set_figwidth(4.4)
    if series_column and len(panels) == 1:
        figure.set_figwidth(min(FIGURE_WIDTH_INCHES, figure.get_figwidth() + 1))
        figure.legend(handles.values(), map(truncate_text, handles), loc="outside right upper")
    elif series_column:
        add_bottom_legend(figure, handles)
    return figure


def plot_heatmap(
    rows: pd.DataFrame,
    row_key: str,
    column_key: str,
    value_column: str,
    colorbar_label: str,
    *,
    signed: bool = True,
    highlight_column: str | None = None,
    min_color_limit: float = 0,
) -> Figure | None:
    """Draw a heatmap, with rows and columns in order of first appearance.

    Parameters
    ----------
    rows : DataFrame
        One row per cell.
    row_key, column_key, value_column : str
        Columns of the row labels, the column labels and the cell values.
    colorbar_label : str
        Label of the colorbar.
    signed : bool
        Whether to use a diverging colormap centered on zero.
    highlight_column : str, optional
        Boolean column; cells are marked with a dot where it is true.
    min_color_limit : float
        Minimum extent of the color scale, so that small values are not drawn saturated.
    """
    if rows[value_column].isna().all():
        return None
    cells = rows.drop_duplicates([row_key, column_key]).set_index([row_key, column_key])
    order = {"index": rows[row_key].unique(), "columns": rows[column_key].unique()}
    pivot = cells[value_column].unstack().reindex(**order)
    n_rows, n_columns = pivot.shape
    row_names = [truncate_text(name, 34) for name in pivot.index]
    column_names = [truncate_text(name, 34) for name in pivot.columns]
    margin = INCHES_PER_CHARACTER * max(map(len, row_names)) + 0.25
    label_width = INCHES_PER_CHARACTER * max(map(len, column_names))
    max_width = max(FIGURE_WIDTH_INCHES, margin + 0.135 * n_columns)
    width = float(np.clip(margin + 0.8 * n_columns, 3.2, max_width))
    is_horizontal = label_width + 0.1 < (width - margin) / n_columns
    figure = create_figure(0.18 * n_rows + 0.75 + (0.1 if is_horizontal else label_width), width)
    ax = figure.subplots()

    values = np.ma.masked_invalid(pivot.to_numpy(float))
    color_limit = max(min_color_limit, pivot.abs().fillna(0).max(axis=None)) or 1.0
    cmap = DIVERGING_COLORMAP if signed else SEQUENTIAL_COLORMAP
    norm = Normalize(-color_limit * signed, color_limit)
    edges = np.arange(n_columns + 1) - 0.5, np.arange(n_rows + 1) - 0.5
    mesh = ax.pcolormesh(*edges, values, edgecolor="white", linewidth=0.4, cmap=cmap, norm=norm)
    if highlight_column:
        y, x = np.nonzero(cells[highlight_column].unstack().reindex(**order).eq(True).to_numpy())
        ax.plot(x, y, "o", color="black", markeredgecolor="white", markeredgewidth=0.6)
    set_row_labels(ax, row_names)
    ax.set_xticks(range(n_columns), column_names, rotation=0 if is_horizontal else 90)
    ax.tick_params(length=0, labelsize=8)
    ax.spines["bottom"].set_visible(False)
    shrink, pad = min(1, 1.8 / (width - margin)), 0.08 / (0.18 * n_rows)
    colorbar = figure.colorbar(
        mesh, label=colorbar_label, location="top", shrink=shrink, fraction=0.5, pad=pad
    )
    colorbar.outline.set_visible(False)
    colorbar.locator = MaxNLocator(4)
    return figure


def plot_threshold_curve(
    thresholds: Sequence[float],
    counts: Sequence[int],
    threshold: float,
    axis_labels: tuple[str, str],
) -> Figure | None:
    """Plot `counts` against log10 of `thresholds`, with a vertical line at `threshold`."""
    if pd.isna(counts).all():
        return None
    figure = create_figure(2.3)
    ax = figure.subplots()
    ax.plot(np.log10(thresholds), counts, color=BLUE)
    if threshold > 0:
        line = ax.axvline(np.log10(threshold), color=ORANGE, linestyle="--")
        add_bottom_legend(figure, {f"Threshold used: {format_number(threshold)}": line})
    ax.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
    ax.set_ylim(0, 1.1 * max(counts) + 1)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _group_rows(rows: pd.DataFrame, column: str | None) -> dict[Any, pd.DataFrame]:
    if column is None:
        return {"": rows}
    return dict(list(rows.groupby(column, sort=False, observed=True)))


def _add_legend_row(figure: Figure, order: Sequence[str], handles: dict[str, Any]) -> None:
    """Add a legend of the plotted series, enlarging the figure to preserve the row height."""
    figure.set_figheight(figure.get_figheight() + 0.25)
    add_bottom_legend(figure, {name: handles[name] for name in order if name in handles})


def _format_panel(ax: Axes, title: object, axis_label: str, n_panels: int) -> None:
    ax.set_title(truncate_text(title, 84 // min(n_panels, 3)))
    ax.set_xlabel(axis_label)
    ax.tick_params(labelbottom=True)
    ax.xaxis.set_major_locator(MaxNLocator({1: 6, 2: 5}.get(n_panels, 3), steps=[1, 2, 5, 10]))


def plot_interactions(cells: pd.DataFrame, axis_label: str) -> Figure | None:
    """Draw one interaction plot per `variant` and `exposure`, with one line per `genotype`.

    `cells` also has the columns `level` (of the exposure), `mean`, `se` and `q_value`.
    """
    if (cells := cells.dropna(subset="mean")).empty:
        return None
    pairs = list(cells.groupby(["variant", "exposure"], sort=False))
    genotypes = sorted(cells["genotype"].unique())
    figure, axes = _create_group_panels(len(pairs))
    handles = {}
    for ax, ((variant, exposure), pair) in zip(axes, pairs, strict=True):
        levels = pd.Index(pair["level"].unique())
        for genotype, line in pair.groupby("genotype"):
            index = genotypes.index(genotype)
            x = levels.get_indexer(line["level"]) + 0.06 * (index - (len(genotypes) - 1) / 2)
            order = np.argsort(x)
            mean, error = line["mean"].iloc[order], line["se"].iloc[order]
            handles[genotype] = ax.errorbar(x[order], mean, error, **get_series_style(index))
        _label_groups(ax, levels, variant)
        q_value = format_number(pair["q_value"].iloc[0])
        ax.set(xlabel=f"{truncate_text(exposure, 20)} (q = {q_value})", ylabel=axis_label)
    entries = {f"{genotype:g}": handles[genotype] for genotype in genotypes}
    add_bottom_legend(figure, entries, "Effect allele dosage (for a gene, 1 = mutated)")
    return figure


def plot_quartiles(groups: pd.DataFrame) -> Figure | None:
    """Draw box plots of `q1`, `median` and `q3` by `group`, one panel per `layer` and `feature`."""
    if (groups := groups.dropna(subset="median")).empty:
        return None
    features = list(groups.groupby(["layer", "feature"], sort=False))
    figure, axes = _create_group_panels(len(features))
    for ax, ((layer, feature), panel) in zip(axes, features, strict=True):
        x, iqr = np.arange(len(panel)), panel["q3"] - panel["q1"]
        ax.use_sticky_edges = False
        ax.bar(x, iqr, 0.55, panel["q1"], color=SKY_BLUE, edgecolor=BLUE, alpha=0.6)
        ax.hlines(panel["median"], x - 0.275, x + 0.275, TEXT_COLOR)
        _label_groups(ax, pd.Index(panel["group"]), feature)
        ax.set_ylabel(truncate_text(layer, 22))
    return figure


def _create_group_panels(panel_count: int) -> tuple[Figure, list[Axes]]:
    figure, axes = create_subplots(panel_count, 2.2 if panel_count > 3 else 2.6)
    figure.set_figwidth(max(4.4, min(figure.get_figwidth(), 2.8 * panel_count)))
    return figure, axes


def _label_groups(ax: Axes, groups: pd.Index, title: str) -> None:
    labels = [truncate_text(group, 16) for group in groups]
    is_horizontal = len(labels) * (max(map(len, labels)) + 1) <= CHARACTERS_PER_PANEL
    ax.set_xticks(range(len(labels)), labels, rotation=0 if is_horizontal else 90, size=8)
    ax.set(xlim=(-0.5, len(labels) - 0.5), title=truncate_text(title, 26))
    ax.locator_params(axis="y", nbins=4)
