"""Batched multi-network training. A stack is a batch of equal-shape networks (`NetworkStack`)."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, product

import joblib
import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.parallel import run_tasks
from omicweave.core.splitting import make_inner_splits
from omicweave.models.neural.batching import BatchLoader, MiniBatch
from omicweave.models.neural.jobs import (
    TrainingData,
    TrainingHyperparameters,
    TrainingJob,
    TrainingResult,
)
from omicweave.models.neural.losses import compute_loss_gradients, compute_losses
from omicweave.models.neural.network import NeuralNetwork
from omicweave.models.neural.stack import NetworkStack
from omicweave.parameters.neural import TrainingParameters

CPU_STACK_BYTES = 48 * 2**20  # larger stacks are no faster on a CPU, and leave cores idle
GPU_MEMORY_FRACTION = 0.5  # total over all workers, assuming one worker per core

ValidationSplit = tuple[np.ndarray, np.ndarray]


def train_jobs(
    jobs: Sequence[TrainingJob], device: torch.device, description: str
) -> list[TrainingResult]:
    """Train all jobs in stacks. A job's result is independent of the others in its stack.

    Parameters
    ----------
    jobs : sequence of TrainingJob
        Jobs of any shapes.
    device : torch.device
        Device used for training.
    description : str
        Label of the progress display.

    Returns
    -------
    results : list of TrainingResult
        One result per job, in the order of `jobs`.

    Raises
    ------
    UserError
        If a validation loss is not finite.
    """
    stacks = plan_stacks(jobs, get_stack_memory_limit(device))
    tasks = [([jobs[k] for k in stack], device) for stack in stacks]
    results: dict[int, TrainingResult] = {}
    outputs = run_tasks(train_stack, tasks, description)
    for stack, stack_results in zip(stacks, outputs, strict=True):
        results.update(zip(stack, stack_results, strict=True))
    return [results[k] for k in range(len(jobs))]


def get_stack_memory_limit(device: torch.device) -> int:
    """Return the memory limit of one stack on `device`, in bytes."""
    if device.type != "cuda":
        return CPU_STACK_BYTES
    memory = torch.cuda.get_device_properties(device).total_memory
    return int(GPU_MEMORY_FRACTION * memory / joblib.cpu_count())


def plan_stacks(jobs: Sequence[TrainingJob], memory_limit: int) -> list[list[int]]:
    """Partition jobs into stacks.

    Parameters
    ----------
    jobs : sequence of TrainingJob
        Jobs share a stack if they agree in network shape, outcome kind, batch size and use of
        layer dropout.
    memory_limit : int
        Maximum estimated size of a stack of more than one job, in bytes.

    Returns
    -------
    stacks : list of list of int
        Job indices of each stack, in descending order of total steps per epoch.
    """
    groups = defaultdict(list)
    for index, job in sorted(enumerate(jobs), key=lambda item: -item[1].steps_per_epoch):
        batch_key = job.hyperparameters.batch_size, job.hyperparameters.layer_dropout > 0
        groups[job.network.shape, job.data.outcome_kind, batch_key].append(index)
    stacks = []
    for indices in groups.values():
        capacity = max(1, memory_limit // _estimate_job_memory(jobs[indices[0]]))
        n_stacks = -(-len(indices) // capacity)
        stacks += [stack.tolist() for stack in np.array_split(indices, n_stacks)]
    return sorted(stacks, key=lambda stack: -sum(jobs[k].steps_per_epoch for k in stack))


def _estimate_job_memory(job: TrainingJob) -> int:
    """Estimate the bytes of weights, best weights, gradient, three moments and activations."""
    layers = job.network.layers
    n_activations = layers[0].n_inputs + sum(layer.n_outputs for layer in layers)
    n_subjects = 2 * job.hyperparameters.batch_size + len(job.validation_indices)
    return 4 * (6 * len(job.network.parameters) + n_activations * n_subjects)


class StackTrainer:
    """An AMSGrad optimizer for a stack of networks, from which stopped models are removed.

    Parameters
    ----------
    jobs : sequence of TrainingJob
        Jobs of one stack; see `plan_stacks`.
    device : torch.device
        Device used for training.

    Attributes
    ----------
    stack : NetworkStack
        The models that are still training.
    job_indices : list of int
        Index in `jobs` of each row of `stack`.
    """

    def __init__(self, jobs: Sequence[TrainingJob], device: torch.device) -> None:
        self.jobs, self.outcome_kind = jobs, jobs[0].data.outcome_kind
        self.batch_loader = BatchLoader(jobs, device)
        self.stack = NetworkStack.from_networks([job.network for job in jobs], device)
        self.moments = self.stack.parameters.new_zeros((3, *self.stack.parameters.shape))
        self.step_counts = self.stack.parameters.new_zeros(len(jobs))
        self._set_active_jobs(list(range(len(jobs))))

    def select_models(self, rows: list[int]) -> None:
        """Retain only the models at `rows` of the current stack."""
        job_indices = [self.job_indices[row] for row in rows]
        layers = [self.jobs[job_index].network.layers for job_index in job_indices]
        self.stack = NetworkStack(layers, self.stack.parameters[rows])
        self.moments, self.step_counts = self.moments[:, rows], self.step_counts[rows]
        self._set_active_jobs(job_indices)

    def run_epoch(self) -> None:
        """Train each model of the stack for one epoch."""
        for step, batch in enumerate(self.batch_loader.iter_epoch_batches(self.job_indices)):
            self.compute_gradients(batch)
            self._update_parameters(step)

    def compute_gradients(self, batch: MiniBatch) -> None:
        """Store the gradient of the loss on `batch` and of the L1 penalty in the stack."""
        values = self.stack.forward(batch.inputs, batch.dropout_masks)
        kind = self.outcome_kind
        gradient = compute_loss_gradients(kind, values[-1], batch.targets, batch.sample_weights)
        self.stack.backward(values, gradient, batch.dropout_masks)
        if kind == "survival":
            # The Cox loss is shift-invariant, and Adam would amplify the bias's rounding error.
            self.stack.layers[-1].bias_gradients.zero_()
        if self.l1_penalties is not None:
            first_layer = self.stack.layers[0]
            first_layer.weight_gradients.addcmul_(first_layer.weights.sign(), self.l1_penalties)

    def compute_validation_losses(self) -> np.ndarray:
        """Compute the validation loss of each model of the stack, without dropout or penalty."""
        batch = self.validation_batch
        outputs = self.stack.forward(batch.inputs)[-1]
        losses = compute_losses(self.outcome_kind, outputs, batch.targets, batch.sample_weights)
        return losses.cpu().numpy()

    def _set_active_jobs(self, job_indices: list[int]) -> None:
        self.job_indices = job_indices
        self.validation_batch = self.batch_loader.get_validation_batch(job_indices)
        l1 = [[self.jobs[job_index].hyperparameters.l1] for job_index in job_indices]
        self.l1_penalties = self.step_counts.new_tensor(l1) if np.any(l1) else None
        self.optimizer_states = defaultdict(list)
        tensors = self.stack.parameters, self.stack.gradients, *self.moments, self.step_counts
        for job_index, *state in zip(job_indices, *tensors, strict=True):
            job = self.jobs[job_index]
            rates = job.hyperparameters.learning_rate, job.hyperparameters.weight_decay
            self.optimizer_states[rates].append((job.steps_per_epoch, state))

    def _update_parameters(self, step: int) -> None:
        for (learning_rate, weight_decay), states in self.optimizer_states.items():
            if active_states := [state for n_steps, state in states if step < n_steps]:
                apply_adam_step(active_states, learning_rate, weight_decay, amsgrad=True)


def apply_adam_step(
    states: Sequence[Sequence[Tensor]], learning_rate: float, weight_decay: float, amsgrad: bool
) -> None:
    """Apply one fused Adam update in place.

    Parameters
    ----------
    states : sequence of sequence of Tensor
        For each parameter tensor: its values, gradient, first moment, second moment, maximum second
        moment and step count.
    learning_rate : float
        Step size.
    weight_decay : float
        L2 penalty, added to the gradient.
    amsgrad : bool
        Whether to use the maximum second moment (AMSGrad).
    """
    columns = map(list, zip(*states, strict=True))
    weights, gradients, first_moments, second_moments, max_second_moments, step_counts = columns
    adam(
        weights,
        gradients,
        first_moments,
        second_moments,
        max_second_moments if amsgrad else [],
        step_counts,
        lr=learning_rate,
        weight_decay=weight_decay,
        beta1=0.9,
        beta2=0.999,
        eps=1e-8,
        amsgrad=amsgrad,
        maximize=False,
        fused=True,
    )


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Flush denormals, which weight decay produces and many CPUs process slowly, to zero."""
    was_enabled = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_enabled)


@_flush_denormals()
@torch.inference_mode()
def train_stack(jobs: Sequence[TrainingJob], device: torch.device) -> list[TrainingResult]:
    """Train the `jobs` of one stack with early stopping, and return one result per job.

    The host synchronizes with the device once per epoch.
    """
    trainer = StackTrainer(jobs, device)
    best_weights = trainer.stack.parameters.clone()
    histories: list[list[float]] = [[] for _ in jobs]
    while True:
        active_rows = []
        for row, loss in enumerate(trainer.compute_validation_losses()):
            job_index = trainer.job_indices[row]
            hyperparameters, history = jobs[job_index].hyperparameters, histories[job_index]
            history.append(validate_finite_loss(loss, hyperparameters.learning_rate))
            epochs_since_best = count_epochs_since_best(history)
            if not epochs_since_best:
                best_weights[job_index] = trainer.stack.parameters[row]
            is_improving = epochs_since_best < hyperparameters.n_iter_no_change
            if is_improving and len(history) <= hyperparameters.epochs:
                active_rows.append(row)
        if not active_rows:
            break
        if len(active_rows) < len(trainer.job_indices):
            trainer.select_models(active_rows)
        trainer.run_epoch()
    return [
        TrainingResult(replace(job.network, parameters=weights.copy()), np.array(history))
        for job, weights, history in zip(jobs, best_weights.cpu().numpy(), histories, strict=True)
    ]


def count_epochs_since_best(history: Sequence[float]) -> int:
    """Count the entries of `history` after its first minimum."""
    return len(history) - 1 - history.index(min(history))


def validate_finite_loss(loss: float, learning_rate: float) -> float:
    """Return `loss` if it is finite; otherwise raise a `UserError` naming `learning_rate`."""
    if not np.isfinite(loss):
        raise UserError(
            f"The network loss is {loss} with learning_rate={learning_rate:g}; training stopped "
            "and no model was saved. Lower the learning rate in parameters.yml."
        )
    return float(loss)


def make_validation_splits(cohort: Cohort, n_folds: int, seed: list[int]) -> list[ValidationSplit]:
    """Split `cohort` into `n_folds` pairs of training and validation indices.

    A cohort with a single group is validated on its training subjects.
    """
    splits = make_inner_splits(cohort, n_folds, seed)
    return [(train if len(train) else validation, validation) for train, validation in splits]


def build_grid_jobs(
    network: NeuralNetwork,
    data: TrainingData,
    split: ValidationSplit,
    grid: TrainingParameters,
    seed: list[int],
    layer_dropout: float = 0.0,
) -> list[TrainingJob]:
    """Build one training job per point of a hyperparameter grid.

    Parameters
    ----------
    network : NeuralNetwork
        Initial weights of every job.
    data : TrainingData
        Encoded subjects.
    split : tuple of ndarray
        Training and validation row indices of `data`.
    grid : TrainingParameters
        Candidate hyperparameters and training schedule.
    seed : list of int
        Seed of every job, so that all have the same batch order.
    layer_dropout : float, default=0.0
        Probability of masking an omics layer of a subject.

    Returns
    -------
    jobs : list of TrainingJob
        The product of learning rates, L1 penalties, weight decays and dropout rates.
    """
    fixed_values = layer_dropout, grid.batch_size, grid.epochs, grid.patience
    points = product(grid.learning_rate, grid.l1, grid.weight_decay, grid.dropout)
    candidates = [TrainingHyperparameters(*point, *fixed_values) for point in points]
    return [TrainingJob(network, data, *split, candidate, seed) for candidate in candidates]


def run_grid_search(
    grids: Sequence[Sequence[TrainingJob]], device: torch.device, description: str
) -> list[tuple[TrainingJob, TrainingResult]]:
    """Train the jobs of several grids in shared stacks, and select the best job of each.

    Parameters
    ----------
    grids : sequence of sequence of TrainingJob
        Candidate jobs of each search.
    device : torch.device
        Device used for training.
    description : str
        Label of the progress display.

    Returns
    -------
    best : list of (TrainingJob, TrainingResult)
        For each grid, the job with the lowest validation loss and its result.
    """
    results = iter(train_jobs([job for grid in grids for job in grid], device, description))
    return [
        min(zip(grid, islice(results, len(grid)), strict=True), key=lambda pair: pair[1].best_loss)
        for grid in grids
    ]
