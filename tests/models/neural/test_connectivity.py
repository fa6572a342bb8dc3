"""Tests of the sparse layers derived from the prior graph, and of graph randomization."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split
from omicweave.models.neural.connectivity import OmicsModule, SparseConnectivity, recompute_fan_in
from omicweave.models.neural.network import NeuralNetwork
from omicweave.models.neural.stack import NetworkStack
from omicweave.preprocessing.priors.graph_randomization import rewire_fold_graphs, rewire_graph
from reference.prior_graphs import make_random_prior
from tests.toy import make_toy_prior


def test_rewiring_randomizes_edges_with_fixed_degrees():
    prior = make_random_prior(1)
    edges = prior.edges.drop_duplicates().query("source != target")
    prior = replace(prior, edges=edges)
    rewired_edges = rewire_graph(prior, 0).edges
    for endpoint in ("source", "target"):
        assert (
            rewired_edges.groupby(["kind", endpoint])
            .size()
            .equals(edges.groupby(["kind", endpoint]).size())
        )
    assert not rewired_edges.duplicated().any()
    assert (rewired_edges["source"] != rewired_edges["target"]).all()
    pairs = set(
        rewired_edges.query("kind == 'protein_protein'")[["source", "target"]].itertuples(False)
    )
    assert pairs == {pair[::-1] for pair in pairs}
    assert len(rewired_edges.merge(edges)) < 0.08 * len(edges)
    assert rewired_edges.equals(rewire_graph(prior, 0).edges)
    assert not rewired_edges.equals(rewire_graph(prior, 1).edges)


def test_rewiring_differs_between_folds():
    splits = [Split(0, fold, np.arange(5), np.arange(5, 9)) for fold in (0, 1, 0)]
    fold0_edges, fold1_edges, repeated_edges = (
        graph.edges for graph in rewire_fold_graphs(make_toy_prior(), splits, 0)
    )
    assert fold0_edges.equals(repeated_edges)
    assert not fold0_edges.equals(fold1_edges)


def test_layers_of_same_role_have_separate_bridged_modules():
    prior = make_toy_prior()
    prior.nodes.loc[40:49, "layer"] = "methylation"
    connectivity = SparseConnectivity.from_prior(prior)
    assert list(connectivity.features) == ["dna", "methylation", "rna", "protein"]
    assert connectivity.bridge_layer.n_inputs == 20 + 10 + 10
    rows = np.concatenate([module.prior_edge_indices for module in connectivity.modules])
    assert sorted(rows[rows >= 0]) == list(range(len(prior.edges)))


@pytest.mark.parametrize("n_features", [1, 100, 5000])
def test_module_without_prior_connects_all_features(n_features):
    module = OmicsModule.create_without_prior("vbm", pd.RangeIndex(n_features))
    assert set(module.edges[:, 1]) == set(range(n_features))
    assert len(module.edges) <= max(4096, 2 * n_features)


def test_recomputed_fan_in_normalizes_initial_variance():
    layer = recompute_fan_in(
        SparseConnectivity.from_prior(make_random_prior(1)).modules[1].to_network_layer()
    )
    squares = NeuralNetwork.initialize([layer], [0]).get_weights(0) ** 2
    assert np.bincount(layer.edges[:, 0], squares).mean() == pytest.approx(1 / 3, rel=0.05)


def test_large_prior_mask_stays_sparse():
    roles = np.repeat(["variant", "gene", "protein"], [78_000, 20_000, 200])
    nodes = pd.DataFrame({"role": roles, "layer": roles, "feature": range(len(roles)), "gene": ""})
    sources = np.arange(98_000)
    targets = np.where(sources < 78_000, 78_000 + sources % 20_000, 98_000 + sources % 200)
    kinds = np.where(sources < 78_000, "variant_gene", "gene_protein")
    edges = pd.DataFrame({"source": sources, "target": targets, "kind": kinds})
    tracemalloc.start()
    connectivity = SparseConnectivity.from_prior(PriorGraph(nodes, edges, pd.DataFrame()))
    layers = connectivity.build_layers(0, (186, 64), 1)
    stack = NetworkStack.from_networks([NeuralNetwork.initialize(layers, [0])], torch.device("cpu"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    stack.backward(stack.forward(torch.ones(1, len(nodes), 4)), torch.ones(1, 1, 4))
    assert peak_bytes < 50e6  # a dense boolean mask would take 1,560 MB
    assert stack.parameters.numel() < 250_000
    assert stack.gradients[0, :78_000].any()
