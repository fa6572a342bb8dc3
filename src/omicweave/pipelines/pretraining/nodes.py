"""Nodes of the `pretraining` pipeline."""

from typing import Any

from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.parameters.neural import PretrainingParameters
from omicweave.parameters.project import ComputeParameters


def pretrain_modules(
    cohort: Cohort,
    folds: list[Split],
    prior: PriorGraph,
    pretraining: PretrainingParameters,
    methods: list[str] | None,
    seed: int,
    compute: ComputeParameters,
) -> Any:
    """Pretrain TransFuse's modules on each training fold and on all subjects."""
    if methods is not None and "transfuse" not in methods:
        return Skipped("transfuse is not listed in evaluation.methods.")

    from omicweave.models.neural.transfuse import pretrain_folds

    return pretrain_folds(cohort, folds, prior, pretraining, seed, compute.device)
