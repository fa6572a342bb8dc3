"""Benchmarks of network training and integrated gradients against PyTorch and Captum."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients
from sklearn.metrics import roc_auc_score

from benchmarks.timing import Benchmark
from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import make_inner_splits
from omicweave.models.neural.connectivity import SparseConnectivity
from omicweave.models.neural.jobs import TrainingData, TrainingHyperparameters, TrainingJob
from omicweave.models.neural.mogonet import Mogonet
from omicweave.models.neural.network import NeuralNetwork
from omicweave.models.neural.stack import compute_path_gradients
from omicweave.models.neural.training import train_jobs
from omicweave.parameters.neural import MogonetParameters
from omicweave.stats.likelihoods import Link
from reference import networks
from reference.prior_graphs import make_random_prior

CPU = torch.device("cpu")
HIDDEN_LAYER_SIZES = (186, 64)
BATCHED_MODEL_COUNT = 16


def iter_benchmarks(scale: int) -> Iterator[Benchmark]:
    torch.optim.Adam([torch.zeros(1)])  # exclude one second of lazy imports from the peer's time
    prior = make_random_prior(1)
    yield make_training_benchmark("transfuse_stacked", prior, 334 * scale, BATCHED_MODEL_COUNT)
    yield make_training_benchmark("transfuse_single", prior, 334 * scale, 1)
    if scale > 1:
        yield make_training_benchmark(
            "transfuse_stacked", make_random_prior(3), 334, BATCHED_MODEL_COUNT
        )
    yield make_mogonet_benchmark(464 * scale)
    yield make_attribution_benchmark(prior, 93 * scale)


def make_equivalent_networks(
    prior: PriorGraph,
) -> tuple[NeuralNetwork, networks.ReferenceTransFuse]:
    torch.manual_seed(0)
    reference = networks.ReferenceTransFuse(prior, HIDDEN_LAYER_SIZES, dropout=0.5)
    layers = SparseConnectivity.from_prior(prior).build_layers(0, HIDDEN_LAYER_SIZES, 1)
    return NeuralNetwork(tuple(layers), reference.flatten_parameters()), reference


def make_training_benchmark(
    name: str, prior: PriorGraph, n_subjects: int, n_models: int
) -> Benchmark:
    network, reference = make_equivalent_networks(prior)
    initial_state = {key: value.clone() for key, value in reference.state_dict().items()}
    rng, n_total = np.random.default_rng(0), n_subjects * 10 // 9
    inputs = rng.standard_normal((n_total, len(prior.nodes)), np.float32)
    labels = inputs[:, -20:].sum(axis=1) + rng.logistic(size=n_total) > 0
    data = TrainingData("binary", inputs, np.column_stack([labels, labels]).astype(np.float32))
    epochs = max(2, 4008 * 1751 // (n_subjects * len(prior.nodes)))
    hyperparameters = TrainingHyperparameters(
        6e-4, 5e-4, 2e-4, dropout=0.5, epochs=epochs, n_iter_no_change=epochs
    )
    job = TrainingJob(
        network, data, *np.split(np.arange(n_total), [n_subjects]), hyperparameters, [0]
    )
    jobs = [replace(job, seed=[model]) for model in range(n_models)]
    peer_epochs = max(1, epochs // 4)

    def run_peer():
        reference.load_state_dict(initial_state)
        return networks.train_reference_network(
            reference, replace(job, hyperparameters=replace(hyperparameters, epochs=peer_epochs))
        )

    def check_agreement(results, history):
        np.testing.assert_allclose(
            results[0].validation_losses[peer_epochs], history[-1], atol=0.05
        )

    def run_lower_bound():
        for layer in network.layers[2:]:
            weights = torch.ones(n_models, layer.n_nodes, layer.n_inputs)
            X, gradients = torch.ones(n_models, layer.n_inputs, 32), torch.empty_like(weights)
            for _ in range(epochs * job.steps_per_epoch):
                activations = weights @ X
                weights.mT @ activations, torch.bmm(activations, X.mT, out=gradients)

    n_edges = sum(layer.n_weights for layer in network.layers[:2])
    size = (
        f"{n_subjects} subjects, {len(prior.nodes)} features, {n_edges} edges; per model and epoch"
    )
    return Benchmark(
        name,
        size,
        lambda: train_jobs(jobs, CPU, name),
        "dense masked PyTorch loop",
        run_peer,
        n_models * epochs,
        peer_epochs,
        check_agreement,
        run_lower_bound,
    )


def make_mogonet_benchmark(n_subjects: int) -> Benchmark:
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=n_subjects)
    views = rng.standard_normal((3, n_subjects, 200), np.float32)
    views[..., :20] += 0.3 * labels[:, None]
    layers = {f"view{k}": Layer.from_array(view, "phenotype") for k, view in enumerate(views)}
    outcome = Outcome("binary", labels.astype(float), ("no", "yes"))
    cohort = Cohort(pd.RangeIndex(n_subjects), layers, outcome)
    splits = make_inner_splits(cohort, 5, 0)[: 2 if n_subjects < 1000 else 1]
    steps = 25 if n_subjects < 1000 else 6
    parameters = MogonetParameters(
        view_epochs=steps // 5,
        fusion_epochs=steps,
        fusion_learning_rate=0.1,
        patience=None,
        transductive=True,
    )

    def run_omicweave():
        models = [(Mogonet(parameters).fit(cohort.take(train)), test) for train, test in splits]
        return [model.predict_outcome(cohort.take(test))[:, 0] for model, test in models]

    def compute_mean_auc(predictions):
        pairs = zip(splits, predictions, strict=True)
        return np.mean([roc_auc_score(labels[test], scores) for (_, test), scores in pairs])

    def check_agreement(*predictions):
        auc, peer_auc = map(compute_mean_auc, predictions)
        assert auc > peer_auc - 0.05, (auc, peer_auc)

    return Benchmark(
        "mogonet",
        f"{n_subjects} subjects, 3 layers of 200 features, {steps + steps // 5} steps; per fold",
        run_omicweave,
        "PyTorch loop with dense adjacency",
        lambda: [
            fit_predict_reference_mogonet(views, labels, *split, parameters) for split in splits
        ],
        len(splits),
        len(splits),
        check_agreement,
    )


def fit_predict_reference_mogonet(views, labels, train, test, parameters):
    torch.manual_seed(0)
    targets, train_outputs, test_outputs = torch.tensor(labels[train]), [], []

    def train_reference(model, inputs, learning_rate, steps):
        optimizer = torch.optim.Adam(model.train().parameters(), learning_rate)
        for _ in range(steps):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(*inputs), targets).backward()
            optimizer.step()
        model.eval()

    for view in views:
        scaled = torch.tensor((view - view[train].mean(axis=0)) / view[train].std(axis=0))
        X_train, X_test = scaled[train], scaled[test]
        graph = networks.build_dense_adjacency(X_train, parameters.neighbours)
        model = networks.ReferenceGCN([view.shape[1], *parameters.hidden, 2], parameters.dropout)
        train_reference(
            model, (X_train, graph), parameters.view_learning_rate, parameters.view_epochs
        )
        train_reference(
            model, (X_train, graph), parameters.late_learning_rate, parameters.fusion_epochs
        )
        with torch.no_grad():
            train_outputs.append(model(X_train, graph))
            graph = networks.build_dense_adjacency(X_train, parameters.neighbours, X_test)
            test_outputs.append(model(torch.cat([X_test, X_train]), graph)[: len(X_test)])
    fusion, fusion_inputs = (
        networks.build_reference_vcdn(2, 3),
        networks.compute_cross_view_tensor(train_outputs),
    )
    train_reference(
        fusion, (fusion_inputs,), parameters.fusion_learning_rate, parameters.fusion_epochs
    )
    return (
        fusion(networks.compute_cross_view_tensor(test_outputs))
        .softmax(dim=1)[:, 1]
        .detach()
        .numpy()
    )


def make_attribution_benchmark(prior: PriorGraph, n_subjects: int) -> Benchmark:
    network, reference = make_equivalent_networks(prior)
    inputs = np.random.default_rng(0).standard_normal((n_subjects, len(prior.nodes)), np.float32)
    captum = IntegratedGradients(lambda rows: reference.eval()(rows).sigmoid())

    def check_agreement(actual, expected):
        assert np.abs(actual - expected).sum() < 1e-3 * np.abs(expected).sum()

    return Benchmark(
        "integrated_gradients",
        f"{n_subjects} subjects, {len(prior.nodes)} features, 50 points",
        lambda: inputs * compute_path_gradients(network, Link("binary"), inputs, CPU),
        "captum on the dense network",
        lambda: captum.attribute(torch.tensor(inputs), internal_batch_size=2048).detach().numpy(),
        check_agreement=check_agreement,
    )
