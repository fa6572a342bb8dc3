"""Cross-validation runner that fits all methods on identical training splits."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np
from sklearn.base import clone

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.parallel import run_tasks
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.evaluation.results import FoldRun, MethodRun, MethodRuns
from omicweave.models.base import Predictor
from omicweave.models.tuning import fit_on_shared_designs
from omicweave.parameters.evaluation import TrainingSubset
from omicweave.parameters.methods import get_method_names
from omicweave.preprocessing.priors.graph_builder import build_fold_graphs

PredictorMapping = Mapping[str, Predictor | Sequence[Predictor] | Skipped]

ABLATED_METHODS = get_method_names(has_layer_ablations=True)
NETWORK_FITS_PER_BATCH = 3  # five folds and the final fit form two equal batches
FITS_PER_BATCH = 6
MIN_COMPLETE_SUBJECTS = 20
MIN_COMPLETE_SUBJECTS_PER_STRATUM = 5


class _NotApplicableError(Exception):
    """A method cannot be fitted; the message is the skip reason."""


@dataclass(frozen=True, eq=False)
class _FitTask:
    method: str
    purpose: Literal["fold", "complete_only", "final"]
    predictor: Predictor
    train: np.ndarray
    split: Split | None = None

    def select_training_cohort(self, cohort: Cohort) -> Cohort:
        return (self.split.apply_to_cohort(cohort) if self.split else cohort).take(self.train)


def cross_validate(
    predictors: PredictorMapping,
    cohort: Cohort,
    splits: Sequence[Split],
    *,
    methods: Collection[str] | None = None,
    train_on: TrainingSubset = "all",
    refit_on_complete: Collection[str] = (),
) -> MethodRuns:
    """Fit a clone of each predictor on each training set, and predict the test set.

    Parameters
    ----------
    predictors : mapping of str to Predictor, sequence of Predictor or Skipped
        Predictors by method name, slowest first. A sequence has one predictor per split.
    cohort : Cohort
        Study cohort.
    splits : sequence of Split
        Cross-validation splits.
    methods : collection of str, optional
        Methods to run; the others are skipped. By default all are run.
    train_on : {"all", "complete"}, default="all"
        Whether to train on all subjects or only on complete cases.
    refit_on_complete : collection of str, default=()
        Methods that are also fitted on complete cases only, to measure the gain from incomplete
        subjects.

    Returns
    -------
    dict of str to MethodRun or Skipped
        Per-fold outputs by method name.

    Raises
    ------
    UserError
        If a predictor returns non-finite predictions.
    """
    return cross_validate_and_fit(
        predictors,
        {},
        cohort,
        splits,
        methods=methods,
        train_on=train_on,
        refit_on_complete=refit_on_complete,
    )[0]


def cross_validate_and_fit(
    predictors: PredictorMapping,
    final: Mapping[str, Predictor],
    cohort: Cohort,
    splits: Sequence[Split],
    *,
    methods: Collection[str] | None = None,
    train_on: TrainingSubset = "all",
    refit_on_complete: Collection[str] = (),
) -> tuple[MethodRuns, dict[str, Predictor | Skipped]]:
    """Run `cross_validate`, and fit final models on all subjects in the same task pool.

    Parameters
    ----------
    predictors, cohort, splits, methods, train_on, refit_on_complete
        See `cross_validate`.
    final : mapping of str to Predictor
        Predictors to fit on all subjects. The keys are a subset of those of `predictors`.

    Returns
    -------
    runs : dict of str to MethodRun or Skipped
        Per-fold outputs by method name.
    models : dict of str to Predictor or Skipped
        Final models. A skipped method has no final fit.
    """
    skipped, fits = {}, []
    for method, predictor in predictors.items():
        try:
            if methods is not None and method not in methods:
                raise _NotApplicableError(f"{method} is not listed in evaluation.methods.")
            fits += _build_fit_tasks(method, "fold", predictor, cohort, splits, train_on)
        except _NotApplicableError as error:
            skipped[method] = Skipped(str(error))
            continue
        if method in final:
            final_predictor = _configure_for_split(final[method], None)
            fits.append(_FitTask(method, "final", final_predictor, np.arange(len(cohort))))
        if method in refit_on_complete and train_on == "all" and not cohort.complete_mask.all():
            with suppress(_NotApplicableError):
                fits += _build_fit_tasks(
                    method, "complete_only", predictor, cohort, splits, "complete"
                )

    batches = _batch_fits(fits)
    outputs = run_tasks(_run_fits, [(batch, cohort) for batch in batches], "Cross-validating")
    results = dict(zip(chain(*batches), chain(*outputs), strict=True))
    by_purpose: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for fit in fits:
        by_purpose[fit.method, fit.purpose].append(results[fit])
    runs: MethodRuns = {
        method: skipped.get(method)
        or MethodRun(by_purpose[method, "fold"], by_purpose.get((method, "complete_only")))
        for method in predictors
    }
    return runs, {method: skipped.get(method) or by_purpose[method, "final"][0] for method in final}


def build_layer_ablations(layers: Collection[str]) -> dict[str, list[str]]:
    """Map each ablation name to the layers that it masks.

    With two layers, the "without" ablations duplicate the "only" ablations and are omitted.
    """
    drop_one = {f"without {name}": [name] for name in layers}
    keep_one = {f"only {name}": [other for other in layers if other != name] for name in layers}
    return (drop_one if len(layers) > 2 else {}) | (keep_one if len(layers) > 1 else {})


def _build_fit_tasks(
    method: str,
    purpose: Literal["fold", "complete_only"],
    predictor: Predictor | Sequence[Predictor] | Skipped,
    cohort: Cohort,
    splits: Sequence[Split],
    train_on: TrainingSubset,
) -> list[_FitTask]:
    if isinstance(predictor, Skipped):
        raise _NotApplicableError(predictor.reason)
    if cohort.outcome is None:
        raise _NotApplicableError("The study has no outcome to predict.")
    prior = getattr(predictor, "prior", None)
    # Pretrained modules depend on the graph that they were trained with.
    if isinstance(prior, PriorGraph) and not getattr(predictor, "pretrained", None):
        assert isinstance(predictor, Predictor)
        predictor = copy(predictor).set_params(prior=build_fold_graphs(prior, cohort, splits))
    split_predictors = [predictor] * len(splits) if isinstance(predictor, Predictor) else predictor
    fits = []
    for split, split_predictor in zip(splits, split_predictors, strict=True):
        train = split.train
        if train_on == "complete":
            train = train[cohort.complete_mask[train]]
            if not _has_enough_complete_cases(cohort, train):
                raise _NotApplicableError(f"There are too few complete cases to train {method}.")
        fit = _FitTask(method, purpose, _configure_for_split(split_predictor, split), train, split)
        if reason := fit.predictor.get_skip_reason(fit.select_training_cohort(cohort)):
            raise _NotApplicableError(reason)
        fits.append(fit)
    return fits


def _configure_for_split(predictor: Predictor, split: Split | None) -> Predictor:
    """Return a copy with the fold's seed and prior graph, if it has those parameters."""
    params: dict[str, Any] = {}
    if isinstance(prior := getattr(predictor, "prior", None), PriorGraph):
        params["prior"] = prior.get_for_split(split)
    if split and isinstance(seed := getattr(predictor, "seed", None), int):
        params["seed"] = split.derive_seed(seed)
    return copy(predictor).set_params(**params)


def _has_enough_complete_cases(cohort: Cohort, train: np.ndarray) -> bool:
    strata = cohort.target.compute_strata()
    counts = [np.sum(strata[train] == stratum) for stratum in np.unique(strata[strata >= 0])]
    is_continuous = cohort.target.kind == "continuous"
    has_min_strata = is_continuous or min(counts) >= MIN_COMPLETE_SUBJECTS_PER_STRATUM
    return has_min_strata and sum(counts) >= MIN_COMPLETE_SUBJECTS


def _batch_fits(fits: Sequence[_FitTask]) -> list[list[_FitTask]]:
    """Batch fits by network method, or else by training set to reuse its preprocessing.

    The batches do not depend on the worker count, so neither do the results.
    """
    batches: list[list[_FitTask]] = []
    open_batches: dict[object, list[_FitTask]] = {}
    for fit in fits:
        is_batched = fit.predictor.supports_batch_fit
        key = fit.method if is_batched else (fit.split, fit.purpose)
        max_size = NETWORK_FITS_PER_BATCH if is_batched else FITS_PER_BATCH
        if key not in open_batches or len(open_batches[key]) == max_size:
            open_batches[key] = []
            batches.append(open_batches[key])
        open_batches[key].append(fit)
    return batches


def _run_fits(fits: Sequence[_FitTask], cohort: Cohort) -> list[FoldRun | Predictor]:
    predictors = [clone(fit.predictor) for fit in fits]
    if predictors[0].supports_batch_fit:
        predictors[0].fit_batch(predictors, [fit.select_training_cohort(cohort) for fit in fits])
    else:
        fit_on_shared_designs(predictors, fits[0].select_training_cohort(cohort))
    for fit, predictor in zip(fits, predictors, strict=True):
        if fit.split is None:
            predictor.set_fitted_attributes(cohort)
    return [
        predictor if fit.split is None else _predict_test_fold(fit, fit.split, predictor, cohort)
        for fit, predictor in zip(fits, predictors, strict=True)
    ]


def _predict_test_fold(fit: _FitTask, split: Split, model: Predictor, cohort: Cohort) -> FoldRun:
    _, test = split.split_cohort(cohort)
    predicted = model.predict_outcome(test)
    if not np.isfinite(predicted).all():
        raise UserError(
            f"{fit.method} returned non-finite predictions in fold {split.fold}; "
            "check its hyperparameters, or remove it from evaluation.methods."
        )
    if fit.purpose == "complete_only":
        return FoldRun(split.drop_feature_selection(), predicted, {}, None)
    ablations = build_layer_ablations(cohort.layers) if fit.method in ABLATED_METHODS else {}
    ablated = {
        name: model.predict_outcome(test.mask_layers(layers)) for name, layers in ablations.items()
    }
    importances = model.compute_feature_importances(test)
    if importances is not None:
        importances = importances[importances["score"] > 0].reset_index(drop=True)
        importances["direction"] *= split.get_allele_signs(importances)
    return FoldRun(split.drop_feature_selection(), predicted, ablated, importances)
