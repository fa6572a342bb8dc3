from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from omicweave.interpretation.subnetworks import (
    build_cytoscape_files,
    compute_connectedness,
    find_subnetworks,
    prune_prior_graph,
)
from reference.prior_graphs import make_random_prior
from tests.models.helpers import make_fast_networks
from tests.toy import make_toy_cohort, make_toy_prior


def make_importances(prior, seed=0):
    score = np.random.default_rng(seed).random(len(prior.nodes))
    return prior.nodes[["layer", "feature"]].assign(score=score, direction=1)


def build_graph(edges):
    return nx.from_pandas_edgelist(edges)


@pytest.fixture(scope="module")
def simulated_graph():
    """Graph in which three proteins have large edge weights and all other weights are noise."""
    prior, rng = make_random_prior(1), np.random.default_rng(0)
    edges = prior.edges.query("source != target").drop_duplicates(ignore_index=True)
    prior = replace(prior, edges=edges)
    signal_mask = prior.edges["target"].isin([1600, 1650, 1700]).to_numpy()
    weights = rng.choice([-1, 1], len(signal_mask)) * np.where(
        signal_mask, rng.uniform(0.1, 0.5, len(signal_mask)), 1.2e-3 * rng.random(len(signal_mask))
    )
    return prior, signal_mask, prune_prior_graph(prior, weights, make_importances(prior)), weights


def test_pruning_separates_signal_from_noise(simulated_graph):
    prior, signal_mask, subnetworks, _ = simulated_graph
    assert 1.2e-3 < subnetworks.threshold < 0.1
    assert nx.utils.edges_equal(
        build_graph(subnetworks.edges).edges, build_graph(prior.edges[signal_mask]).edges
    )


def test_components_match_networkx(simulated_graph):
    prior, _, subnetworks, weights = simulated_graph
    for row in subnetworks.pruning_curve[::5].itertuples():
        graph = build_graph(prior.edges[np.abs(weights) >= row.threshold])
        sizes = [len(component) for component in nx.connected_components(graph)]
        assert (row.edges, row.components, row.largest) == (
            len(graph.edges),
            len(sizes),
            max(sizes),
        )
    components = [set(ids) for _, ids in subnetworks.nodes.groupby("component")["id"]]
    assert components == sorted(components, key=len, reverse=True)
    expected = nx.connected_components(build_graph(subnetworks.edges))
    assert set(map(frozenset, components)) == set(map(frozenset, expected))


def test_expected_edges_match_random_selections(simulated_graph):
    prior, _, subnetworks, _ = simulated_graph
    tables = [make_importances(prior, seed).assign(method=f"random{seed}") for seed in range(1, 41)]
    unmatched = pd.DataFrame([{"method": "other", "layer": "vbm", "feature": -1, "score": 1.0}])
    table = compute_connectedness(prior, pd.concat([*tables, unmatched]), subnetworks).set_index(
        "method"
    )
    pruned, random = table.loc["subnetworks"], table.filter(like="random", axis=0)
    induced_subgraph = build_graph(prior.edges).subgraph(subnetworks.nodes["id"])
    assert (pruned["edges"], pruned["isolated"]) == (len(induced_subgraph.edges), 0)
    assert (random["selected"] == len(subnetworks.nodes)).all()
    assert random["edges"].mean() == pytest.approx(pruned["expected_edges"], rel=0.1)
    assert table.loc["other", ["used", "in_prior", "edges", "largest"]].tolist() == [1, 0, 0, 0]


def test_causal_subnetwork_round_trips_through_graphml():
    cohort = make_toy_cohort(600, effect=2, missing=0.2)
    subnetworks = find_subnetworks(
        make_fast_networks(make_toy_prior(), 15)["transfuse"].fit(cohort), cohort
    )
    assert {"rna2", "rna3"} <= set(subnetworks.nodes["feature"])
    assert len(subnetworks.edges) < len(make_toy_prior().edges) / 2
    subnetworks.nodes.loc[0, "feature"] = "<script>&"
    graph = nx.parse_graphml(
        build_cytoscape_files(subnetworks)["subnetworks.graphml"], node_type=int
    )
    assert dict(graph.nodes(data="name")) == subnetworks.nodes.set_index("id")["feature"].to_dict()
    weights = subnetworks.edges[["source", "target", "weight"]].itertuples(index=False, name=None)
    assert set(graph.edges(data="weight")) == set(weights)


def test_zero_weights_yield_empty_subnetwork():
    prior = make_toy_prior()
    subnetworks = prune_prior_graph(prior, np.zeros(len(prior.edges)), make_importances(prior))
    assert subnetworks.nodes.empty
    assert (
        compute_connectedness(prior, make_importances(prior).assign(method="lasso"), subnetworks)[
            "selected"
        ].sum()
        == 0
    )


def test_pruning_continues_past_single_edge_components():
    prior = make_random_prior(1)
    weights = np.random.default_rng(0).laplace(size=len(prior.edges))
    subnetworks = prune_prior_graph(prior, weights, make_importances(prior))
    [threshold_index] = np.flatnonzero(subnetworks.pruning_curve["chosen"])
    assert threshold_index > np.diff(subnetworks.pruning_curve["components"]).argmax()
    sizes = subnetworks.pruning_curve["edges"] / subnetworks.pruning_curve["components"]
    assert sizes[threshold_index - 1] < 3 <= sizes[threshold_index]
