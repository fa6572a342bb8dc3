"""The root of parameters.yml, and its `compute` and `reporting` sections."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from omicweave.parameters.base import BaseParameters
from omicweave.parameters.evaluation import EvaluationParameters, PredictionParameters
from omicweave.parameters.interpretation import (
    FollowupParameters,
    InterpretationParameters,
    ReplicationParameters,
)
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.parameters.models import BaselineParameters, WeaveParameters
from omicweave.parameters.neural import (
    FinetuningParameters,
    NeuralBaselineParameters,
    PretrainingParameters,
)
from omicweave.parameters.preprocessing import IngestionParameters, PriorParameters, StudyParameters
from omicweave.parameters.simulation import Simulation


class ComputeParameters(BaseParameters):
    """Execution resources. Changing them never invalidates a stored result."""

    device: str = "cpu"
    """The PyTorch device for networks and matrix products: `cpu`, `cuda` or `cuda:<index>`."""
    backend: Literal["processes", "dask"] = "processes"
    """The parallel backend for folds, grid points and resamples."""
    workers: PositiveInt | None = None
    """The number of worker processes; one per core by default."""
    scheduler: str | None = None
    """The address of a running Dask scheduler; without it, a local cluster is started."""
    worker_timeout: float = Field(default=3600, gt=0, allow_inf_nan=False)
    """The timeout in seconds while the Dask scheduler has no worker."""


class ReportingParameters(BaseParameters):
    """The title and size limits of the report."""

    title: str | None = None
    """The report's title; by default the cohort's name."""
    figure_rows: int = Field(default=12, ge=3, le=60)
    """The maximum number of markers, terms or traits in one figure panel."""
    table_rows: PositiveInt = 300
    """The maximum number of rows of a table in the report. Its CSV file is not truncated."""


class ProjectParameters(BaseParameters):
    """All sections of parameters.yml."""

    seed: NonNegativeInt = 0
    """The random seed of the folds and of every other stochastic step."""
    study: StudyParameters = Field(default_factory=StudyParameters)
    ingestion: IngestionParameters = Field(default_factory=IngestionParameters)
    prior: PriorParameters = Field(default_factory=PriorParameters)
    pretraining: PretrainingParameters = Field(default_factory=PretrainingParameters)
    finetuning: FinetuningParameters = Field(default_factory=FinetuningParameters)
    weave: WeaveParameters = Field(default_factory=WeaveParameters)
    baselines: BaselineParameters = Field(default_factory=BaselineParameters)
    networks: NeuralBaselineParameters = Field(default_factory=NeuralBaselineParameters)
    macbxdp: MACBxDPParameters = Field(default_factory=MACBxDPParameters)
    evaluation: EvaluationParameters = Field(default_factory=EvaluationParameters)
    interpretation: InterpretationParameters = Field(default_factory=InterpretationParameters)
    replication: ReplicationParameters = Field(default_factory=ReplicationParameters)
    followup: FollowupParameters = Field(default_factory=FollowupParameters)
    reporting: ReportingParameters = Field(default_factory=ReportingParameters)
    prediction: PredictionParameters = Field(default_factory=PredictionParameters)
    compute: ComputeParameters = Field(default_factory=ComputeParameters)
    simulation: Simulation | None = None
    """If set, a simulated cohort is written to `01_raw`, once per combination of these values."""

    @model_validator(mode="after")
    def _validate_methods(self) -> Self:
        self.evaluation.validate_methods(self.baselines.estimators)
        return self
