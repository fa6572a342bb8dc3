"""Sub-network diagrams and enrichment maps.

A sub-network is drawn in three columns (variants, genes and proteins) with one row per node, so
that labels cannot overlap.
"""

import math

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from omicweave.report.formatting import truncate_text
from omicweave.report.plots.common import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    compute_negative_log10,
    create_figure,
)

ROLE_LAYOUT = pd.DataFrame(
    {
        "column": [0, 1, 2],
        "heading": ["Variants", "Genes", "Proteins"],
        "color": [ORANGE, GREEN, BLUE],
    },
    index=["variant", "gene", "protein"],
)
COLUMN_X_POSITIONS = np.array([0.27, 0.4, 0.76])
LABEL_WIDTHS = (23, 16, 22)
BARYCENTER_ITERATIONS = 8


def compute_network_layout(
    nodes: pd.DataFrame, edges: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Order the nodes incident to `edges`, and compute the display attributes.

    Parameters
    ----------
    nodes : DataFrame
        Indexed by node ID, with the columns `name`, `role`, `score` and `component`.
    edges : DataFrame
        Has the columns `source` and `target` (node IDs) and `weight`.

    Returns
    -------
    nodes : DataFrame
        In display order, with `column`, `heading`, `color`, `label` and `radius` added.
    edges : DataFrame
        With `width` added, and with `source` and `target` as row indices of `nodes`.
    """
    graph = nx.from_pandas_edgelist(edges)
    nodes = nodes.loc[list(graph)].join(ROLE_LAYOUT, on="role")
    adjacency = nx.to_numpy_array(graph, weight=None) + np.eye(len(nodes))
    dfs_order = {node: step for step, node in enumerate(nx.dfs_preorder_nodes(graph))}
    y = nodes.index.map(dfs_order).to_numpy(float)
    for _ in range(BARYCENTER_ITERATIONS):  # barycenter heuristic: fewer edge crossings
        y = adjacency @ y / adjacency.sum(axis=1)
    nodes = nodes.iloc[np.lexsort((y, nodes["component"]))]
    widths = [LABEL_WIDTHS[column] for column in nodes["column"]]
    nodes = nodes.assign(
        label=list(map(truncate_text, nodes["name"], widths, strict=True)),
        radius=2.2 + 3.6 * np.sqrt(_scale_by_max(nodes["score"])),
    )
    edges = edges.assign(
        source=nodes.index.get_indexer(edges["source"]),
        target=nodes.index.get_indexer(edges["target"]),
        width=0.5 + 2.5 * _scale_by_max(edges["weight"].abs()),
    )
    return nodes.reset_index(drop=True), edges


def plot_network(nodes: pd.DataFrame, edges: pd.DataFrame) -> Figure:
    """Draw the tables returned by `compute_network_layout`."""
    columns = nodes.groupby("column")
    x = COLUMN_X_POSITIONS[nodes["column"]]
    y = ((columns.cumcount() + 0.5) / columns["name"].transform("size")).to_numpy()
    figure = create_figure(0.17 * columns.size().max() + 0.45)
    ax = figure.subplots()
    label_offsets = np.where(nodes["column"] == 1, 0.02 + 0.0095 * nodes["label"].str.len(), 0)
    for i, j, width in zip(edges["source"], edges["target"], edges["width"], strict=True):
        start = x[i] + label_offsets[i]
        arc_x = x[i] - 0.02 - min(0.22, 0.8 * abs(y[i] - y[j]))
        control = arc_x if x[i] == x[j] else (start + x[j]) / 2
        vertices = [(start, y[i]), (control, y[i]), (control, y[j]), (x[j], y[j])]
        curve = Path(vertices, [Path.MOVETO, *3 * [Path.CURVE4]])
        ax.add_artist(PathPatch(curve, fill=False, color=GRAY, alpha=0.6, linewidth=width))
    ax.scatter(x, y, (2 * nodes["radius"]) ** 2, nodes["color"], edgecolors="white", zorder=3)
    for index, (label, column) in enumerate(zip(nodes["label"], nodes["column"], strict=True)):
        offset, alignment = (0.016, "left") if column else (-0.016, "right")
        ax.text(x[index] + offset, y[index], label, ha=alignment, va="center")
    headings = columns["heading"].first()
    ax.set(xlim=(0, 1), ylim=(1, 0), yticks=[], frame_on=False)
    ax.set_xticks(COLUMN_X_POSITIONS[headings.index], headings, weight="bold")
    ax.tick_params(labeltop=True, labelbottom=False, length=0)
    return figure


def _scale_by_max(values: pd.Series) -> pd.Series:
    return (values / values.max()).fillna(0)


GRID_COLUMN_COUNT = 6
ENRICHMENT_COLORMAP = ListedColormap(colormaps["Blues"](np.linspace(0.1, 0.62, 64)))
"""Restricted to light colors, so that node labels remain legible."""


def plot_enrichment_map(terms: pd.DataFrame, edges: pd.DataFrame) -> Figure:
    """Draw enriched terms as numbered nodes, beside a legend grouped by cluster.

    Parameters
    ----------
    terms : DataFrame
        Has the columns `term_id`, `term`, `overlap`, `q_value`, `cluster` and `representative`.
    edges : DataFrame
        Has the columns `source` and `target` (term IDs) and `similarity`.
    """
    terms = terms.sort_values(["cluster", "q_value"])
    term_ids = pd.Index(terms["term_id"])
    endpoints = np.column_stack([term_ids.get_indexer(edges[end]) for end in ("source", "target")])
    legend_y = np.arange(len(terms)) + 0.5 * pd.factorize(terms["cluster"])[0]
    height = max(1.4 + 0.5 * math.sqrt(len(terms)), 0.165 * legend_y[-1] + 0.4)
    points = _compute_grid_layout(len(terms), endpoints, height)
    figure = create_figure(height)
    ax, legend_ax = figure.subplots(1, 2, width_ratios=[1, 1.15])

    for (start, end), similarity in zip(points[endpoints], edges["similarity"], strict=True):
        control = (start + end) / 2 + 0.15 * (end - start)[::-1] * [1, -1]  # avoids collinear nodes
        curve = Path([start, control, end], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        width = 0.2 + 1.5 * similarity
        ax.add_artist(PathPatch(curve, fill=False, color=GRAY, alpha=0.4, lw=width))
    areas = 130 + 170 * terms["overlap"] / terms["overlap"].max()
    log_q = compute_negative_log10(terms["q_value"])
    node_style = {"vmin": 0, "edgecolors": GRAY, "linewidths": 0.5, "zorder": 2}
    scatter = ax.scatter(*points.T, areas, log_q, cmap=ENRICHMENT_COLORMAP, **node_style)
    for row, term in enumerate(terms.itertuples()):
        ax.text(*points[row], row + 1, ha="center", va="center_baseline", size=7.5)
        text_style = {
            "va": "center",
            "size": 8,
            "weight": "bold" if term.representative else "normal",
        }
        legend_ax.text(0.04, legend_y[row], row + 1, ha="right", **text_style)
        legend_ax.text(0.07, legend_y[row], truncate_text(term.term, 56), **text_style)
    ax.set(xlim=(-0.1, 1.1), ylim=(-0.1, 1.1))
    padding = max(0, figure.get_figheight() / 0.18 - legend_y[-1] - 1) / 2
    legend_ax.set_ylim(legend_y[-1] + 0.5 + padding, -0.5 - padding)
    ax.set_axis_off()
    legend_ax.set_axis_off()
    label = "\N{MINUS SIGN}log10 q"
    figure.colorbar(
        scatter, ax=ax, label=label, location="bottom", shrink=0.5, fraction=0.05, pad=0.01
    )
    return figure


def _compute_grid_layout(
    node_count: int, endpoints: np.ndarray, height_inches: float
) -> np.ndarray:
    """Snap a spring layout to a hexagonal grid in the unit square, so that no nodes overlap."""
    graph = nx.complete_graph(node_count)
    nx.set_edge_attributes(graph, 0.02, "weight")  # keeps disconnected clusters close together
    graph.add_edges_from(endpoints.tolist(), weight=1)
    spring_xy = np.array(
        list(nx.spring_layout(graph, k=1.2 / math.sqrt(node_count), seed=0).values())
    )
    row_count = int((height_inches - 0.6) / 0.45)
    row, column = np.divmod(np.arange(row_count * GRID_COLUMN_COUNT), GRID_COLUMN_COUNT)
    grid_xy = np.column_stack(
        [(column + row % 2 / 2) / (GRID_COLUMN_COUNT - 0.5), row / (row_count - 1)]
    )
    return grid_xy[linear_sum_assignment(cdist(spring_xy / 2 + 0.5, grid_xy, "sqeuclidean"))[1]]
