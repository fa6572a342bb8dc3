"""Tests of the batched forward and backward passes against autograd and Captum."""

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from hypothesis import given, settings
from hypothesis import strategies as st

from omicweave.models.neural.connectivity import SparseConnectivity, build_mofnet_layers
from omicweave.models.neural.losses import apply_inverse_link
from omicweave.models.neural.network import NetworkLayer, NeuralNetwork, build_dense_head
from omicweave.models.neural.stack import (
    NetworkStack,
    compute_network_outputs,
    compute_path_gradients,
)
from omicweave.preprocessing.priors.graph_randomization import rewire_graph
from omicweave.stats.likelihoods import Link
from reference import networks
from reference.prior_graphs import make_random_prior
from tests.toy import make_toy_prior

CPU = torch.device("cpu")


def make_equivalent_networks(name, prior, n_outputs=1, seed=0):
    torch.manual_seed(seed)
    hidden_sizes, n_inputs = (12, 5), len(prior.nodes)
    if name == "transfuse":
        reference = networks.ReferenceTransFuse(prior, hidden_sizes, n_outputs)
        layers = SparseConnectivity.from_prior(prior).build_layers(0, hidden_sizes, n_outputs)
    elif name == "mofnet":
        reference = networks.ReferenceMoFNet(prior, hidden_sizes, n_outputs)
        layers = build_mofnet_layers(prior, 0, hidden_sizes, n_outputs)
    else:
        reference = networks.ReferenceMLP([n_inputs, *hidden_sizes, n_outputs])
        layers = build_dense_head(n_inputs, hidden_sizes, n_outputs, dropout_input_count=0)
    for parameter in reference.parameters():
        parameter.data *= 3  # so that the first layer's gradient is far above the tolerance
    return NeuralNetwork(tuple(layers), reference.flatten_parameters()), reference


def assert_passes_match_reference(pairs):
    stack = NetworkStack.from_networks([network for network, _ in pairs], CPU)
    inputs = torch.randn(len(pairs), pairs[0][0].layers[0].n_inputs, 7)
    values = stack.forward(inputs)
    output_gradient = torch.randn_like(values[-1])
    stack.backward(values, output_gradient.clone())
    for k, (_, reference) in enumerate(pairs):
        outputs = reference(inputs[k].T)
        outputs.backward(output_gradient[k].T)
        np.testing.assert_allclose(values[-1][k].T, outputs.detach(), rtol=1e-4, atol=1e-5)
        expected = reference.flatten_parameters(lambda parameter: parameter.grad)
        np.testing.assert_allclose(stack.gradients[k], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["transfuse", "mofnet", "mlp"])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_stack_of_different_graphs_matches_dense_reference(name, n_outputs):
    priors = [make_toy_prior(), rewire_graph(make_toy_prior(), 0)]
    assert_passes_match_reference(
        [
            make_equivalent_networks(name, prior, n_outputs, seed)
            for seed, prior in enumerate(priors)
        ]
    )


def test_transfuse_matches_dense_reference_at_published_size():
    assert_passes_match_reference([make_equivalent_networks("transfuse", make_random_prior(1))])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 6), st.integers(1, 6), st.floats(0, 1), st.data())
def test_sparse_layer_gradient_matches_autograd(n_inputs, n_nodes, density, data):
    n_passthrough, rng = (
        data.draw(st.integers(0, n_inputs)),
        np.random.default_rng(n_inputs * n_nodes),
    )
    mask = rng.random((n_nodes, n_inputs)) < density
    sparse_layer = NetworkLayer(
        n_inputs, np.ones(n_nodes), np.argwhere(mask), n_passthrough, dropout_input_count=n_inputs
    )
    output_layer = build_dense_head(n_nodes + n_passthrough, [], 1, dropout_input_count=n_nodes)[0]
    stack = NetworkStack.from_networks(
        [
            NeuralNetwork.initialize(
                [NetworkLayer(3, np.ones(n_inputs)), sparse_layer, output_layer], [0]
            )
        ],
        CPU,
    )
    inputs = torch.tensor(rng.standard_normal((1, 3, 5), np.float32))
    masks = [
        torch.tensor(2 * (rng.random((1, n, 5)) < 0.5)).float() for n in (0, n_inputs, n_nodes)
    ]
    stack.backward(stack.forward(inputs, masks), torch.ones(1, 1, 5), masks)

    parameters = stack.parameters[0].clone().requires_grad_()
    w0, b0, w1, b1, w2, b2 = parameters.split(
        [3 * n_inputs, n_inputs, mask.sum(), n_nodes, n_nodes + n_passthrough, 1]
    )
    hidden1 = (w0.view(n_inputs, 3) @ inputs[0] + b0[:, None]).relu() * masks[1][0]
    dense_weights = torch.zeros(n_nodes, n_inputs).masked_scatter(torch.tensor(mask), w1)
    hidden2 = (dense_weights @ hidden1 + b1[:, None]).relu() * masks[2][0]
    (w2 @ torch.cat([hidden2, hidden1[n_inputs - n_passthrough :]]) + b2).sum().backward()
    np.testing.assert_allclose(stack.gradients[0], parameters.grad, atol=1e-5)


@pytest.mark.parametrize("name", ["transfuse", "mofnet", "mlp"])
@pytest.mark.parametrize(
    ("link", "n_outputs"),
    [(Link("binary"), 1), (Link("multiclass"), 3), (Link("continuous", 50, 10), 1)],
)
def test_integrated_gradients_match_captum(name, link, n_outputs):
    network, reference = make_equivalent_networks(name, make_toy_prior(), n_outputs)
    inputs, output_index = torch.randn(9, 60), n_outputs - 1
    attributions = inputs.numpy() * compute_path_gradients(
        network, link, inputs.numpy(), CPU, output_index
    )

    def predict(rows):
        return apply_inverse_link(link, reference(rows))[:, output_index]

    np.testing.assert_allclose(
        attributions, IntegratedGradients(predict).attribute(inputs), atol=1e-4
    )
    # Completeness axiom: the attributions sum to the difference from the baseline prediction.
    prediction_difference = (predict(inputs) - predict(0 * inputs)).detach()
    assert (
        np.abs(attributions.sum(axis=1) - prediction_difference.numpy()).sum()
        < 0.05 * prediction_difference.abs().sum()
    )


def test_outputs_are_invariant_to_chunk_size(monkeypatch):
    network, reference = make_equivalent_networks("transfuse", make_toy_prior())
    inputs = torch.randn(23, 60)
    monkeypatch.setattr("omicweave.models.neural.stack.VALUES_PER_CHUNK", 500)
    outputs = compute_network_outputs(network, inputs.numpy(), CPU)
    np.testing.assert_allclose(outputs, reference(inputs).detach(), atol=1e-5)
