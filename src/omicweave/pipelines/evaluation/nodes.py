"""Nodes of the `evaluation` pipeline."""

from typing import Any

import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.evaluation.results import (
    EvaluationResult,
    MethodRuns,
    get_completed_runs,
    merge_runs,
)
from omicweave.parameters.evaluation import EvaluationParameters


def collect_runs(
    cohort: Cohort | Skipped,
    weave: MethodRuns | Skipped,
    transfuse: MethodRuns | Skipped,
    baselines: MethodRuns | Skipped,
) -> MethodRuns | Skipped:
    """Merge the cross-validation runs of all pipelines that have been run."""
    if isinstance(cohort, Cohort) and cohort.outcome is None:
        return Skipped("The study has no outcome to predict.")
    inputs = weave, transfuse, baselines
    if isinstance(cohort, Skipped) or all(isinstance(item, Skipped) for item in inputs):
        raise UserError(
            "There are no cross-validation results to evaluate. First run: "
            "kedro run --pipelines ingestion,prior_graph,pretraining,finetuning,baselines"
        )
    runs = merge_runs(*inputs)
    if not get_completed_runs(runs):
        return Skipped("None of the predictors in evaluation.methods could be fitted.")
    return runs


def tabulate_predictions(runs: MethodRuns, cohort: Cohort) -> pd.DataFrame:
    """Tabulate the out-of-fold predictions of each method."""
    from omicweave.evaluation.tables import build_prediction_table

    return build_prediction_table(runs, cohort)


def compute_metrics(
    runs: MethodRuns, cohort: Cohort, parameters: EvaluationParameters, seed: int
) -> tuple[pd.DataFrame, Any]:
    """Return the metrics table, and the underlying per-fold and bootstrap estimates."""
    from omicweave.evaluation.comparison import score_runs

    return score_runs(runs, cohort, parameters, seed)


def compare_methods(
    runs: MethodRuns, estimates: Any, parameters: EvaluationParameters, seed: int
) -> EvaluationResult:
    """Run the paired tests, permutation tests, controls and layer ablations."""
    from omicweave.evaluation.comparison import compare_runs

    return compare_runs(runs, estimates, parameters, seed)
