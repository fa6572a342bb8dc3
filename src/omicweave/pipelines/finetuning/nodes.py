"""Nodes of the `finetuning` pipeline."""

from typing import Any

from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.parameters.methods import get_method_names
from omicweave.parameters.models import WeaveParameters
from omicweave.parameters.neural import FinetuningParameters, PretrainingParameters
from omicweave.parameters.project import ComputeParameters


def fine_tune_transfuse(
    cohort: Cohort,
    folds: list[Split],
    prior: PriorGraph | Skipped,
    pretrained: Any,
    pretraining: PretrainingParameters,
    finetuning: FinetuningParameters,
    methods: list[str] | None,
    seed: int,
    compute: ComputeParameters,
) -> tuple[dict[str, Any], Any]:
    """Return the runs of TransFuse and its two controls, and TransFuse fitted on all subjects."""
    if isinstance(prior, Skipped):
        method_names = get_method_names(pipeline="finetuning", requires_prior=True)
        return dict.fromkeys(method_names, prior), prior

    from omicweave.evaluation.cross_validation import cross_validate_and_fit
    from omicweave.models.neural.transfuse import TransFuse, TransFuseScratch
    from omicweave.preprocessing.priors.graph_randomization import rewire_fold_graphs

    def build_transfuse(graph: PriorGraph, modules: Any = None) -> TransFuse:
        return TransFuse(graph, pretraining, finetuning, modules, seed, compute.device)

    is_skipped = isinstance(pretrained, Skipped)
    predictors = {
        "rewired": [build_transfuse(graph) for graph in rewire_fold_graphs(prior, folds, seed)],
        "transfuse": pretrained
        if is_skipped
        else [build_transfuse(prior, m) for m in pretrained.folds],
        "transfuse_scratch": TransFuseScratch(prior, finetuning, seed, compute.device),
    }
    final = {} if is_skipped else {"transfuse": build_transfuse(prior, pretrained.all_subjects)}
    runs, models = cross_validate_and_fit(predictors, final, cohort, folds, methods=methods)
    return runs, models.get("transfuse", pretrained)


def fit_weave(
    cohort: Cohort,
    folds: list[Split],
    prior: PriorGraph | Skipped,
    parameters: WeaveParameters,
    methods: list[str] | None,
    seed: int,
    compute: ComputeParameters,
) -> tuple[dict[str, Any], Any]:
    """Return the run of `weave`, and its fit on all subjects unless that is disclosive."""
    from omicweave.evaluation.cross_validation import cross_validate_and_fit
    from omicweave.models.redaction import remove_unused_inputs
    from omicweave.models.weave.estimator import Weave

    graph = None if isinstance(prior, Skipped) else prior
    predictors = {"weave": Weave(graph, parameters, seed, compute.device)}
    runs, models = cross_validate_and_fit(
        predictors, predictors, cohort, folds, methods=methods, refit_on_complete=predictors
    )
    if isinstance(model := models["weave"], Skipped):
        return runs, model
    model.apply_disclosure_control(cohort)
    reason = model.withholding_reason_
    return runs, Skipped(reason) if reason else remove_unused_inputs(model)
