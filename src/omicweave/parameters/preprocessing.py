"""The `study`, `ingestion` and `prior` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from omicweave.parameters.base import SCALAR_TO_LIST, BaseParameters

NameList = Annotated[list[str], SCALAR_TO_LIST]
LabelList = Annotated[list[bool | str], SCALAR_TO_LIST]
"""Cell values. YAML reads an unquoted Yes or No as a boolean, which matches either spelling."""


class OutcomeParameters(BaseParameters):
    """The columns and coding of the outcome in the subject table."""

    column: str | None = None
    """The column to predict; for survival, the follow-up time."""
    kind: Literal["binary", "multiclass", "continuous", "survival"] | None = None
    """The outcome type; by default inferred from the other keys and the column's values."""
    positive: LabelList | None = None
    """The labels of the cases; for survival, the values of `event` that denote an event."""
    negative: LabelList | None = None
    """The labels of the controls, by default all others. Labels in neither list are missing."""
    classes: dict[str, LabelList] | None = None
    """The classes of a multiclass outcome: a list of labels, or each class with its labels."""
    ignore: LabelList = Field(default=[])
    """Labels that denote a missing outcome."""
    time: str | None = None
    """The follow-up time column of a survival outcome, instead of `column`."""
    event: str | None = None
    """The event indicator column of a survival outcome."""

    @field_validator("classes", mode="before")
    @classmethod
    def _expand_class_list(cls, classes: Any) -> Any:
        return {str(label): label for label in classes} if isinstance(classes, list) else classes

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if self.is_survival:
            if sum(key is not None for key in (self.column, self.time, self.event)) < 2:
                raise ValueError("a survival outcome needs the columns `time` and `event`")
            if self.kind not in (None, "survival"):
                raise ValueError(f"`time` and `event` conflict with kind={self.kind!r}")
        elif self.column is None:
            raise ValueError("set `column` to the name of the outcome column")
        elif (self.positive or self.negative) and self.kind not in (None, "binary"):
            raise ValueError(f"`positive` and `negative` conflict with kind={self.kind!r}")
        elif self.classes and self.kind not in (None, "multiclass"):
            raise ValueError(f"`classes` conflicts with kind={self.kind!r}")
        return self

    @property
    def is_survival(self) -> bool:
        """Whether the keys specify a survival outcome."""
        return self.kind == "survival" or self.time is not None or self.event is not None

    @property
    def columns(self) -> list[str]:
        """The outcome column; for survival, the time and event columns."""
        event = (self.event or self.column) if self.is_survival else None
        return [name for name in (self.time or self.column, event) if name is not None]


class StudyParameters(BaseParameters):
    """The roles of the columns of the subject table."""

    outcome: OutcomeParameters | None = None
    """The prediction target. Without it, only the association study runs."""
    covariates: NameList = Field(default=[])
    """Columns that are adjusted for, inside each training fold."""
    exposures: NameList = Field(default=[])
    """Environmental exposure columns, for gene-environment (G x E) interactions."""
    scores: NameList = Field(default=[])
    """Clinical scores for MA-CBxDP's downstream prediction test."""
    categorical: NameList = Field(default=[])
    """Covariates and exposures with numerically coded categories, such as sites."""
    group: str | None = None
    """A grouping column, such as the family; no split divides a group. A model stores a covariate
    level or a class only if it has five distinct groups."""
    name: str | None = None
    """The cohort's name in the report; by default the name of its directory."""
    simulated: bool = False
    """Whether the report labels the data as simulated."""

    @field_validator("outcome", mode="before")
    @classmethod
    def _expand_outcome_column(cls, outcome: Any) -> Any:
        return {"column": outcome} if isinstance(outcome, str) else outcome

    @field_validator("covariates", "exposures", "scores", "categorical", mode="before")
    @classmethod
    def _replace_none(cls, names: Any) -> Any:
        return [] if names is None else names


class IngestionParameters(BaseParameters):
    """Variant quality control, fitted on each fold's training subjects only."""

    min_call_rate: float = Field(default=0.9, ge=0, le=1)
    """The minimum call rate of a SNP among the genotyped subjects."""
    min_allele_frequency: float = Field(default=0.01, ge=0, le=0.5)
    """The minimum minor allele frequency of a SNP."""
    min_mutation_rate: float = Field(default=0.02, ge=0, le=1)
    """The minimum fraction of the sequenced subjects in which a gene is mutated."""
    principal_components: int = Field(default=0, ge=0, le=50)
    """The number of genotype principal components added to the covariates as PC1, PC2, ..."""


class PriorParameters(BaseParameters):
    """Construction of the prior graph."""

    upstream: NonNegativeInt = 5000
    """The strand-aware upstream window, in base pairs, in which a SNP is linked to a gene."""
    targets: list[str] | None = None
    """The seed genes of the bottom-up filter: by default those of the protein layers, or all
    measured genes if there is no protein layer."""
    max_targets: PositiveInt = 300
    """The maximum number of default targets; those with the highest degree are selected."""
    eqtl_links: bool = False
    """Whether the significant pairs in `eqtls` also link SNPs to genes, at any distance."""
