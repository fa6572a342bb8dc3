"""Feed-forward networks stored as NumPy arrays: a sequence of layers and one parameter vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from omicweave.core.storable import Storable


@dataclass(frozen=True, eq=False)
class NetworkLayer(Storable):
    """The structure of a dense or sparse affine layer with an optional ReLU.

    The outputs are the node activations, followed by the last `passthrough_count` inputs.
    """

    n_inputs: int
    fan_in: np.ndarray
    """Fan-in of each node. Initial weights and biases are uniform on +-1 / sqrt(fan_in)."""
    edges: np.ndarray | None = None
    """Sorted, unique (node index, input index) pairs; None for a fully connected layer."""
    passthrough_count: int = 0
    dropout_input_count: int = 0
    """Number of leading inputs to which dropout applies."""
    use_relu: bool = True

    @property
    def n_nodes(self) -> int:
        """Number of nodes."""
        return len(self.fan_in)

    @property
    def n_outputs(self) -> int:
        """Number of nodes and passthrough inputs."""
        return self.n_nodes + self.passthrough_count

    @property
    def n_weights(self) -> int:
        """Number of weights, excluding biases."""
        return self.n_nodes * self.n_inputs if self.edges is None else len(self.edges)

    @property
    def n_parameters(self) -> int:
        """Number of weights and biases."""
        return self.n_weights + self.n_nodes

    @property
    def shape(self) -> tuple[int, ...]:
        """Sizes and flags that must be equal for two layers to be in one `NetworkStack`."""
        sizes = self.n_inputs, self.n_nodes, self.n_weights, self.passthrough_count
        return (*sizes, self.dropout_input_count, self.edges is None, self.use_relu)

    def initialize_parameters(self, rng: np.random.Generator) -> np.ndarray:
        """Sample the initial weights and biases as one float32 vector."""
        limits, edges = (1 / np.sqrt(np.maximum(self.fan_in, 1))).astype(np.float32), self.edges
        weight_limits = limits.repeat(self.n_inputs) if edges is None else limits[edges[:, 0]]
        uniform = 2 * rng.random(self.n_parameters, np.float32) - 1
        return uniform * np.concatenate([weight_limits, limits])


def build_dense_head(
    n_inputs: int, hidden_layer_sizes: Sequence[int], n_outputs: int, dropout_input_count: int
) -> list[NetworkLayer]:
    """Build fully connected layers, with ReLU and dropout after each hidden layer.

    Parameters
    ----------
    n_inputs : int
        Number of inputs.
    hidden_layer_sizes : sequence of int
        Number of nodes of each hidden layer.
    n_outputs : int
        Number of linear outputs.
    dropout_input_count : int
        Number of leading inputs of the first layer to which dropout applies.

    Returns
    -------
    layers : list of NetworkLayer
        The hidden layers and the output layer.
    """
    layers = [
        NetworkLayer(fan_in, np.full(n_nodes, fan_in), dropout_input_count=fan_in)
        for fan_in, n_nodes in pairwise([n_inputs, *hidden_layer_sizes, n_outputs])
    ]
    layers[0] = replace(layers[0], dropout_input_count=dropout_input_count)
    layers[-1] = replace(layers[-1], use_relu=False)
    return layers


@dataclass(frozen=True, eq=False)
class NeuralNetwork(Storable):
    """A sequence of network layers and their parameters."""

    layers: tuple[NetworkLayer, ...]
    parameters: np.ndarray
    """Float32 vector: for each layer, its weights (ordered by node, then input) and its biases."""

    @classmethod
    def initialize(cls, layers: Sequence[NetworkLayer], seed: list[int]) -> Self:
        """Create a network with random parameters drawn from `seed`."""
        rng = np.random.default_rng([*seed, 1])
        parameters = [layer.initialize_parameters(rng) for layer in layers]
        return cls(tuple(layers), np.concatenate(parameters))

    @property
    def shape(self) -> tuple[tuple[int, ...], ...]:
        """Shape of each layer. Networks of equal shape can share a `NetworkStack`."""
        return tuple(layer.shape for layer in self.layers)

    def get_weights(self, index: int) -> np.ndarray:
        """Return a writable view of the weights of the layer at `index`."""
        return self.slice_layers(index, index + 1).parameters[: self.layers[index].n_weights]

    def get_biases(self, index: int) -> np.ndarray:
        """Return a writable view of the biases of the layer at `index`."""
        return self.slice_layers(index, index + 1).parameters[self.layers[index].n_weights :]

    def slice_layers(self, start: int, stop: int | None = None) -> Self:
        """Return the network of `layers[start:stop]`, whose parameters are a view of these."""
        start_offset = sum(layer.n_parameters for layer in self.layers[:start])
        stop_offset = sum(layer.n_parameters for layer in self.layers[:stop])
        return type(self)(self.layers[start:stop], self.parameters[start_offset:stop_offset])

    def concatenate(self, other: Self) -> Self:
        """Return a network that applies this network and then `other`."""
        parameters = np.concatenate([self.parameters, other.parameters])
        return type(self)(self.layers + other.layers, parameters)

    def select_inputs(self, mask: np.ndarray) -> Self:
        """Return the network of the inputs where the boolean `mask` is True.

        The passthrough inputs of the first layer must be among them.
        """
        layer, edges = self.layers[0], self.layers[0].edges
        edge_mask = np.tile(mask, layer.n_nodes) if edges is None else mask[edges[:, 1]]
        if edges is not None:
            edges = np.column_stack([edges[:, 0], mask.cumsum()[edges[:, 1]] - 1])[edge_mask]
        parameters = np.delete(self.parameters, np.flatnonzero(~edge_mask))
        dropout_count = int(mask[: layer.dropout_input_count].sum())
        layer = replace(
            layer, n_inputs=int(mask.sum()), edges=edges, dropout_input_count=dropout_count
        )
        return type(self)((layer, *self.layers[1:]), parameters)

    def mask_inputs(self, mask: np.ndarray) -> Self:
        """Return a copy with zero weights on the inputs where the boolean `mask` is True.

        As long as those inputs are zero, no gradient or penalty changes their weights.
        """
        layer, network = self.layers[0], replace(self, parameters=self.parameters.copy())
        edge_mask = np.tile(mask, layer.n_nodes) if layer.edges is None else mask[layer.edges[:, 1]]
        network.get_weights(0)[edge_mask] = 0
        return network
