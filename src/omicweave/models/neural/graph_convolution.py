"""Building blocks of MOGONET: cosine similarity graphs, graph convolutions and fusion."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor
from torch.nn.functional import leaky_relu_

from omicweave.models.neural.stack import multiply_csr
from omicweave.models.neural.training import (
    apply_adam_step,
    count_epochs_since_best,
    validate_finite_loss,
)

PAIRS_PER_CHUNK = 2**20
LEAKY_RELU_SLOPE = 0.25
MAX_FUSION_INPUTS = 256
VALIDATION_INTERVAL = 2  # in optimizer steps


def compute_similarity_threshold(features: np.ndarray, neighbours: int) -> float:
    """Compute the cosine similarity threshold that gives a mean degree of `neighbours`.

    Parameters
    ----------
    features : ndarray of shape (n_subjects, n_features)
        Features of the training subjects.
    neighbours : int
        Mean number of edges per subject, including the self-loop.

    Returns
    -------
    threshold : float
        The value at index `neighbours * n_subjects` of all pairwise similarities in descending
        order, or the minimum if there are fewer.
    """
    count = min(neighbours * len(features) + 1, len(features) ** 2)
    top_similarities, threshold = np.empty(0, np.float32), -np.inf
    for similarities in _iter_similarity_chunks(features, features):
        top_similarities = np.concatenate(
            [top_similarities, similarities[similarities >= threshold]]
        )
        if len(top_similarities) >= count:
            top_similarities = np.partition(top_similarities, -count)[-count:]
            threshold = top_similarities[0]
    return float(threshold)


def find_similar_pairs(rows: np.ndarray, columns: np.ndarray, threshold: float) -> sparse.csr_array:
    """Return the cosine similarities of `rows` to `columns` that are at least `threshold`."""
    chunks = _iter_similarity_chunks(rows, columns)
    return sparse.vstack([sparse.csr_array(s * (s >= threshold)) for s in chunks], format="csr")


def build_training_graph(features: np.ndarray, threshold: float) -> sparse.csr_array:
    """Build the row-normalized adjacency matrix, with self-loops, of the training subjects."""
    pairs = find_similar_pairs(features, features, threshold)
    upper = sparse.triu(pairs.maximum(pairs.T), k=1)
    return _normalize_adjacency(upper + upper.T)


def build_inference_graph(
    query_features: np.ndarray, training_features: np.ndarray, threshold: float, transductive: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """Build the bipartite similarity graph between query subjects and training subjects.

    Parameters
    ----------
    query_features : ndarray of shape (n_queries, n_features)
        Features of the subjects to score.
    training_features : ndarray of shape (n_training, n_features)
        Features of the training subjects.
    threshold : float
        Minimum cosine similarity of an edge.
    transductive : bool
        If False, each query subject has separate copies of its neighbours, so that its score is
        independent of the other query subjects.

    Returns
    -------
    adjacency : csr_array
        Row-normalized, with self-loops. The query subjects precede their neighbours.
    neighbours : ndarray of int
        Row of `training_features` for each neighbour node.
    """
    pairs = find_similar_pairs(query_features, training_features, threshold).tocoo()
    # The rounding of a matrix product depends on the number of query subjects.
    queries, references = normalize(query_features), normalize(training_features)
    pairs.data = np.vecdot(queries[pairs.row], references[pairs.col])
    if transductive:
        neighbours, columns = np.unique(pairs.col, return_inverse=True)
    else:
        neighbours, columns = pairs.col, np.arange(pairs.nnz)
    size = len(query_features) + len(neighbours)
    upper = sparse.csr_array((pairs.data, (pairs.row, len(query_features) + columns)), (size, size))
    return _normalize_adjacency(upper + upper.T), neighbours


def _normalize_adjacency(adjacency: sparse.sparray) -> sparse.csr_array:
    with_self_loops = adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32)
    return sparse.csr_array(
        sparse.diags_array(1 / abs(with_self_loops).sum(axis=1)) @ with_self_loops
    )


def _iter_similarity_chunks(rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
    rows, columns = normalize(rows), normalize(columns)
    step = max(1, PAIRS_PER_CHUNK // len(columns))
    for start in range(0, len(rows), step):
        yield rows[start : start + step] @ columns.T


class SparseAdjacency:
    """A CSR matrix on `device` whose product with a dense tensor supports autograd."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        self.csr_arrays, self.transposed_csr_arrays = (
            [torch.as_tensor(array, device=device) for array in (m.indices, m.indptr, m.data)]
            for m in (matrix, matrix.T.tocsr())
        )

    def __matmul__(self, values: Tensor) -> Tensor:
        return _SparseMatmul.apply(values, self)


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, adjacency: SparseAdjacency) -> Tensor:
        context.adjacency = adjacency
        return multiply_csr(values.detach(), *adjacency.csr_arrays)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return multiply_csr(
            gradients[0].contiguous(), *context.adjacency.transposed_csr_arrays
        ), None


def initialize_xavier_weights(widths: Sequence[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Return alternating Xavier-normal weight matrices and zero biases for layer `widths`."""
    weights = []
    for n_inputs, n_outputs in pairwise(widths):
        weight_matrix = rng.normal(0, np.sqrt(2 / (n_inputs + n_outputs)), (n_inputs, n_outputs))
        weights += [weight_matrix.astype(np.float32), np.zeros(n_outputs, np.float32)]
    return weights


def apply_graph_convolution(
    weights: Sequence[Tensor],
    adjacency: SparseAdjacency,
    propagated: Tensor,
    masks: Sequence[Tensor] = (),
) -> Tensor:
    """Apply the graph convolutional layers and the linear output layer.

    Parameters
    ----------
    weights : sequence of Tensor
        Alternating weight matrices and biases.
    adjacency : SparseAdjacency
        Normalized adjacency matrix.
    propagated : Tensor of shape (n_nodes, n_features)
        `adjacency @ features`, which is constant during training.
    masks : sequence of Tensor, optional
        Dropout masks for the input of each convolution after the first.

    Returns
    -------
    outputs : Tensor of shape (n_nodes, n_outputs)
        Decision scores.
    """
    hidden = leaky_relu_(torch.addmm(weights[1], propagated, weights[0]), LEAKY_RELU_SLOPE)
    for mask_index, index in enumerate(range(2, len(weights) - 2, 2)):
        hidden = hidden * masks[mask_index] if masks else hidden
        sums = adjacency @ (hidden @ weights[index])
        hidden = leaky_relu_(sums + weights[index + 1], LEAKY_RELU_SLOPE)
    return torch.addmm(weights[-1], hidden, weights[-2])


def build_fusion_inputs(views: Sequence[Tensor], covariates: Tensor) -> Tensor:
    """Build the input matrix of the fusion network.

    Parameters
    ----------
    views : sequence of Tensor of shape (n_subjects, n_outputs)
        Outputs of each view's network.
    covariates : Tensor of shape (n_subjects, n_covariates)
        Encoded covariates.

    Returns
    -------
    inputs : Tensor of shape (n_subjects, n_inputs)
        The flattened outer product of the views' sigmoids, followed by the covariates. The views
        are concatenated instead if `n_outputs` is 1 or the product would have more than
        `MAX_FUSION_INPUTS` columns.
    """
    width = views[0].shape[1]
    if width == 1 or width ** len(views) > MAX_FUSION_INPUTS:
        return torch.cat([*views, covariates], dim=1)
    sigmoids = [view.sigmoid() for view in views]
    outer_product = reduce(lambda a, b: (a.unsqueeze(2) * b.unsqueeze(1)).flatten(1), sigmoids)
    return torch.cat([outer_product, covariates], dim=1)


def apply_fusion_network(weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Apply the view correlation discovery network (VCDN), which has one hidden layer."""
    hidden = leaky_relu_(torch.addmm(weights[1], inputs, weights[0]), LEAKY_RELU_SLOPE)
    return torch.addmm(weights[3], hidden, weights[2])


def train_full_batch(
    initial_weights: Sequence[np.ndarray],
    compute_training_loss: Callable[[list[Tensor]], Tensor],
    compute_validation_loss: Callable[[list[Tensor]], Tensor],
    phases: Sequence[tuple[float, int]],
    n_iter_no_change: int | None,
    device: torch.device,
) -> list[np.ndarray]:
    """Minimize a loss by full-batch Adam.

    Parameters
    ----------
    initial_weights : sequence of ndarray
        Starting point.
    compute_training_loss, compute_validation_loss : callable
        Map the weights to a scalar loss.
    phases : sequence of (float, int)
        Learning rate and step count of each phase. Each phase resets the optimizer state.
    n_iter_no_change : int or None
        Stop after this many steps without a lower validation loss. None disables early stopping.
    device : torch.device
        Device of the computation.

    Returns
    -------
    weights : list of ndarray
        The weights with the lowest validation loss, or the final ones without early stopping.

    Raises
    ------
    UserError
        If the loss is not finite.
    """
    weights = [
        torch.tensor(weight, device=device, requires_grad=True) for weight in initial_weights
    ]
    best_weights = [weight.detach().clone() for weight in weights]
    history: list[float] = []
    for learning_rate, n_steps in phases:
        moments = [
            (*weight.new_zeros((3, *weight.shape)), weight.new_zeros(())) for weight in best_weights
        ]
        for step in range(0, n_steps, VALIDATION_INTERVAL):
            for _ in range(min(VALIDATION_INTERVAL, n_steps - step)):
                loss = compute_training_loss(weights)
                gradients = torch.autograd.grad(loss, weights)
                states = [
                    (weight.detach(), gradient.contiguous(), *moment)
                    for weight, gradient, moment in zip(weights, gradients, moments, strict=True)
                ]
                apply_adam_step(states, learning_rate, weight_decay=0.0, amsgrad=False)
            with torch.no_grad():
                metric = loss if n_iter_no_change is None else compute_validation_loss(weights)
            history.append(validate_finite_loss(metric.item(), learning_rate))
            if n_iter_no_change is None or not count_epochs_since_best(history):
                best_weights = [weight.detach().clone() for weight in weights]
            elif count_epochs_since_best(history) * VALIDATION_INTERVAL >= n_iter_no_change:
                return [weight.cpu().numpy() for weight in best_weights]
    return [weight.cpu().numpy() for weight in best_weights]
