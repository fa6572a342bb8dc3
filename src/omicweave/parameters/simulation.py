"""The `simulation` section."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from omicweave.parameters.base import BaseParameters

SMALL_SHAPE_DEFAULTS = {
    "subjects": 240,
    "variants": 400,
    "regulatory_variants": 60,
    "genes": 60,
    "peptides": 24,
    "regions": 16,
    "signal": 0.85,
    "loci": 4,
    "pairs": 2,
    "replication_subjects": 100,
    "new_subjects": 20,
}


class Simulation(BaseParameters):
    """The dimensions and signal strength of a simulated study."""

    shape: Literal["paper", "small"] = "paper"
    """`small` changes the defaults below to 240 subjects, 400 SNPs, 60 genes and more signal."""
    seed: NonNegativeInt = 0
    """The random seed of the simulated files, independent of the top-level `seed`."""
    subjects: int = Field(1717, ge=40, le=50_000)
    """The number of subjects. As in ROS/MAP, 27% of them have every layer."""
    variants: int = Field(10_000, ge=100, le=1_000_000)
    """The number of SNPs, in LD blocks of about 25."""
    regulatory_variants: int = Field(822, ge=10)
    """The number of SNPs that alter a binding site that regulates a measured gene."""
    genes: int = Field(743, ge=20, le=30_000)
    """The number of genes with measured expression."""
    peptides: int = Field(186, ge=10)
    """The number of measured peptides, about three for every two proteins."""
    regions: int = Field(116, ge=0, le=116)
    """The maximum number of brain regions in each of the two imaging blocks; 0 omits imaging."""
    loci: int = Field(8, ge=0)
    """The number of causal SNPs for the pathology, each in a separate LD block."""
    pairs: int = Field(4, ge=0)
    """The number of causal gene-environment interactions for the pathology."""
    signal: float = Field(0.65, ge=0, le=0.9)
    """The fraction of liability variance due to the simulated causal effects; 0 for none."""
    prior_error: float = Field(0.3, ge=0, le=1)
    """The fraction of listed interactions that are false. Equally many true ones are omitted."""
    replication_subjects: int = Field(250, ge=40)
    """The number of subjects in the replication cohort."""
    new_subjects: int = Field(60, ge=1)
    """The number of additional subjects written for the `prediction` pipeline."""

    @model_validator(mode="before")
    @classmethod
    def _apply_shape_defaults(cls, values: Any) -> Any:
        is_small = isinstance(values, dict) and values.get("shape") == "small"
        return SMALL_SHAPE_DEFAULTS | values if is_small else values

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        if self.peptides > self.genes:
            raise ValueError("peptides may not exceed genes")
        if 2 * self.regulatory_variants > self.variants:
            raise ValueError("regulatory_variants may not exceed half of variants")
        if 50 * (self.loci + self.pairs) > self.variants:
            raise ValueError(f"variants={self.variants} must be at least 50 * (loci + pairs)")
        return self
