"""Report section on the variant-gene-protein sub-networks of the pruned TransFuse model."""

from typing import cast

import numpy as np
import pandas as pd

from omicweave.core.formatting import format_count
from omicweave.interpretation.subnetworks import Subnetworks
from omicweave.report.document import (
    NetworkViewer,
    Omission,
    Paragraph,
    ReportFigure,
    ReportSection,
    ReportTable,
)
from omicweave.report.formatting import apply_display_labels, format_feature_labels, format_number
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.basic import plot_threshold_curve
from omicweave.report.plots.common import export_figure
from omicweave.report.plots.network import compute_network_layout, plot_network
from omicweave.report.sections.base import EmptyResultError, define_section

INITIAL_EDGE_COUNT = 40
MAX_EMBEDDED_EDGES = 400


@define_section("subnetworks", "Sub-networks", ["subnetworks"])
def build_subnetworks_section(
    section: ReportSection, inputs: ReportInputs, result: Subnetworks
) -> None:
    """Build the section with the network viewer, the pruning curve and the connectedness table."""
    if result.edges.empty or result.nodes.empty:
        raise EmptyResultError("No edge remains after pruning.")
    sizes = result.nodes["component"].value_counts()
    curve = result.pruning_curve[result.pruning_curve["threshold"] > 0]
    axis_labels = ("log10 edge weight threshold", "Connected components")
    section.add_blocks(
        Paragraph(
            "The connections of TransFuse are masked by the prior network. Magnitude pruning "
            f"retains {format_count(len(result.edges), 'edge')} in "
            f"{format_count(len(sizes), 'connected component')}; the largest has {sizes.max():,} "
            "nodes. These sub-networks describe the fitted model and have no error rate control."
        ),
        _build_viewer(result.nodes, result.edges),
        export_figure(
            plot_threshold_curve(
                curve["threshold"], curve["components"], result.threshold, axis_labels
            ),
            "pruning",
            "Pruning threshold",
            "The threshold is lowered until the components have merged, and at least to the "
            "value that precedes the largest increase in the number of components.",
            result.pruning_curve,
        ),
    )
    section.add_subsection(_build_connectedness_section(inputs))


@define_section("connectedness", "Connectedness of the top features", ["connectedness"])
def _build_connectedness_section(
    section: ReportSection, _: ReportInputs, rows: pd.DataFrame
) -> None:
    caption = (
        "Observed number of prior network edges among each method's top features, and the "
        "number expected for a random feature set of equal size."
    )
    rows = apply_display_labels(rows)
    section.add_blocks(ReportTable("connectedness", section.title, caption, rows, collapsed=True))


def _build_viewer(nodes: pd.DataFrame, edges: pd.DataFrame) -> NetworkViewer | Omission:
    nodes = nodes.set_index("id").assign(name=format_feature_labels(nodes))
    nodes["score"] = nodes["score"].fillna(0)
    nodes["description"] = [_describe_node(node) for _, node in nodes.iterrows()]
    edges = edges.sort_values("weight", key=abs, ascending=False, kind="stable")
    edges = edges[edges["source"] != edges["target"]]
    title = "Largest sub-networks"
    if edges.empty:
        return Omission(title, "Only self-loops remain after pruning.")
    # Edge kinds are interleaved, because their weights differ in scale.
    rank_in_kind = edges.groupby(["component", "kind"]).cumcount()
    edges = edges.iloc[np.lexsort((rank_in_kind, edges["component"]))].head(MAX_EMBEDDED_EDGES)
    initial_edges = edges.head(INITIAL_EDGE_COUNT)
    static_figure = export_figure(
        plot_network(*compute_network_layout(nodes, initial_edges)),
        "subnetwork",
        title,
        "Node size shows feature importance, and edge width shows absolute weight. Edges are "
        "added by component, in decreasing absolute weight within each edge type.",
        initial_edges.assign(
            **{end: initial_edges[end].map(nodes["name"]) for end in ("source", "target")}
        ),
        preview=True,
    )
    nodes, edges = compute_network_layout(nodes, edges)
    edges["initially_visible"] = np.arange(len(edges)) < INITIAL_EDGE_COUNT
    return NetworkViewer(
        nodes.drop(columns=["layer", "feature", "gene", "role", "score", "direction"]).round(2),
        edges[["source", "target", "width", "initially_visible"]].round(2),
        cast(ReportFigure, static_figure),
    )


def _describe_node(node: pd.Series) -> str:
    if not node["layer"]:
        return f"{node['name']}: unmeasured {node['role']} (latent node)."
    return f"{node['name']}: layer {node['layer']}, importance {format_number(node['score'])}."
