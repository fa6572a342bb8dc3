"""The `macbxdp` section. U, V and Q are the variant, block and interaction canonical weights."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from omicweave.parameters.base import SCALAR_TO_LIST, BaseParameters
from omicweave.parameters.methods import get_method_names

BASELINE_NAMES = get_method_names(pipeline="macbxdp", role="baseline")
ABLATION_NAMES = tuple(name.removeprefix("macbxdp_") for name in get_method_names(role="ablation"))
BaselineName = Literal[*BASELINE_NAMES]  # type: ignore[valid-type]
AblationName = Literal[*ABLATION_NAMES]  # type: ignore[valid-type]
Fraction = Annotated[float, Field(ge=0, le=1)]
FractionGrid = Annotated[tuple[Fraction, ...], SCALAR_TO_LIST, Field(min_length=1)]


class MACBxDPParameters(BaseParameters):
    """Hyperparameters of MA-CBxDP and of its comparison with other sparse CCA methods."""

    blocks: Annotated[list[str], SCALAR_TO_LIST] | None = None
    """The phenotype blocks; by default every layer that is not a variant layer."""
    baselines: Annotated[tuple[BaselineName, ...], SCALAR_TO_LIST] = BASELINE_NAMES
    """The sparse CCA methods that MA-CBxDP is compared with."""
    ablations: Annotated[tuple[AblationName, ...], SCALAR_TO_LIST] = ABLATION_NAMES
    """The ablations of MA-CBxDP that are scored on held-out subjects."""
    variant_penalty: FractionGrid = (0.75, 0.6, 0.48, 0.38, 0.3, 0.22, 0.15, 0.1, 0.06)
    """The penalty grid for U, as fractions of the penalty that zeroes it. One value fixes it."""
    interaction_penalty: FractionGrid = (1.0, 0.85, 0.7, 0.58, 0.48, 0.38, 0.28, 0.18)
    """The penalty grid for Q, on the same scale; 1 excludes interactions."""
    block_penalty: FractionGrid = (0.7, 0.45, 0.25, 0.12, 0.05)
    """The penalty grid for V, on the same scale."""
    block_penalty_of: dict[str, Fraction] = Field(default_factory=dict)
    """Fixed penalties by block name, which override `block_penalty`."""
    fused: NonNegativeFloat = 0.1
    """The relative weight of the fused penalty on adjacent SNPs in U."""
    group: NonNegativeFloat = 1.0
    """The relative weight of the group penalty, which selects a variant in all blocks jointly."""
    l1: NonNegativeFloat = 0.1
    """The relative weight of the elementwise L1 penalty on U."""
    decorrelation: FractionGrid = (0.0, 0.2, 1.0)
    """The strength grid for sample reweighting that decorrelates selected variants; 0 is off."""
    prediction_weight: FractionGrid = (0.2,)
    """The weight grid for the cooperative outcome prediction loss; 0 is off."""
    inner_folds: int = Field(3, ge=2)
    """The number of inner cross-validation folds for tuning the penalties."""
    candidates: PositiveInt = 2000
    """The number of screened variants held in memory for tuning and for the baselines."""
    chunk: PositiveInt | None = None
    """The number of variants read at a time; by default a few megabytes. It changes no result."""
    max_iter: PositiveInt = 300
    """The maximum number of iterations of one fit."""
    tolerance: float = Field(1e-4, gt=0)
    """The convergence threshold on the root mean square change of each canonical variate."""
    fdr: float = Field(0.05, gt=0, lt=1)
    """The false discovery rate at which gene-environment pairs are `selected`."""
    top_features: int = Field(10, ge=2)
    """The number of top features per method in the downstream prediction test."""

    @model_validator(mode="after")
    def _validate_penalties(self) -> Self:
        if not self.fused + self.group + self.l1:
            raise ValueError("fused, group and l1 are all 0; set variant_penalty to 0 instead")
        if 0 in self.interaction_penalty and any(self.variant_penalty):
            raise ValueError("interaction_penalty=0 requires variant_penalty=0")
        return self
