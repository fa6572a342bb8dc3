"""Mini-batch loading and dropout masks for a `NetworkStack`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from omicweave.models.neural.jobs import TrainingJob
from omicweave.models.neural.stack import transpose_contiguous

MASK_WINDOW_COUNT = 2**16


class DropoutMaskPool:
    """Inverted-dropout masks, stored as sliding windows over one random sequence per rate.

    Sampling a mask costs one copy instead of one random draw per entry. A mask depends only on its
    rate and its window offset.

    Parameters
    ----------
    rates : sequence of float
        Dropout rates to support.
    size : int
        Number of independent entries in a mask.
    device : torch.device
        Device that stores the masks.
    """

    def __init__(self, rates: Sequence[float], size: int, device: torch.device) -> None:
        self.rates, self.length = sorted(set(rates)), size + MASK_WINDOW_COUNT
        uniform = np.random.default_rng(0).random(self.length, np.float32)
        pool = np.concatenate([(uniform >= rate) / np.float32(1 - rate) for rate in self.rates])
        self.windows = torch.as_tensor(pool, device=device).unfold(0, size, 1)

    def sample_window_indices(
        self, rate: float, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample `count` row indices of `windows` among the masks with dropout rate `rate`."""
        return self.rates.index(rate) * self.length + rng.integers(MASK_WINDOW_COUNT, size=count)

    def get_masks(self, window_indices: Tensor) -> Tensor:
        """Return a copy of the masks at `window_indices`, of shape (n_masks, size)."""
        return self.windows.index_select(0, window_indices)


@dataclass(frozen=True)
class MiniBatch:
    """The data of one training step for all models of a `NetworkStack`."""

    inputs: Tensor
    """Shape (n_models, n_inputs, n_subjects)."""
    targets: Tensor
    """Shape (n_models, n_subjects, 2)."""
    sample_weights: Tensor
    """Shape (n_models, n_subjects). A row sums to 1, or to 0 after its model's epoch has ended."""
    dropout_masks: Sequence[Tensor] = ()
    """One dropout mask per network layer."""


class BatchLoader:
    """A loader of one mini-batch per model, which keeps all training data on the device.

    Parameters
    ----------
    jobs : sequence of TrainingJob
        Jobs with the same network shape and batch size. `job_indices` refer to this sequence.
    device : torch.device
        Device that stores the data.
    """

    def __init__(self, jobs: Sequence[TrainingJob], device: torch.device) -> None:
        self.jobs, self.device = jobs, device
        self.generators = [np.random.default_rng(job.seed) for job in jobs]
        datasets = list(dict.fromkeys(job.data for job in jobs))
        offsets = np.cumsum([0] + [len(data.inputs) for data in datasets])
        self.row_offsets = [offsets[datasets.index(job.data)] for job in jobs]
        self.inputs = self._to_tensor(np.concatenate([data.inputs for data in datasets]))
        self.targets = self._to_tensor(np.concatenate([data.targets for data in datasets]))
        self.batch_size = jobs[0].hyperparameters.batch_size
        self.dropout_input_counts = [layer.dropout_input_count for layer in jobs[0].network.layers]
        rates = [job.hyperparameters.dropout for job in jobs]
        mask_size = sum(self.dropout_input_counts) * self.batch_size
        self.mask_pool = DropoutMaskPool(rates, mask_size, device)

    def get_validation_batch(self, job_indices: Sequence[int]) -> MiniBatch:
        """Return the validation subjects of the jobs at `job_indices` as one padded batch."""
        size = max(len(self.jobs[k].validation_indices) for k in job_indices)
        rows = np.stack([_pad_indices(self.jobs[k].validation_indices, size) for k in job_indices])
        return self._gather_batch(*self._resolve_rows(rows, job_indices))

    def iter_epoch_batches(self, job_indices: Sequence[int]) -> Iterator[MiniBatch]:
        """Yield the shuffled batches of one epoch, with dropout masks and layer dropout."""
        n_steps = max(self.jobs[k].steps_per_epoch for k in job_indices)
        rows = np.stack([_pad_indices(self._shuffle_batches(k), n_steps) for k in job_indices], 1)
        windows = np.stack([self._sample_mask_indices(k, n_steps) for k in job_indices], axis=1)
        mask_indices = self._to_tensor(windows)
        layer_dropout = self._sample_layer_masks(rows, job_indices)
        row_indices, weights = self._resolve_rows(rows, job_indices)
        for step, (indices, step_weights) in enumerate(zip(row_indices, weights, strict=True)):
            masks = self.mask_pool.get_masks(mask_indices[step])
            masks = masks.view(len(job_indices), -1, self.batch_size)
            batch = self._gather_batch(
                indices, step_weights, masks.split(self.dropout_input_counts, 1)
            )
            if layer_dropout:
                layer_masks, mask_rows = layer_dropout
                input_mask = layer_masks[step].index_select(0, mask_rows)
                batch.inputs.mul_(input_mask.view_as(batch.inputs))
            yield batch

    def _shuffle_batches(self, job_index: int) -> np.ndarray:
        """Return rows of shape (n_steps, batch_size); round-robin order balances batch sizes."""
        job = self.jobs[job_index]
        order = self.generators[job_index].permutation(job.train_indices)
        padded = _pad_indices(order, job.steps_per_epoch * self.batch_size)
        return padded.reshape(self.batch_size, -1).T

    def _sample_mask_indices(self, job_index: int, n_steps: int) -> np.ndarray:
        job, rng = self.jobs[job_index], self.generators[job_index]
        rate, count = job.hyperparameters.dropout, job.steps_per_epoch
        return np.resize(self.mask_pool.sample_window_indices(rate, count, rng), n_steps)

    def _sample_layer_masks(
        self, rows: np.ndarray, job_indices: Sequence[int]
    ) -> tuple[Tensor, Tensor] | None:
        """Sample the omics-layer dropout of one epoch; return None if it is disabled.

        Return masks of shape (n_steps, n_mask_rows, batch_size) and the mask row of each input.
        Each job has one row of ones, for inputs that are never masked, and one row per layer.
        """
        masks, mask_rows, row_count = [], [], 0
        for stack_index, job_index in enumerate(job_indices):
            job = self.jobs[job_index]
            observed_mask, layer_indices = job.data.observed_mask, job.data.input_layer_indices
            rate = job.hyperparameters.layer_dropout
            if observed_mask is None or layer_indices is None or not rate:
                return None
            keep_mask = self.generators[job_index].random(observed_mask.shape) >= rate
            keep_mask[~(keep_mask & observed_mask).any(axis=1)] = True  # never mask all layers
            keep_mask = np.column_stack([np.ones(len(keep_mask), bool), keep_mask])
            masks.append(keep_mask[rows[:, stack_index]].transpose(0, 2, 1))
            mask_rows.append(row_count + 1 + layer_indices)
            row_count += keep_mask.shape[1]
        layer_masks = np.ascontiguousarray(np.concatenate(masks, axis=1), np.float32)
        return self._to_tensor(layer_masks), self._to_tensor(np.concatenate(mask_rows))

    def _resolve_rows(self, rows: np.ndarray, job_indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Map `rows` (..., n_models, n_subjects), padded with -1, to input rows and weights."""
        valid_mask = rows >= 0
        padding_rows = np.array([[self.jobs[k].train_indices[0]] for k in job_indices])
        offsets = np.array([[self.row_offsets[k]] for k in job_indices])
        weights = valid_mask / np.maximum(valid_mask.sum(axis=-1, keepdims=True), 1)
        row_indices = np.ascontiguousarray(offsets + np.where(valid_mask, rows, padding_rows))
        return self._to_tensor(row_indices), self._to_tensor(weights.astype(np.float32))

    def _gather_batch(
        self, row_indices: Tensor, weights: Tensor, masks: Sequence[Tensor] = ()
    ) -> MiniBatch:
        inputs, targets = (
            table.index_select(0, row_indices.flatten()).view(*row_indices.shape, -1)
            for table in (self.inputs, self.targets)
        )
        return MiniBatch(transpose_contiguous(inputs), targets, weights, masks)

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)


def _pad_indices(rows: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([rows, np.full((length - len(rows), *rows.shape[1:]), -1)])
