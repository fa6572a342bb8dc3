"""The `pretraining`, `finetuning` and `networks` sections."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from omicweave.parameters.base import SCALAR_TO_LIST, BaseParameters

_NONEMPTY_SEQUENCE = (Field(min_length=1), SCALAR_TO_LIST)

Probability = Annotated[float, Field(ge=0, lt=1)]
ProbabilityGrid = Annotated[tuple[Probability, ...], *_NONEMPTY_SEQUENCE]
LearningRateGrid = Annotated[tuple[PositiveFloat, ...], *_NONEMPTY_SEQUENCE]
PenaltyGrid = Annotated[tuple[NonNegativeFloat, ...], *_NONEMPTY_SEQUENCE]
HiddenLayerSizes = Annotated[tuple[PositiveInt, ...], *_NONEMPTY_SEQUENCE]


class TrainingParameters(BaseParameters):
    """Network training. The full grid is trained, and the lowest validation loss is selected."""

    learning_rate: LearningRateGrid = (0.0006,)
    """The Adam learning rate, or a grid of values."""
    dropout: ProbabilityGrid = (0.5,)
    """The dropout rate, or a grid of values."""
    l1: PenaltyGrid = (0.0005,)
    """The L1 penalty on the input weights, or a grid of values."""
    weight_decay: PenaltyGrid = (0.0002,)
    """The weight decay, or a grid of values."""
    batch_size: PositiveInt = 32
    """The maximum mini-batch size."""
    epochs: PositiveInt = 100
    """The maximum number of epochs."""
    patience: PositiveInt = 10
    """Early stopping: the number of epochs without a lower validation loss."""
    validation_folds: int = Field(default=10, ge=2)
    """The validation set is one of this many folds of the training subjects."""


class JointNetworkParameters(TrainingParameters):
    """A network with TransFuse's architecture, trained jointly on all subjects."""

    hidden: HiddenLayerSizes = (186, 64)
    """The widths of the fully connected layers."""
    layer_dropout: Probability = 0.15
    """The probability that an omics layer of a subject is masked in a training step."""
    members: PositiveInt = 4
    """The number of averaged networks; each has a separate seed and validation set."""
    max_features: PositiveInt = 2000
    """The maximum number of features, screened by association, of a layer outside the prior."""


class MoFNetParameters(TrainingParameters):
    """Hyperparameters of `MoFNet`."""

    l1: PenaltyGrid = (0.0005, 0.005)
    """The L1 penalty on the first masked layer, or a grid of values."""
    weight_decay: PenaltyGrid = (0.0005,)
    """The weight decay, or a grid of values."""
    batch_size: PositiveInt = 30
    """The maximum mini-batch size."""
    hidden: HiddenLayerSizes = (96, 16)
    """The widths of the fully connected layers."""


class MLPParameters(TrainingParameters):
    """Hyperparameters of `MLP`."""

    l1: PenaltyGrid = (0.0001, 0.002)
    """The L1 penalty on the first layer, or a grid of values."""
    hidden: HiddenLayerSizes = (64, 16)
    """The widths of the hidden layers."""
    max_features: PositiveInt = 1000
    """The maximum number of features per layer, screened by association in the training set."""


class MogonetParameters(BaseParameters):
    """Hyperparameters of `Mogonet`."""

    max_features: PositiveInt = 200
    """The maximum number of features per layer, screened by association in the training set."""
    hidden: HiddenLayerSizes = (200, 200, 100)
    """The widths of the graph convolutions."""
    neighbours: PositiveInt = 2
    """The mean degree of a layer's subject similarity graph, including self-loops."""
    dropout: Probability = 0.5
    """The dropout rate between graph convolutions."""
    view_epochs: PositiveInt = 500
    """The maximum number of epochs of each layer's network at `view_learning_rate`."""
    view_learning_rate: PositiveFloat = 0.001
    """The initial learning rate of each layer's network."""
    fusion_epochs: PositiveInt = 2500
    """The maximum number of second-stage epochs of each layer's network and the fusion network."""
    late_learning_rate: PositiveFloat = 0.0005
    """The second-stage learning rate of each layer's network."""
    fusion_learning_rate: PositiveFloat = 0.01
    """The learning rate of the fusion network (VCDN)."""
    patience: PositiveInt | None = 20
    """Early stopping: the number of epochs without a lower validation loss; `null` disables it."""
    validation_folds: int = Field(default=10, ge=2)
    """The validation set is one of this many folds of the training subjects."""
    class_weights: Literal["uniform", "frequency", "inverse"] = "uniform"
    """The class weighting of the loss; the authors' code uses `frequency`."""
    transductive: bool = False
    """Score all test subjects in one graph, as published; they then affect each other's scores."""


class NeuralBaselineParameters(BaseParameters):
    """The neural baselines."""

    mofnet: MoFNetParameters = MoFNetParameters()
    """TransFuse's predecessor."""
    mlp: MLPParameters = MLPParameters()
    """A multilayer perceptron on the concatenated layers."""
    mogonet: MogonetParameters = MogonetParameters()
    """One graph convolutional network per layer, on a subject similarity graph."""


class PretrainingParameters(TrainingParameters):
    """Separate pretraining of each TransFuse module, with a grid search."""

    learning_rate: LearningRateGrid = (0.0006, 0.002)
    """The Adam learning rate, or a grid of values."""
    l1: PenaltyGrid = (0.0005, 0.003)
    """The L1 penalty on a module's weights, or a grid of values."""
    variant_hidden: PositiveInt = 48
    """The width of the hidden layer above a variant module."""
    gene_hidden: PositiveInt = 32
    """The width of the hidden layer above a gene module."""
    protein_hidden: PositiveInt = 16
    """The width of the hidden layer above a protein module."""
    min_subjects: PositiveInt = 30
    """A module with fewer incomplete subjects than this is also trained on the complete ones."""


class FinetuningParameters(TrainingParameters):
    """Fine-tuning of TransFuse on complete subjects: with frozen modules, then end to end."""

    frozen_learning_rate: LearningRateGrid = (0.0015,)
    """The learning rate while the modules are frozen, or a grid of values."""
    learning_rate: LearningRateGrid = (0.00006,)
    """The learning rate after the modules are unfrozen, or a grid of values."""
    scratch_learning_rate: LearningRateGrid = (0.0006, 0.0015)
    """The learning rate of `transfuse_scratch`, or a grid of values."""
    hidden: HiddenLayerSizes = (186, 64)
    """The widths of the fully connected layers."""
