"""Nodes of the `baselines` pipeline."""

from typing import Any

from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.parameters.evaluation import TrainingSubset
from omicweave.parameters.models import BaselineParameters
from omicweave.parameters.neural import NeuralBaselineParameters
from omicweave.parameters.project import ComputeParameters


def run_baselines(
    cohort: Cohort,
    folds: list[Split],
    prior: PriorGraph | Skipped,
    baselines: BaselineParameters,
    networks: NeuralBaselineParameters,
    methods: list[str] | None,
    train_on: TrainingSubset,
    seed: int,
    compute: ComputeParameters,
) -> dict[str, Any]:
    """Cross-validate the baselines; return each method's run or skip reason by name."""
    from omicweave.evaluation.cross_validation import cross_validate
    from omicweave.models.registry import build_baseline_predictors

    predictors = build_baseline_predictors(prior, baselines, networks, seed, compute.device)
    return cross_validate(
        predictors, cohort, folds, methods=methods, train_on=train_on, refit_on_complete=["ridge"]
    )
