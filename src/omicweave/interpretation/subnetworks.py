"""Magnitude pruning of the prior graph, and connectedness of each method's top features."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.storable import Storable
from omicweave.models.neural.transfuse import TransFuse

THRESHOLDS_PER_DECADE = 10
THRESHOLD_DECADES = 5
MIN_EDGES_PER_COMPONENT = 3


@dataclass(frozen=True, eq=False)
class Subnetworks(Storable):
    """Connected components of the prior graph after pruning."""

    nodes: pd.DataFrame
    """One row per node.

    Columns: `id` (row of the prior's nodes), `role`, `layer` ("" if unmeasured), `feature`, `gene`,
    `score` (integrated gradients), `direction` and `component` (1 is the largest).
    """
    edges: pd.DataFrame
    """One row per edge, by decreasing absolute weight.

    Columns: `source`, `target`, `kind`, `evidence`, `weight` and `component`.
    """
    threshold: float
    """Minimum absolute weight of a retained edge."""
    pruning_curve: pd.DataFrame
    """One row per candidate `threshold`.

    `edges` and `components` are counts, `largest` is the node count of the largest component, and
    `chosen` marks the selected threshold.
    """


def find_subnetworks(model: TransFuse, cohort: Cohort) -> Subnetworks:
    """Prune the prior edges of a fitted `model`, and compute node importances on `cohort`."""
    importances = model.compute_feature_importances(cohort)
    return prune_prior_graph(model.prior, model.get_edge_weights(), importances)


def prune_prior_graph(
    prior: PriorGraph, weights: np.ndarray, importances: pd.DataFrame
) -> Subnetworks:
    """Prune the prior graph at a data-driven threshold on the absolute edge weight.

    The threshold is lowered until just before the largest increase in the number of components.
    Initially each strong edge forms a separate component, which also increases that number, so the
    threshold is always lowered until components average `MIN_EDGES_PER_COMPONENT` edges.

    Parameters
    ----------
    prior : PriorGraph
        Prior graph.
    weights : ndarray
        Fitted edge weights, shape (n_edges,).
    importances : DataFrame
        Columns `layer`, `feature`, `score` and `direction`.

    Returns
    -------
    Subnetworks
        Retained nodes and edges, with the pruning curve.
    """
    edges = prior.edges.assign(weight=weights)
    edges = edges.sort_values("weight", key=np.abs, ascending=False, kind="stable")
    edges = _deduplicate_edges(edges[edges["weight"] != 0])
    magnitudes, n_nodes = edges["weight"].abs().to_numpy(), len(prior.nodes)
    steps = np.arange(THRESHOLD_DECADES * THRESHOLDS_PER_DECADE + 1) / THRESHOLDS_PER_DECADE
    thresholds = magnitudes.max(initial=0) / 10**steps
    rows = [
        {"threshold": t} | _summarize_graph(edges[magnitudes >= t], n_nodes) for t in thresholds
    ]
    curve = pd.DataFrame(rows)
    is_connected = curve["edges"] >= MIN_EDGES_PER_COMPONENT * curve["components"]
    steepest_index = np.diff(curve["components"]).argmax()
    threshold_index = int(max(steepest_index, np.argmax([*is_connected[:-1], True])))
    edges = edges[magnitudes >= thresholds[threshold_index]].reset_index(drop=True)
    component = _label_components(edges, n_nodes)
    nodes = (
        prior.nodes.assign(component=component)
        .reset_index(names="id")[component > 0]
        .merge(importances, on=["layer", "feature"], how="left")
        .fillna({"score": 0.0, "direction": 0})
        .astype({"direction": np.int64})
        .sort_values(["component", "score"], ascending=[True, False], ignore_index=True)
    )
    edges = edges.assign(component=component[edges["source"]])
    curve = curve.assign(chosen=curve.index == threshold_index)
    return Subnetworks(nodes, edges, float(thresholds[threshold_index]), curve)


def compute_connectedness(
    prior: PriorGraph, biomarkers: pd.DataFrame, subnetworks: Subnetworks
) -> pd.DataFrame:
    """Measure the connectedness of each method's top features in the prior graph.

    Parameters
    ----------
    prior : PriorGraph
        Prior graph.
    biomarkers : DataFrame
        Output of `find_biomarkers`.
    subnetworks : Subnetworks
        Sets the number of features taken per layer; reported as the method `subnetworks`.

    Returns
    -------
    DataFrame
        One row per `method`: the numbers of features `used`, `in_prior` and `selected` for the
        comparison; the `edges` and `components` of their induced subgraph, the size of its
        `largest` component and its `isolated` nodes; and the `expected_edges` of a random selection
        with the same number of features per layer.
    """
    nodes, edges = prior.nodes.reset_index(names="id"), _deduplicate_edges(prior.edges)
    pruned = subnetworks.nodes[subnetworks.nodes["layer"] != ""]
    layer_counts = pruned["layer"].value_counts()
    rows = []
    for method, features in [("subnetworks", pruned), *biomarkers.groupby("method", sort=False)]:
        ranked = features.sort_values("score", ascending=False, kind="stable")[["layer", "feature"]]
        in_prior = ranked.merge(nodes, on=["layer", "feature"])
        limits = in_prior["layer"].map(layer_counts).astype(float).fillna(0)
        selected = in_prior[in_prior.groupby("layer").cumcount() < limits]
        induced_edges = edges[
            edges["source"].isin(selected["id"]) & edges["target"].isin(selected["id"])
        ]
        row = {"method": method, "used": len(features), "in_prior": len(in_prior)}
        row |= {"selected": len(selected)} | _summarize_graph(induced_edges, len(nodes))
        row["isolated"] = len(selected) - len(
            np.union1d(induced_edges["source"], induced_edges["target"])
        )
        row["expected_edges"] = _compute_expected_edges(nodes["layer"], edges, selected["layer"])
        rows.append(row)
    return pd.DataFrame(rows)


def _compute_expected_edges(
    layers: pd.Series, edges: pd.DataFrame, selected_layers: pd.Series
) -> float:
    layer_sizes = layers.map(layers.value_counts()).to_numpy(float)
    sample_sizes = layers.map(selected_layers.value_counts()).astype(float).fillna(0).to_numpy()
    source, target, codes = edges["source"], edges["target"], layers.factorize()[0]
    same_layer = codes[source] == codes[target]
    target_probability = (sample_sizes[target] - same_layer) / (layer_sizes[target] - same_layer)
    return float(np.sum(sample_sizes[source] / layer_sizes[source] * target_probability))


def _deduplicate_edges(edges: pd.DataFrame) -> pd.DataFrame:
    """Keep the first edge of each unordered node pair."""
    return edges[~pd.DataFrame(np.sort(edges[["source", "target"]])).duplicated().to_numpy()]


def _label_components(edges: pd.DataFrame, n_nodes: int) -> np.ndarray:
    """Label components from 1 by decreasing size; isolated nodes get 0."""
    coordinates = edges["source"], edges["target"]
    adjacency = sparse.coo_array((np.ones(len(edges)), coordinates), (n_nodes, n_nodes))
    labels = connected_components(adjacency, directed=False)[1]
    sizes = np.bincount(labels)
    ranks = 1 + np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where(sizes > 1, ranks, 0)[labels]


def _summarize_graph(edges: pd.DataFrame, n_nodes: int) -> dict[str, int]:
    component = _label_components(edges, n_nodes)
    max_size = int(np.sum(component == 1))
    return {"edges": len(edges), "components": int(component.max()), "largest": max_size}


def build_cytoscape_files(subnetworks: Subnetworks) -> dict[str, str | pd.DataFrame]:
    """Build a GraphML document with all attributes and the equivalent tables, by file name."""
    graph = nx.DiGraph(name="TransFuse sub-networks", threshold=subnetworks.threshold)
    for node in subnetworks.nodes.to_dict("records"):
        graph.add_node(node.pop("id"), name=node["feature"], **node)
    for edge in subnetworks.edges.to_dict("records"):
        graph.add_edge(edge.pop("source"), edge.pop("target"), interaction=edge["kind"], **edge)
    return {
        "subnetworks.graphml": "\n".join(nx.generate_graphml(graph)) + "\n",
        "nodes.csv": subnetworks.nodes,
        "edges.csv": subnetworks.edges,
        "pruning_curve.csv": subnetworks.pruning_curve,
    }
