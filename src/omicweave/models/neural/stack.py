"""Batched forward and backward passes of several networks, and integrated gradients.

Activations have shape (n_models, n_nodes, n_subjects), so that each edge of a sparse layer reads
one contiguous row.
"""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import channel_shuffle, embedding_bag

from omicweave.models.neural.losses import apply_inverse_link
from omicweave.models.neural.network import NetworkLayer, NeuralNetwork
from omicweave.stats.likelihoods import Link

VALUES_PER_CHUNK = 2**20
QUADRATURE_POINT_COUNT = 50


class DenseLinearMap:
    """The fully connected linear maps of one layer of all models, as a batched product."""

    def __init__(self, layers: Sequence[NetworkLayer], weights: Tensor) -> None:
        self.weights = weights.view(len(layers), layers[0].n_nodes, layers[0].n_inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the weighted sums of `inputs`, without biases."""
        return torch.bmm(self.weights, inputs)

    def compute_input_gradient(self, gradient: Tensor) -> Tensor:
        """Backpropagate `gradient` from the outputs to the inputs."""
        return torch.bmm(self.weights.mT, gradient)

    def compute_weight_gradient(self, inputs: Tensor, gradient: Tensor, out: Tensor) -> None:
        """Write the weight gradient to `out`, given `inputs` and the output `gradient`."""
        torch.bmm(gradient, inputs.mT, out=out.view_as(self.weights))


class SparseLinearMap:
    """The sparse linear maps of one layer of all models, as one block-diagonal matrix."""

    def __init__(self, layers: Sequence[NetworkLayer], weights: Tensor) -> None:
        self.layer, self.weights = layers[0], weights
        block_shape = np.array([self.layer.n_nodes, self.layer.n_inputs])
        edges = np.concatenate([layer.edges + k * block_shape for k, layer in enumerate(layers)])
        self.matrix_shape = tuple((len(layers) * block_shape).tolist())
        indices = torch.as_tensor(edges.T.copy(), device=weights.device)
        self.node_indices, self.input_indices = indices
        self.node_offsets = _compute_csr_offsets(self.node_indices, self.matrix_shape[0])

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the weighted sums of `inputs`, without biases, and the passthrough inputs."""
        rows = _flatten_models(inputs)
        sums = multiply_csr(rows, self.input_indices, self.node_offsets, self.weights.flatten())
        sums = sums.view(len(inputs), self.layer.n_nodes, inputs.shape[2])
        if not self.layer.passthrough_count:
            return sums
        return torch.cat([sums, inputs[:, -self.layer.passthrough_count :]], dim=1)

    def compute_input_gradient(self, gradient: Tensor) -> Tensor:
        """Backpropagate `gradient` from the outputs to the inputs."""
        order, nodes, input_offsets = self._transposed_indices
        weights = self.weights.flatten().index_select(0, order)
        node_gradients = _flatten_models(narrow_nodes(gradient, self.layer.n_nodes))
        sums = multiply_csr(node_gradients, nodes, input_offsets, weights)
        sums = sums.view(len(gradient), self.layer.n_inputs, gradient.shape[2])
        if self.layer.passthrough_count:
            sums[:, -self.layer.passthrough_count :].add_(gradient[:, self.layer.n_nodes :])
        return sums

    def compute_weight_gradient(self, inputs: Tensor, gradient: Tensor, out: Tensor) -> None:
        """Write the weight gradient to `out`, given `inputs` and the output `gradient`."""
        # The transposed pattern reads `inputs`, by now evicted from the cache, sequentially.
        pattern, value_indices = self._gradient_pattern
        node_gradients = _flatten_models(narrow_nodes(gradient, self.layer.n_nodes))
        rows = _flatten_models(inputs)
        torch.sparse.sampled_addmm(pattern, rows, node_gradients.T, beta=0, out=pattern)
        torch.gather(pattern.values().view_as(out), 1, value_indices, out=out)

    @cached_property
    def _transposed_indices(self) -> tuple[Tensor, Tensor, Tensor]:
        """Edge permutation, column indices and row offsets of the transposed CSR matrix."""
        inputs, order = self.input_indices.sort(stable=True)
        return order, self.node_indices[order], _compute_csr_offsets(inputs, self.matrix_shape[1])

    @cached_property
    def _gradient_pattern(self) -> tuple[Tensor, Tensor]:
        """The transposed CSR matrix, and each weight's index among its model's values in it."""
        order, nodes, input_offsets = self._transposed_indices
        indices = torch.empty_like(order)
        indices[order] = torch.arange(len(order), device=order.device) % self.layer.n_weights
        csr_arrays = input_offsets, nodes, self.weights.new_zeros(len(order))
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that CSR support is in beta
            pattern = torch.sparse_csr_tensor(
                *csr_arrays, self.matrix_shape[::-1], device=order.device
            )
        return pattern, indices.view_as(self.weights)


def multiply_csr(dense: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Left-multiply a dense matrix by a sparse matrix in CSR format.

    Parameters
    ----------
    dense : Tensor of shape (n_columns, n_subjects)
        Right operand.
    indices, offsets, weights : Tensor
        Column indices, row offsets (n_rows + 1) and values of the sparse matrix.

    Returns
    -------
    product : Tensor of shape (n_rows, n_subjects)
        The matrix product.
    """
    return embedding_bag(
        indices, dense, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def transpose_contiguous(matrices: Tensor) -> Tensor:
    """Return `matrices.mT.contiguous()`, using the vectorized kernel of `channel_shuffle`."""
    count, rows, columns = matrices.shape
    channels = matrices.reshape(count, 1, 1, -1).permute(0, 3, 1, 2)
    return channel_shuffle(channels, rows).view(count, columns, rows)


def narrow_nodes(values: Tensor, count: int) -> Tensor:
    """Return `values[:, :count]`, avoiding the measurable overhead of a redundant view."""
    return values if values.shape[1] == count else values.narrow(1, 0, count)


def _flatten_models(values: Tensor) -> Tensor:
    return values.contiguous().flatten(0, 1)


def _compute_csr_offsets(sorted_indices: Tensor, count: int) -> Tensor:
    return torch.searchsorted(sorted_indices, torch.arange(count + 1, device=sorted_indices.device))


class BatchedLayer:
    """One network layer of all models, as views of the stack's parameters and gradients."""

    def __init__(
        self, layers: Sequence[NetworkLayer], parameters: Tensor, gradients: Tensor
    ) -> None:
        self.layer = layer = layers[0]
        self.n_nodes = layer.n_nodes
        sizes = [layer.n_weights, layer.n_nodes]
        self.weights, biases = parameters.split(sizes, dim=1)
        self.biases = biases.unsqueeze(2)
        self.weight_gradients, self.bias_gradients = gradients.split(sizes, dim=1)
        map_class = DenseLinearMap if layer.edges is None else SparseLinearMap
        self.linear_map = map_class(layers, self.weights)

    def apply_activation(self, sums: Tensor) -> Tensor:
        """Add the biases to `sums` and apply the activation function, in place."""
        nodes = narrow_nodes(sums, self.n_nodes).add_(self.biases)
        if self.layer.use_relu:
            nodes.relu_()
        return sums

    def backpropagate_activation(self, gradient: Tensor, outputs: Tensor) -> Tensor:
        """Multiply `gradient` by the derivative of the activation at `outputs`, in place."""
        if self.layer.use_relu:
            # The sign of a ReLU's output is its derivative; a boolean mask is several times slower.
            narrow_nodes(gradient, self.n_nodes).mul_(narrow_nodes(outputs, self.n_nodes).sign())
        return gradient

    def apply_dropout(self, values: Tensor, mask: Tensor | None) -> Tensor:
        """Apply the dropout `mask` to the layer's inputs or to their gradient, in place."""
        if mask is not None and self.layer.dropout_input_count:
            narrow_nodes(values, self.layer.dropout_input_count).mul_(mask)
        return values

    def compute_parameter_gradients(self, inputs: Tensor, gradient: Tensor) -> None:
        """Store the weight and bias gradients, given the pre-activation `gradient`."""
        self.linear_map.compute_weight_gradient(inputs, gradient, self.weight_gradients)
        torch.sum(narrow_nodes(gradient, self.n_nodes), dim=2, out=self.bias_gradients)


class NetworkStack:
    """Networks of equal shape that are evaluated together. Their edges may differ.

    Parameters
    ----------
    layers : sequence of sequence of NetworkLayer
        The layers of each model.
    parameters : Tensor of shape (n_models, n_parameters)
        One row per model; used without a copy.

    Attributes
    ----------
    gradients : Tensor of shape (n_models, n_parameters)
        Output of `backward`.
    """

    def __init__(self, layers: Sequence[Sequence[NetworkLayer]], parameters: Tensor) -> None:
        self.parameters, self.gradients = parameters, torch.zeros_like(parameters)
        sizes = [layer.n_parameters for layer in layers[0]]
        views = parameters.split(sizes, dim=1), self.gradients.split(sizes, dim=1)
        layer_arguments = zip(zip(*layers, strict=True), *views, strict=True)
        self.layers = [BatchedLayer(*arguments) for arguments in layer_arguments]

    @classmethod
    def from_networks(cls, networks: Sequence[NeuralNetwork], device: torch.device) -> Self:
        """Stack copies of the parameters of `networks` on `device`."""
        parameters = np.stack([network.parameters for network in networks])
        return cls([n.layers for n in networks], torch.as_tensor(parameters, device=device))

    def forward(self, inputs: Tensor, masks: Sequence[Tensor] = (), start: int = 0) -> list[Tensor]:
        """Run the forward pass.

        Parameters
        ----------
        inputs : Tensor of shape (n_models, n_inputs, n_subjects)
            Inputs of the layer at `start`. Dropout modifies them in place.
        masks : sequence of Tensor, optional
            One dropout mask per layer; no dropout if empty.
        start : int, default=0
            Index of the first layer to apply.

        Returns
        -------
        values : list of Tensor
            The inputs of each applied layer after dropout, followed by the network outputs.
        """
        values = [inputs]
        for index, layer in enumerate(self.layers[start:], start):
            layer_inputs = layer.apply_dropout(values[-1], masks[index] if masks else None)
            values.append(layer.apply_activation(layer.linear_map.forward(layer_inputs)))
        return values

    def backward(
        self, values: Sequence[Tensor], gradient: Tensor, masks: Sequence[Tensor] = ()
    ) -> None:
        """Run the backward pass, and store the result in `gradients`.

        Parameters
        ----------
        values : sequence of Tensor
            Result of `forward`.
        gradient : Tensor of shape (n_models, n_outputs, n_subjects)
            Gradient of the loss with respect to the outputs.
        masks : sequence of Tensor, optional
            The masks that were passed to `forward`.
        """
        for index, layer in reversed(list(enumerate(self.layers))):
            linear_gradient = layer.backpropagate_activation(gradient, values[index + 1])
            if index:  # the input gradient comes first, while the weights are in the CPU cache
                gradient = layer.linear_map.compute_input_gradient(linear_gradient)
                layer.apply_dropout(gradient, masks[index] if masks else None)
            layer.compute_parameter_gradients(values[index], linear_gradient)


def split_subject_chunks(
    network: NeuralNetwork, inputs: np.ndarray, copies: int = 1
) -> list[np.ndarray]:
    """Split the rows of `inputs` so that `copies` of a chunk's activations have bounded size."""
    width = sum(layer.n_outputs for layer in network.layers) * copies + inputs.shape[1]
    return np.array_split(inputs, min(len(inputs), 1 + len(inputs) * width // VALUES_PER_CHUNK))


def compute_network_outputs(
    network: NeuralNetwork, inputs: np.ndarray, device: torch.device
) -> np.ndarray:
    """Compute the (n_subjects, n_outputs) outputs for (n_subjects, n_inputs) `inputs`.

    Dropout is disabled.
    """
    if not len(inputs):
        return np.empty((0, network.layers[-1].n_outputs), np.float32)
    stack = NetworkStack.from_networks([network], device)
    outputs = [
        stack.forward(transpose_contiguous(torch.as_tensor(chunk[None], device=device)))[-1][0].T
        for chunk in split_subject_chunks(network, inputs)
    ]
    return torch.cat(outputs).cpu().numpy()


def compute_path_gradients(
    network: NeuralNetwork,
    link: Link,
    inputs: np.ndarray,
    device: torch.device,
    output_index: int = 0,
) -> np.ndarray:
    """Average the gradient of a prediction along the straight path from zero to each input.

    The average uses Gauss-Legendre quadrature.

    Parameters
    ----------
    network : NeuralNetwork
        Trained network.
    link : Link
        Maps the network outputs to predictions.
    inputs : ndarray of shape (n_subjects, n_inputs)
        End points of the paths.
    device : torch.device
        Device of the computation.
    output_index : int, default=0
        Column of the predictions to differentiate.

    Returns
    -------
    gradients : ndarray of shape (n_subjects, n_inputs)
        Multiplied by `inputs`, these are the integrated gradients.
    """
    stack = NetworkStack.from_networks([network], device)
    roots, weights = np.polynomial.legendre.leggauss(QUADRATURE_POINT_COUNT)
    points, weights = stack.parameters.new_tensor(np.array([(roots + 1) / 2, weights / 2]))
    mean_gradients = [
        _integrate_gradients(
            stack, link, torch.as_tensor(rows, device=device), points, weights, output_index
        )
        for rows in split_subject_chunks(network, inputs, QUADRATURE_POINT_COUNT)
    ]
    return torch.cat(mean_gradients).cpu().numpy()


def _integrate_gradients(
    stack: NetworkStack,
    link: Link,
    inputs: Tensor,
    points: Tensor,
    weights: Tensor,
    output_index: int,
) -> Tensor:
    # The first layer's map is linear, so one forward and one backward product serve all points.
    first_layer = stack.layers[0]
    sums = first_layer.linear_map.forward(transpose_contiguous(inputs[None])).unsqueeze(3) * points
    values = stack.forward(first_layer.apply_activation(sums.flatten(2)), start=1)
    outputs = values[-1].detach().requires_grad_()
    predictions = apply_inverse_link(link, outputs)
    gradient = torch.autograd.grad(predictions[:, output_index].sum(), outputs)[0]
    for layer, layer_outputs in zip(stack.layers[:0:-1], values[:0:-1], strict=True):
        gradient = layer.backpropagate_activation(gradient, layer_outputs)
        gradient = layer.linear_map.compute_input_gradient(gradient)
    gradient = first_layer.backpropagate_activation(gradient, values[0])
    return first_layer.linear_map.compute_input_gradient(gradient.view_as(sums) @ weights)[0].T
