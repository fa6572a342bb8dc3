"""Inputs and results of the batched multi-network trainer."""

from dataclasses import dataclass

import numpy as np

from omicweave.core.cohort import OutcomeKind
from omicweave.models.neural.network import NeuralNetwork


@dataclass(frozen=True)
class TrainingHyperparameters:
    """One point of a hyperparameter grid."""

    learning_rate: float
    l1: float = 0.0
    """L1 penalty on the weights of the first network layer."""
    weight_decay: float = 0.0
    dropout: float = 0.0
    layer_dropout: float = 0.0
    """Probability that an omics layer of a subject is masked in a training step."""
    batch_size: int = 32
    epochs: int = 100
    n_iter_no_change: int = 10
    """Training stops after this many epochs without a lower validation loss."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Encoded subjects. Jobs that reference the same instance use one copy on the device."""

    outcome_kind: OutcomeKind
    inputs: np.ndarray
    """Shape (n_subjects, n_inputs)."""
    targets: np.ndarray
    """Shape (n_subjects, 2), from `losses.encode_targets`."""
    observed_mask: np.ndarray | None = None
    """Shape (n_subjects, n_layers). Only layer dropout needs this and `input_layer_indices`."""
    input_layer_indices: np.ndarray | None = None
    """Column of `observed_mask` for each input; -1 for an input that is never masked."""


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """The specification of one training run, which starts from the weights of `network`."""

    network: NeuralNetwork
    data: TrainingData
    train_indices: np.ndarray
    validation_indices: np.ndarray
    """Rows of `data` used for early stopping."""
    hyperparameters: TrainingHyperparameters
    seed: list[int]

    @property
    def steps_per_epoch(self) -> int:
        """Number of mini-batches in an epoch."""
        return -(-len(self.train_indices) // self.hyperparameters.batch_size)


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """The result of a `TrainingJob`."""

    network: NeuralNetwork
    """The network with the weights of the epoch with the lowest validation loss."""
    validation_losses: np.ndarray
    """Validation loss before training and after each epoch."""

    @property
    def best_loss(self) -> float:
        """Lowest validation loss."""
        return float(self.validation_losses.min())
