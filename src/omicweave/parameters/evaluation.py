"""The `evaluation` and `prediction` sections."""

from collections.abc import Collection
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from omicweave.core.errors import UserError
from omicweave.parameters.base import BaseParameters
from omicweave.parameters.methods import BUILTIN_METHODS

TrainingSubset = Literal["all", "complete"]


class EvaluationParameters(BaseParameters):
    """Cross-validation and the statistical comparison of methods."""

    folds: int = Field(default=5, ge=2)
    """The number of cross-validation folds."""
    repeats: PositiveInt = 1
    """The number of cross-validation repeats, each with a new fold assignment."""
    fold_column: str | None = None
    """A column of fold labels, or of `train` and `test` for one fixed split."""
    methods: list[str] | None = Field(default=None, min_length=1)
    """The predictors to compare; all by default."""
    train_on: TrainingSubset = "all"
    """The baselines' training subjects: `all`, with imputation, or the `complete` cases."""
    reference: str = "weave"
    """The reference method of the comparisons; if it did not run, the first that did."""
    test: Literal["corrected", "plain"] = "corrected"
    """The paired t-test over folds: `corrected` for overlapping training sets, or `plain`."""
    confidence: float = Field(default=0.95, gt=0.5, lt=1)
    """The confidence level of every interval."""
    bootstraps: int = Field(default=500, ge=50)
    """The number of bootstrap resamples of the held-out subjects."""
    permutations: int = Field(default=999, ge=99)
    """The number of outcome permutations in the test against chance-level performance."""

    def validate_methods(self, custom_estimators: Collection[str] = ()) -> None:
        """Raise `UserError` for a method that is neither built in nor in `custom_estimators`."""
        valid_names = [*BUILTIN_METHODS, *custom_estimators]
        for key, names in (("methods", self.methods or []), ("reference", [self.reference])):
            if unknown := [name for name in names if name not in valid_names]:
                raise UserError(
                    f"parameters.yml, evaluation.{key}: unknown predictor {unknown[0]!r}; "
                    f"expected one of {', '.join(valid_names)}."
                )


class PredictionParameters(BaseParameters):
    """Scoring of new subjects with a saved model."""

    min_coverage: float = Field(default=0.5, gt=0, le=1)
    """The minimum fraction of the model's features that a file must have. A subject with less than
    this fraction of the values that training subjects had is scored without that layer."""
    ambiguous_variants: Literal["keep", "drop"] = "keep"
    """Whether strand-ambiguous (A/T and C/G) SNPs are used as written or dropped."""
    main_features: NonNegativeInt = 5
    """The number of top feature contributions listed per subject; 0 is much faster."""
