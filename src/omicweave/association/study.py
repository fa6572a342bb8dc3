"""Cross-validated comparison of MA-CBxDP, its ablations and the sparse CCA baselines."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omicweave.association.base import BaseSparseCCA, format_convergence_warning
from omicweave.association.design import (
    AssociationDesign,
    InsufficientDataError,
    get_usable_subject_mask,
)
from omicweave.association.downstream_prediction import evaluate_downstream_prediction
from omicweave.association.estimators import MACBxDP
from omicweave.association.genotypes import find_lead_variants
from omicweave.association.gxe import (
    InteractionResults,
    MainEffectFit,
    compute_interaction_profiles,
    find_interactions,
)
from omicweave.association.model import AssociationModel
from omicweave.association.results import AssociationStudy
from omicweave.association.views import compute_canonical_correlations
from omicweave.core.cohort import Cohort
from omicweave.core.parallel import run_tasks
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.parameters.methods import METHODS
from omicweave.stats.disclosure import MIN_SUBJECTS

ASSOCIATION_COLUMNS = ["method", "block", "fold", "ccc", "rmse", "repeat", "ccc_main", "subjects"]
DOWNSTREAM_METRIC_COLUMNS = ["method", "target", "repeat", "fold", "metric", "value"]
SELECTED_FEATURE_COLUMNS = ["method", "repeat", "fold", "layer", "feature", "score", "direction"]
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FullCohortFits:
    """Estimators fitted on all subjects, by method name, and the inputs of the G x E tests."""

    estimators: dict[str, BaseSparseCCA]
    main_effects: MainEffectFit
    published_model: AssociationModel


@dataclass(frozen=True)
class FoldTableRows:
    """Rows that one fold contributes to the result tables.

    Attributes
    ----------
    fits, prediction, selections : list
        Rows of `fit_summaries`, `downstream_metrics` and `selected_features` of `AssociationStudy`.
    associations : list of tuple
        Rows of `AssociationResults.associations`.
    """

    fits: list[dict[str, object]]
    associations: list[tuple[object, ...]]
    prediction: list[tuple[object, ...]]
    selections: list[tuple[object, ...]]


@dataclass(frozen=True)
class AssociationFits:
    """The fits of all methods on `training_cohort`, and their results in each fold."""

    cohort: Cohort
    usable_mask: np.ndarray
    training_cohort: Cohort
    refit: FullCohortFits
    fold_rows: list[FoldTableRows]

    @property
    def model(self) -> AssociationModel:
        """MA-CBxDP fitted on all subjects, after disclosure control."""
        return self.refit.published_model

    def collect_rows(self, table: str) -> list[Any]:
        """Concatenate the field `table` of `FoldTableRows` over the folds."""
        return [row for fold in self.fold_rows for row in getattr(fold, table)]


def fit_association_methods(
    cohort: Cohort, split: Split | None, parameters: MACBxDPParameters, seed: int, device: str
) -> FullCohortFits | FoldTableRows:
    """Tune and fit every method on one training set.

    Parameters
    ----------
    cohort : Cohort
        All subjects.
    split : Split or None
        Fold to train and evaluate on. None trains on all subjects, and skips the ablations.
    parameters : MACBxDPParameters or dict
        Methods and hyperparameter grids.
    seed : int
        Random seed of the inner folds.
    device : str
        PyTorch device of the genotype products.

    Returns
    -------
    result : FullCohortFits or FoldTableRows
        The fitted estimators if `split` is None, otherwise the fold's results.
    """
    if split:  # fold fits are only scored, which needs three significant digits
        parameters = parameters.model_copy(update={"tolerance": 10 * parameters.tolerance})
    train, test = split.split_cohort(cohort) if split else (cohort, cohort)
    design = AssociationDesign(train, parameters, seed, device, is_final=split is None)
    full_fit = MACBxDP(parameters, seed, device).fit_design(design)
    fits: dict[str, BaseSparseCCA] = {"macbxdp": full_fit}
    for name in parameters.baselines:
        fits[name] = METHODS[name].make_estimator(parameters, seed, device).fit_design(design)
    if split is None:
        published_model = full_fit.model_.apply_disclosure_control(design)
        return FullCohortFits(fits, MainEffectFit.from_estimator(full_fit, design), published_model)

    test = test.take(get_usable_subject_mask(test, parameters))
    rows, fold_id = FoldTableRows([], [], [], []), (split.repeat, split.fold)
    for method, fit in fits.items():
        selected = pd.DataFrame(_list_features(fit.model_), columns=SELECTED_FEATURE_COLUMNS[3:])
        selected["direction"] *= split.get_allele_signs(selected)
        rows.selections.extend((method, *fold_id, *row) for row in selected.itertuples(index=False))
    fits |= _fit_ablations(full_fit, design)
    top_count, scores = parameters.top_features, {}
    for model in {fit.model_ for fit in fits.values()}:  # an ablation may reuse the full fit
        metrics = list(evaluate_downstream_prediction(model, design.cohort, test, top_count))
        scores[model] = _score_blocks(model, test), metrics
    for method, fit in fits.items():
        identifiers = {"method": method, "repeat": split.repeat, "fold": split.fold}
        rows.fits.append(identifiers | fit.summary_)
        block_scores, metric_rows = scores[fit.model_]
        rows.associations.extend(
            (method, block, split.fold, ccc, rmse, split.repeat, ccc_main, count)
            for block, ccc, rmse, ccc_main, count in block_scores
        )
        rows.prediction.extend((method, target, *fold_id, *row) for target, *row in metric_rows)
    return rows


def _fit_ablations(full_fit: MACBxDP, design: AssociationDesign) -> dict[str, BaseSparseCCA]:
    """Fit the applicable ablations, reusing `full_fit` if tuning disabled the component."""
    applicable = {"no_interaction": design.exposures.size, "no_prediction": design.cohort.outcome}
    disabled = {
        "no_interaction": full_fit.hyperparameters_.interaction_penalty == 1,
        "no_decorrelation": not full_fit.hyperparameters_.decorrelation,
        "no_prediction": not full_fit.hyperparameters_.prediction_weight,
    }
    return {
        f"macbxdp_{name}": full_fit
        if disabled.get(name)
        else full_fit.make_ablation(name).fit_design(design)
        for name in design.parameters.ablations
        if applicable.get(name, True)
    }


def _score_blocks(
    model: AssociationModel, test: Cohort
) -> list[tuple[str, float, float, float, int]]:
    """Return (block, CCC, RMSE, main-effect CCC, subject count) for each large enough block."""
    main, interaction, phenotype = model.compute_variates(test)
    ccc = compute_canonical_correlations(main + interaction, phenotype)
    ccc_main = compute_canonical_correlations(main, phenotype)
    errors = pd.DataFrame(main + interaction - phenotype)
    rmse = np.sqrt((errors**2).mean())
    rows = zip(model.blocks, ccc, rmse, ccc_main, errors.count(), strict=True)
    return [row for row in rows if row[-1] >= MIN_SUBJECTS]


def _list_features(model: AssociationModel) -> list[tuple[str, str, float, int]]:
    """Return (layer, feature, weight norm, sign) for each feature with a nonzero weight."""
    matrices = model.main_effects | {name: v[:, None] for name, v in model.loadings.items()}
    return [
        (layer, feature, float(np.linalg.norm(row)), int(np.sign(row.sum())))
        for layer, matrix in matrices.items()
        for feature, row in zip(model.scalers[layer].features, matrix, strict=True)
        if row.any()
    ]


class AssociationResults(NamedTuple):
    """Results of `study_associations`.

    Attributes
    ----------
    associations : DataFrame
        Test-set CCC and RMSE by method, block and fold.
    weights : DataFrame
        Nonzero weights of each method, fitted on all subjects.
    gxe : DataFrame
        G x E tests by locus and exposure.
    model : AssociationModel
        MA-CBxDP fitted on all subjects.
    study : AssociationStudy
        Aggregate results for the report.
    """

    associations: pd.DataFrame
    weights: pd.DataFrame
    gxe: pd.DataFrame
    model: AssociationModel
    study: AssociationStudy


def study_associations(
    cohort: Cohort,
    folds: Sequence[Split],
    parameters: MACBxDPParameters | dict[str, Any],
    seed: int = 0,
    device: str = "cpu",
) -> AssociationResults | Skipped:
    """Cross-validate the association methods, refit them, and test G x E interactions.

    Each method is tuned within each training fold, and again on all subjects.

    Parameters
    ----------
    cohort : Cohort
        All subjects.
    folds : sequence of Split
        Outer cross-validation splits.
    parameters : MACBxDPParameters or dict
        Methods and hyperparameter grids.
    seed : int, default=0
        Random seed of the inner folds.
    device : str, default="cpu"
        PyTorch device of the genotype products.

    Returns
    -------
    results : AssociationResults or Skipped
        `Skipped` if the cohort lacks the required layers, or has too few training or test subjects.
    """
    parameters = MACBxDPParameters.model_validate(parameters)
    fits = cross_validate_and_refit(cohort, folds, parameters, seed, device)
    if isinstance(fits, Skipped):
        return fits
    gxe_results = run_gxe_tests(fits, parameters, device)
    tables = tabulate_canonical_correlations(fits), tabulate_weights(fits), gxe_results.table
    return AssociationResults(
        *tables, fits.model, summarize_associations(fits, gxe_results, parameters)
    )


def cross_validate_and_refit(
    cohort: Cohort, folds: Sequence[Split], parameters: MACBxDPParameters, seed: int, device: str
) -> AssociationFits | Skipped:
    """Fit all methods in each fold and on all subjects, in one task pool."""
    try:
        usable_mask = get_usable_subject_mask(cohort, parameters)
        tasks = [(cohort, split, parameters, seed, device) for split in [None, *folds]]
        results: list[Any] = run_tasks(fit_association_methods, tasks, "MA-CBxDP and its baselines")
    except InsufficientDataError as reason:
        return Skipped(str(reason))
    refit, *fold_rows = results
    if fold_rows and not any(fold.associations for fold in fold_rows):
        return Skipped(
            f"MA-CBxDP cannot be scored, since no test set has {MIN_SUBJECTS} subjects with "
            "variants and a fitted block. Reassign the subjects, or unset evaluation.fold_column."
        )
    solution = refit.estimators["macbxdp"].solution_
    logger.info("MA-CBxDP used %d of %d subjects.", usable_mask.sum(), len(cohort))
    if not solution.converged:
        logger.warning(format_convergence_warning("MA-CBxDP", solution))
    return AssociationFits(cohort, usable_mask, cohort.take(usable_mask), refit, fold_rows)


def run_gxe_tests(
    fits: AssociationFits, parameters: MACBxDPParameters, device: str
) -> InteractionResults:
    """Test all variant-exposure pairs against the variates of MA-CBxDP."""
    model, main_effects = fits.refit.estimators["macbxdp"].model_, fits.refit.main_effects
    return find_interactions(fits.training_cohort, model, main_effects, parameters, device)


def summarize_associations(
    fits: AssociationFits, gxe_results: InteractionResults, parameters: MACBxDPParameters
) -> AssociationStudy:
    """Aggregate the fits and the G x E tests for the report and the biomarker table."""
    cohort, usable_mask, refit, model = fits.cohort, fits.usable_mask, fits.refit, fits.model
    solution = refit.estimators["macbxdp"].solution_
    summaries = [
        {"method": method, "repeat": -1, "fold": -1} | fit.summary_
        for method, fit in refit.estimators.items()
    ]
    patterns = pd.DataFrame({"pattern": cohort.patterns, "used": usable_mask}).value_counts()
    sweeps = np.arange(1, len(solution.sweep_changes) + 1)
    history = pd.DataFrame({"sweep": sweeps, "objective": solution.objective_values})
    return AssociationStudy(
        n_subjects_used=int(usable_mask.sum()),
        missingness_patterns=patterns.reset_index(name="subjects")[["pattern", "subjects", "used"]],
        n_variants=sum(layer.n_features for layer in cohort.get_layers_by_role("variant").values()),
        blocks=model.blocks,
        exposures=list(dict.fromkeys(name for name, _ in model.schema_.exposure_encoder.terms)),
        fit_summaries=pd.DataFrame(summaries + fits.collect_rows("fits")),
        objective_history=history.assign(change=solution.sweep_changes),
        downstream_metrics=pd.DataFrame(
            fits.collect_rows("prediction"), columns=DOWNSTREAM_METRIC_COLUMNS
        ),
        selected_features=pd.DataFrame(
            fits.collect_rows("selections"), columns=SELECTED_FEATURE_COLUMNS
        ),
        interaction_profiles=compute_interaction_profiles(
            fits.training_cohort, gxe_results.table, refit.main_effects.responses
        ),
        fdr=parameters.fdr,
        n_pairs_tested=gxe_results.test_count,
        inflation=gxe_results.inflation,
    )


def tabulate_canonical_correlations(fits: AssociationFits) -> pd.DataFrame:
    """Tabulate the test-set CCC and RMSE by method, block and fold."""
    return pd.DataFrame(fits.collect_rows("associations"), columns=ASSOCIATION_COLUMNS)


def tabulate_weights(fits: AssociationFits) -> pd.DataFrame:
    """Tabulate the nonzero weights of each method, fitted on all subjects."""
    tables = [
        build_annotated_weight_table(method, fit.model_, fits.training_cohort)
        for method, fit in fits.refit.estimators.items()
    ]
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def build_annotated_weight_table(
    method: str, model: AssociationModel, cohort: Cohort
) -> pd.DataFrame:
    """Return the weight table of `model` with `method`, `gene`, `counted_allele` and `locus`."""
    table = model.build_weight_table().assign(gene="", counted_allele="", locus="")
    table.insert(0, "method", method)
    for name, rows in table.groupby("layer").groups.items():
        layer, features = cohort.layers[name], table.loc[rows, "feature"]
        for column in layer.features.columns.intersection(["gene", "counted_allele"]):
            table.loc[rows, column] = features.map(layer.features[column])
        if layer.role == "variant":
            variants = pd.Index(features.unique())
            lead_indices, _ = find_lead_variants(layer, layer.features.index.get_indexer(variants))
            table.loc[rows, "locus"] = features.map(pd.Series(variants[lead_indices], variants))
    return table
