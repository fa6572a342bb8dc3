"""Tests of the batched multi-network trainer, its batch loader and its losses."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from omicweave.core.errors import UserError
from omicweave.models.neural.batching import BatchLoader, DropoutMaskPool
from omicweave.models.neural.connectivity import SparseConnectivity
from omicweave.models.neural.inputs import InputEncoder
from omicweave.models.neural.jobs import TrainingHyperparameters, TrainingJob
from omicweave.models.neural.losses import compute_loss_gradients, compute_losses
from omicweave.models.neural.network import NeuralNetwork
from omicweave.models.neural.stack import compute_network_outputs
from omicweave.models.neural.training import (
    StackTrainer,
    get_stack_memory_limit,
    plan_stacks,
    train_jobs,
    train_stack,
)
from omicweave.preprocessing.priors.graph_randomization import rewire_graph
from reference import networks
from tests.toy import make_toy_cohort, make_toy_prior

CPU = torch.device("cpu")
KINDS = ["binary", "multiclass", "continuous", "survival"]


def make_toy_job(kind="binary", n_train=100, seed=0, prior=None, **overrides):
    cohort = make_toy_cohort(n_train + 20 + seed, kind, seed=seed)
    connectivity = SparseConnectivity.from_prior(prior or make_toy_prior())
    encoder = InputEncoder.fit(cohort, connectivity.features)
    layers = connectivity.build_layers(0, (12, 5), cohort.target.n_outputs)
    network, data = NeuralNetwork.initialize(layers, [seed]), encoder.build_training_data(cohort)
    hyperparameters = TrainingHyperparameters(**{"learning_rate": 0.01, "epochs": 8} | overrides)
    split = np.split(np.arange(len(cohort)), [n_train])
    return TrainingJob(network, data, *split, hyperparameters, [seed])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layer_dropout", [0, 0.3])
def test_batched_training_matches_individual_training(kind, layer_dropout):
    jobs = [
        make_toy_job(kind, 100, 0, dropout=0.5, l1=0.01, n_iter_no_change=1),
        make_toy_job(kind, 33, 1, dropout=0.1, weight_decay=0.01, epochs=3),
        make_toy_job(
            kind,
            70,
            2,
            rewire_graph(make_toy_prior(), 0),
            learning_rate=0.003,
            epochs=12,
            n_iter_no_change=12,
        ),
    ]
    jobs = [
        replace(j, hyperparameters=replace(j.hyperparameters, layer_dropout=layer_dropout))
        for j in jobs
    ]
    assert len(plan_stacks(jobs, 2**30)) == 1
    batched_results = train_jobs(jobs, CPU, "")
    assert len({len(result.validation_losses) for result in batched_results}) > 1
    for job, batched in zip(jobs, batched_results, strict=True):
        [expected] = train_stack([job], CPU)
        np.testing.assert_allclose(batched.validation_losses, expected.validation_losses, atol=1e-5)
        np.testing.assert_allclose(
            batched.network.parameters, expected.network.parameters, atol=1e-5
        )


def test_training_matches_reference_amsgrad_loop():
    job = make_toy_job(l1=0.003, weight_decay=0.01, batch_size=128, epochs=15, n_iter_no_change=15)
    torch.manual_seed(0)
    reference = networks.ReferenceTransFuse(make_toy_prior(), (12, 5))
    job = replace(job, network=replace(job.network, parameters=reference.flatten_parameters()))
    trainer = StackTrainer([job], CPU)
    for _ in range(15):
        trainer.run_epoch()
    history = networks.train_reference_network(reference, job)
    np.testing.assert_allclose(
        trainer.stack.parameters[0], reference.flatten_parameters(), atol=1e-4
    )
    assert trainer.compute_validation_losses()[0] == pytest.approx(history[-1], abs=1e-5)


def test_early_stopping_restores_best_weights():
    job = make_toy_job(learning_rate=0.03, epochs=100, n_iter_no_change=4)
    [result] = train_stack([job], CPU)
    assert len(result.validation_losses) == result.validation_losses.argmin() + 5 < 100
    inputs = job.data.inputs[job.validation_indices]
    scores = compute_network_outputs(result.network, inputs, CPU)[:, 0]
    labels = job.data.targets[job.validation_indices, 0]
    log_loss = np.mean(np.logaddexp(0, scores) - labels * scores)
    assert log_loss == pytest.approx(result.best_loss, 1e-5)


def test_epoch_partitions_subjects_into_balanced_batches():
    job = make_toy_job(n_train=33)
    batches = list(BatchLoader([job], CPU).iter_epoch_batches([0]))
    batch_inputs = [batch.inputs[0].T[batch.sample_weights[0] > 0] for batch in batches]
    assert [len(rows) for rows in batch_inputs] == [17, 16]
    assert sorted(torch.cat(batch_inputs).tolist()) == sorted(job.data.inputs[:33].tolist())


@pytest.mark.parametrize("kind", KINDS)
def test_loss_is_finite_when_layer_is_missing_in_all_batches(kind):
    job = make_toy_job(kind, n_train=33, dropout=0.5, layer_dropout=0.5)
    job.data.inputs[:33, :30] = 0
    job.data.observed_mask[:33, 0] = False
    assert np.isfinite(train_stack([job], CPU)[0].validation_losses).all()


def test_layer_dropout_retains_at_least_one_observed_layer():
    job = make_toy_job(n_train=320, layer_dropout=0.5)
    job.data.inputs[:] = job.data.observed_mask[:, job.data.input_layer_indices]
    inputs = torch.cat(
        [batch.inputs[0].T for batch in BatchLoader([job], CPU).iter_epoch_batches([0])]
    )
    layer_masks = torch.stack([block.mean(dim=1) for block in inputs.split([30, 20, 10], dim=1)])
    assert set(layer_masks.flatten().tolist()) == {0, 1}
    assert layer_masks.sum(dim=0).min() == 1
    assert 0.6 < layer_masks.mean() / job.data.observed_mask.mean() < 0.85


def test_dropout_mask_statistics():
    pool = DropoutMaskPool([0.1, 0.7], 2000, CPU)
    masks = pool.get_masks(
        torch.tensor(pool.sample_window_indices(0.7, 50, np.random.default_rng(0)))
    )
    assert (masks == 0).float().mean() == pytest.approx(0.7, abs=0.01)
    assert masks.mean() == pytest.approx(1, abs=0.03)
    assert (masks.corrcoef() - torch.eye(50)).abs().max() < 0.1


def test_non_finite_loss_raises_user_error():
    with pytest.raises(UserError, match=r"loss is (nan|inf) with learning_rate=1e\+30"):
        train_jobs([make_toy_job("continuous", learning_rate=1e30)], CPU, "")


def test_denormals_are_flushed_only_during_training():
    job = make_toy_job(epochs=1)
    job.data.inputs[:, :30] = 0
    unused_mask = job.network.layers[0].edges[:, 1] < 30
    job.network.get_weights(0)[unused_mask] = 1e-40
    result = train_stack([job], CPU)[0]
    assert result.validation_losses.argmin() == 1
    assert not result.network.get_weights(0)[unused_mask].any()
    with pytest.raises(UserError):
        train_stack([make_toy_job("continuous", learning_rate=1e30)], CPU)
    assert sys.float_info.min / 2 > 0


def test_cox_loss_matches_statsmodels_partial_likelihood():
    from statsmodels.duration.hazard_regression import PHReg

    rng = np.random.default_rng(0)
    times, events, risks = rng.integers(1, 8, 40), rng.integers(2, size=40), rng.normal(size=40)
    expected = -PHReg(times[:30], risks[:30, None], events[:30]).loglike(np.ones(1))
    targets = torch.tensor(np.column_stack([times, events]), dtype=torch.float32)[None]
    weights = (torch.arange(40) < 30).float()[None]
    loss = compute_losses("survival", torch.tensor(risks).float()[None, None], targets, weights)
    assert loss.item() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_loss_gradient_matches_autograd(kind):
    torch.manual_seed(0)
    outputs = torch.randn(3, 3 if kind == "multiclass" else 1, 20, requires_grad=True)
    values = torch.randint(2 if kind == "binary" else 3, (3, 20))
    targets = torch.stack([values, torch.randint(2, (3, 20))], dim=2).float()
    weights = (torch.arange(20) < torch.tensor([[20], [13], [0]])) / 13
    [expected] = torch.autograd.grad(compute_losses(kind, outputs, targets, weights).sum(), outputs)
    gradient = compute_loss_gradients(kind, outputs.detach(), targets, weights)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_plan_stacks_groups_by_shape_within_memory_limit():
    jobs = [make_toy_job()] * 7 + [make_toy_job("multiclass")] * 2
    assert sorted(map(len, plan_stacks(jobs, 2**30))) == [2, 7]
    assert sorted(map(len, plan_stacks(jobs, 150_000))) == [1, 2, 2, 2, 2]
    assert sorted(plan_stacks(jobs, 1)) == [[k] for k in range(9)]


@pytest.mark.parametrize("cpu_count", [1, 64])
def test_total_stack_memory_fits_gpu(monkeypatch, cpu_count):
    properties = SimpleNamespace(total_memory=2**33)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda device: properties)
    monkeypatch.setattr("joblib.cpu_count", lambda: cpu_count)
    assert (
        0.25
        < cpu_count * get_stack_memory_limit(torch.device("cuda")) / properties.total_memory
        < 0.75
    )


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.overloadpacket.__name__)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("kind", KINDS)
def test_epoch_has_no_device_synchronization(kind):
    trainer = StackTrainer([make_toy_job(kind, dropout=0.5, layer_dropout=0.2, l1=0.01)], CPU)
    with OperatorRecorder() as recorder:
        trainer.run_epoch()
    assert "_fused_adam_" in recorder.names
    assert not recorder.names & {
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "_unique2",
        "equal",
    }
