"""The pipeline results and parameters from which the report is built."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from omicweave.association.results import AssociationStudy
from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.storable import Skipped, get_skip_reasons
from omicweave.evaluation.results import EvaluationResult
from omicweave.interpretation.followups.results import FollowupResults
from omicweave.interpretation.replication_result import ReplicationResult
from omicweave.interpretation.subnetworks import Subnetworks
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.parameters.project import ReportingParameters
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionSummary

SKIPPED_NOT_RUN = Skipped("The pipeline has not been run.")


@dataclass(frozen=True, eq=False)
class ReportInputs:
    """Pipeline results and parameters; result fields are named after their catalog entries.

    Only `cohort` is required. An unavailable result is a `Skipped` that holds the reason.
    """

    cohort: Cohort
    accounting: IngestionSummary | Skipped = SKIPPED_NOT_RUN
    prior: PriorGraph | Skipped = SKIPPED_NOT_RUN
    metrics: pd.DataFrame | Skipped = SKIPPED_NOT_RUN
    evaluation: EvaluationResult | Skipped = SKIPPED_NOT_RUN
    biomarkers: pd.DataFrame | Skipped = SKIPPED_NOT_RUN
    subnetworks: Subnetworks | Skipped = SKIPPED_NOT_RUN
    connectedness: pd.DataFrame | Skipped = SKIPPED_NOT_RUN
    replication: ReplicationResult | Skipped = SKIPPED_NOT_RUN
    associations: pd.DataFrame | Skipped = SKIPPED_NOT_RUN
    weights: pd.DataFrame | Skipped = SKIPPED_NOT_RUN
    gxe: pd.DataFrame | Skipped = SKIPPED_NOT_RUN
    association_study: AssociationStudy | Skipped = SKIPPED_NOT_RUN
    followups: FollowupResults | Skipped = SKIPPED_NOT_RUN
    run_record: dict[str, Any] = field(default_factory=dict)
    evaluation_parameters: EvaluationParameters = field(default_factory=EvaluationParameters)
    interpretation_parameters: InterpretationParameters = field(
        default_factory=InterpretationParameters
    )
    reporting_parameters: ReportingParameters = field(default_factory=ReportingParameters)

    def get_primary_method(self, rows: pd.DataFrame) -> str:
        """Return `evaluation.reference` if it occurs in `rows`, otherwise the first method."""
        methods, reference = list(rows["method"]), self.evaluation_parameters.reference
        return reference if reference in methods else methods[0]

    @property
    def skip_reasons(self) -> dict[str, str]:
        """The reason for each skipped result, by field name."""
        return get_skip_reasons(vars(self))

    @property
    def max_figure_rows(self) -> int:
        """Maximum number of rows per figure, from `reporting.figure_rows`."""
        return self.reporting_parameters.figure_rows

    @property
    def confidence_level(self) -> float:
        """Level of the confidence intervals, from `evaluation.confidence`."""
        return self.evaluation_parameters.confidence
