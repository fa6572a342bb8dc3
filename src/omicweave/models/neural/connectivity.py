"""Sparse network layers of TransFuse and MoFNet, derived from the prior graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from omicweave.core.layer import Role
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.storable import Storable
from omicweave.models.neural.network import NetworkLayer, build_dense_head

MODULE_EDGE_KINDS: dict[Role, tuple[str, Role]] = {
    "variant": ("variant_gene", "gene"),
    "gene": ("gene_protein", "protein"),
    "protein": ("protein_protein", "protein"),
}
"""Maps a layer's role to the edge kind of its module and the role of the module's nodes."""

RANDOM_MODULE_NODE_COUNT = 32
RANDOM_MODULE_EDGE_COUNT = 4096


@dataclass(frozen=True, eq=False)
class OmicsModule(Storable):
    """The sparse connections from the features of one omics layer to hidden nodes."""

    layer: str
    role: Role
    """Role of the layer in the prior graph; `phenotype` for a layer outside the graph."""
    features: pd.Index
    n_nodes: int
    edges: np.ndarray
    """Sorted (node index, feature index) pairs, of shape (n_edges, 2)."""
    prior_edge_indices: np.ndarray
    """Row of each edge in `PriorGraph.edges`; -1 for an edge that is not in the prior graph."""

    @classmethod
    def create_without_prior(cls, layer: str, features: pd.Index) -> Self:
        """Create a module that is dense for few `features` and randomly sparse for many."""
        n_nodes, n_features = RANDOM_MODULE_NODE_COUNT, len(features)
        degree = int(np.clip(RANDOM_MODULE_EDGE_COUNT // n_features, 2, n_nodes))
        nodes = np.random.default_rng(0).random((n_features, n_nodes)).argsort()[:, :degree]
        edges = _build_edge_list(nodes.ravel(), np.arange(n_features).repeat(degree))[0]
        return cls(layer, "phenotype", features, n_nodes, edges, np.full(len(edges), -1))

    def to_network_layer(self) -> NetworkLayer:
        """Convert the module to a sparse network layer with the fan-in of a dense one."""
        n_features = len(self.features)
        return NetworkLayer(n_features, np.full(self.n_nodes, n_features), self.edges)


@dataclass(frozen=True, eq=False)
class SparseConnectivity(Storable):
    """The sparse layers of TransFuse: the omics modules and the bridge layer."""

    modules: list[OmicsModule]
    """Variant, gene and protein modules, in that order, followed by modules without a prior."""
    bridge_layer: NetworkLayer | None = None
    """Connects the nodes of the variant and gene modules to the protein nodes."""

    @classmethod
    def from_prior(cls, prior: PriorGraph) -> Self:
        """Build one module per omics layer of `prior`, and the bridge layer where applicable."""
        modules = [
            _build_module(prior, layer, role)
            for role in MODULE_EDGE_KINDS
            for layer in _get_layer_names(prior, role)
        ]
        proteins, genes, _ = _get_edge_indices(prior, "gene_protein", "gene", "protein")
        identity = np.arange(len(_get_nodes(prior, "protein")))
        nodes, inputs, n_inputs = [], [], 0
        for module in modules:
            if module.role != "protein":
                nodes.append(proteins if module.role == "variant" else identity)
                inputs.append(n_inputs + (genes if module.role == "variant" else identity))
                n_inputs += module.n_nodes
        if not n_inputs or not len(identity):
            return cls(modules)
        edges = _build_edge_list(np.concatenate(nodes), np.concatenate(inputs))[0]
        return cls(modules, NetworkLayer(n_inputs, np.full(len(identity), n_inputs), edges))

    @property
    def features(self) -> dict[str, pd.Index]:
        """Input feature names of each module, by layer name."""
        return {module.layer: module.features for module in self.modules}

    def build_layers(
        self, n_auxiliary: int, hidden_sizes: Sequence[int], n_outputs: int
    ) -> list[NetworkLayer]:
        """Build the network layers of TransFuse.

        Parameters
        ----------
        n_auxiliary : int
            Number of inputs that follow the features and pass directly to the head.
        hidden_sizes : sequence of int
            Hidden layer sizes of the dense head.
        n_outputs : int
            Number of network outputs.

        Returns
        -------
        layers : list of NetworkLayer
            The modules as one block-diagonal layer, the bridge layer if any, and the head.
        """
        blocks = [module.to_network_layer() for module in self.modules]
        offsets = np.cumsum([(0, 0)] + [(b.n_nodes, b.n_inputs) for b in blocks], axis=0)
        edges = [m.edges + offset for m, offset in zip(self.modules, offsets[:-1], strict=True)]
        fan_in = np.concatenate([block.fan_in for block in blocks])
        n_inputs = int(offsets[-1, 1]) + n_auxiliary
        layers = [NetworkLayer(n_inputs, fan_in, np.concatenate(edges), n_auxiliary)]
        if bridge := self.bridge_layer:
            width = layers[0].n_outputs
            n_passthrough = width - bridge.n_inputs
            layers.append(replace(bridge, n_inputs=width, passthrough_count=n_passthrough))
        return _append_head(layers, n_auxiliary, hidden_sizes, n_outputs)


def build_mofnet_layers(
    prior: PriorGraph, n_auxiliary: int, hidden_sizes: Sequence[int], n_outputs: int
) -> list[NetworkLayer]:
    """Build the network layers of MoFNet.

    Variants and genes connect to gene nodes; gene nodes and proteins connect to protein nodes.

    Parameters
    ----------
    prior : PriorGraph
        Graph that defines the masks.
    n_auxiliary : int
        Number of inputs that follow those of `SparseConnectivity.features` and pass directly to the
        head.
    hidden_sizes : sequence of int
        Hidden layer sizes of the dense head.
    n_outputs : int
        Number of network outputs.

    Returns
    -------
    layers : list of NetworkLayer
        Up to two sparse layers, followed by the head.
    """
    measured_nodes = [
        _get_nodes(prior, role, layer)
        for role in MODULE_EDGE_KINDS
        for layer in _get_layer_names(prior, role)
    ]
    inputs = pd.Index(np.concatenate(measured_nodes))
    genes, proteins = _get_nodes(prior, "gene"), _get_nodes(prior, "protein")
    protein_inputs = inputs[inputs.isin(proteins)]
    layers = []
    for kind, nodes, sources, n_passthrough in (
        ("variant_gene", genes, inputs, len(protein_inputs) + n_auxiliary),
        ("gene_protein", proteins, genes.append(protein_inputs), n_auxiliary),
    ):
        prior_edges = prior.edges[prior.edges["kind"] == kind]
        edges = _build_edge_list(
            nodes.get_indexer(np.concatenate([prior_edges["target"], nodes])),
            sources.get_indexer(np.concatenate([prior_edges["source"], nodes])),
        )[0]
        width = len(sources) + n_auxiliary
        if len(nodes):
            fan_in = np.full(len(nodes), width - n_passthrough)
            layers.append(NetworkLayer(width, fan_in, edges, n_passthrough))
    return _append_head(layers, n_auxiliary, hidden_sizes, n_outputs)


def recompute_fan_in(layer: NetworkLayer) -> NetworkLayer:
    """Return `layer` with each node's in-degree as its fan-in for weight initialization."""
    if layer.edges is None:
        return layer
    return replace(layer, fan_in=np.bincount(layer.edges[:, 0], minlength=layer.n_nodes))


def _append_head(
    layers: list[NetworkLayer], n_auxiliary: int, hidden_sizes: Sequence[int], n_outputs: int
) -> list[NetworkLayer]:
    width = layers[-1].n_outputs
    return layers + build_dense_head(width, hidden_sizes, n_outputs, width - n_auxiliary)


def _build_module(prior: PriorGraph, layer: str, role: Role) -> OmicsModule:
    kind, node_role = MODULE_EDGE_KINDS[role]
    nodes, features, prior_rows = _get_edge_indices(prior, kind, role, node_role, layer)
    rows = _get_nodes(prior, role, layer)
    if role == "protein":  # add self-loops to the protein-protein adjacency matrix
        nodes = np.concatenate([nodes, _get_nodes(prior, role).get_indexer(rows)])
        features = np.concatenate([features, np.arange(len(rows))])
        prior_rows = np.concatenate([prior_rows, np.full(len(rows), -1)])
    edges, edge_indices = _build_edge_list(nodes, features)
    feature_names = pd.Index(prior.nodes["feature"].to_numpy()[rows])
    n_nodes = len(_get_nodes(prior, node_role))
    return OmicsModule(layer, role, feature_names, n_nodes, edges, prior_rows[edge_indices])


def _get_edge_indices(
    prior: PriorGraph, kind: str, source: Role, target: Role, layer: str | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the target indices, source indices and `prior.edges` rows of the edges of `kind`.

    Indices are relative to the nodes of each role; a source outside `layer` has index -1.
    """
    rows = np.flatnonzero(prior.edges["kind"] == kind)
    targets = _get_nodes(prior, target).get_indexer(prior.edges["target"].iloc[rows])
    sources = _get_nodes(prior, source, layer).get_indexer(prior.edges["source"].iloc[rows])
    return targets, sources, rows


def _build_edge_list(nodes: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted, unique (node, input) pairs without -1, and their original indices."""
    valid_rows = np.flatnonzero((nodes >= 0) & (inputs >= 0))
    keys = nodes[valid_rows].astype(np.int64) * (inputs.max(initial=0) + 1) + inputs[valid_rows]
    indices = valid_rows[np.unique(keys, return_index=True)[1]]
    return np.column_stack([nodes[indices], inputs[indices]]).astype(np.int64), indices


def _get_nodes(prior: PriorGraph, role: Role, layer: str | None = None) -> pd.Index:
    mask = prior.nodes["role"] == role
    return prior.nodes.index[mask if layer is None else mask & (prior.nodes["layer"] == layer)]


def _get_layer_names(prior: PriorGraph, role: Role) -> list[str]:
    return sorted(set(prior.nodes.loc[_get_nodes(prior, role), "layer"]) - {""})
