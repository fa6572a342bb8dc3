"""The `baselines` and `weave` sections."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from omicweave.parameters.base import BaseParameters
from omicweave.parameters.methods import BUILTIN_METHODS
from omicweave.parameters.neural import HiddenLayerSizes, JointNetworkParameters, LearningRateGrid


class TuningParameters(BaseParameters):
    """Hyperparameter tuning and feature screening inside each training set."""

    inner_folds: int = Field(5, ge=2)
    """The number of inner cross-validation folds for penalties, tree sizes and stacking weights."""
    max_features: PositiveInt = 20_000
    """The maximum number of features per layer, screened by association in each training set."""


class CustomEstimatorParameters(BaseParameters):
    """A user-supplied scikit-learn estimator."""

    type: str
    """The import path of a scikit-learn estimator, such as `sklearn.svm.SVC`."""
    args: dict[str, Any] = Field(default_factory=dict)
    """The arguments of its constructor."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """The hyperparameter grid that is searched on the inner folds."""


class BaselineParameters(TuningParameters):
    """The linear and tree baselines, and custom estimators."""

    estimators: dict[str, CustomEstimatorParameters] = Field(default_factory=dict)
    """Custom estimators, keyed by their method name in the comparison."""

    @field_validator("estimators")
    @classmethod
    def _validate_estimator_names(
        cls, estimators: dict[str, CustomEstimatorParameters]
    ) -> dict[str, CustomEstimatorParameters]:
        if reserved := [name for name in estimators if name in BUILTIN_METHODS]:
            raise ValueError(f"{reserved[0]!r} is a built-in method; rename the estimator")
        return estimators


class WeaveNetworkParameters(JointNetworkParameters):
    """Weave's joint network. It is trained once per inner fold, so its defaults are smaller."""

    members: PositiveInt = 1
    """The number of networks trained per inner fold."""
    hidden: HiddenLayerSizes = (64, 16)
    """The widths of the fully connected layers."""
    learning_rate: LearningRateGrid = (0.0015,)
    """The Adam learning rate, or a grid of values."""
    batch_size: PositiveInt = 64
    """The maximum mini-batch size."""
    patience: PositiveInt = 6
    """Early stopping: the number of epochs without a lower validation loss."""


class WeaveParameters(TuningParameters):
    """The stacked ensemble `Weave`."""

    evenness: NonNegativeFloat = 6.0
    """The strength with which the stacking weights are shrunk towards their prior weights."""
    network: WeaveNetworkParameters | None = WeaveNetworkParameters()
    """The joint network, masked by the prior graph if there is one; `null` disables it."""
