"""Base class of the sparse CCA estimators, and their hyperparameter search."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from omicweave.association.alternating_solver import get_top_variant_values
from omicweave.association.decorrelation import (
    compute_effective_sample_size,
    compute_mean_squared_correlation,
)
from omicweave.association.design import AssociationDesign
from omicweave.association.model import AssociationModel
from omicweave.association.views import (
    CCASolution,
    MultiviewData,
    PenaltyHyperparameters,
    compute_canonical_correlations,
)
from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.models.base import format_feature_names, harmonize_cohort
from omicweave.models.hyperparameters import ConfigurableEstimator
from omicweave.parameters.macbxdp import MACBxDPParameters

TUNING_TOLERANCE = 5e-3
MAX_TUNING_SWEEPS = 15
PATH_N_ITER_NO_CHANGE = 2
MIN_CCC_IMPROVEMENT = 1e-3
logger = logging.getLogger(__name__)

type PenaltyGrid = float | Sequence[float] | None


class CCASolver(Protocol):
    """Interface of a solver that is warm-started along a regularization path."""

    def solve(self, hyperparameters: PenaltyHyperparameters, tolerance: float) -> CCASolution:
        """Solve for `hyperparameters` until no variate changes by more than `tolerance`."""


def tune_hyperparameters(
    design: AssociationDesign,
    make_solver: Callable[[MultiviewData, MACBxDPParameters], CCASolver],
    parameters: MACBxDPParameters,
    paths: dict[str, Sequence[Any]],
) -> tuple[PenaltyHyperparameters, float]:
    """Tune one hyperparameter at a time by the validation canonical correlation (CCC).

    Before it is tuned, a hyperparameter has the value at 40% of its path, and `decorrelation` has
    its minimum.

    Parameters
    ----------
    design : AssociationDesign
        Supplies the inner folds.
    make_solver : callable
        Creates the solver of a training fold.
    parameters : MACBxDPParameters
        Passed to `make_solver`, with `max_iter` capped at `MAX_TUNING_SWEEPS`.
    paths : dict of str to sequence
        Candidate values of each field of `PenaltyHyperparameters`, in search order.

    Returns
    -------
    hyperparameters : PenaltyHyperparameters
        Best values.
    score : float
        Their mean CCC on the inner folds; NaN if no candidates were compared.
    """
    initial_values = {name: path[2 * len(path) // 5] for name, path in paths.items()}
    best = PenaltyHyperparameters(**initial_values)
    best = replace(best, decorrelation=min(paths.get("decorrelation", [0.0])))
    best_score = np.nan
    max_iter = min(parameters.max_iter, MAX_TUNING_SWEEPS)
    parameters = parameters.model_copy(update={"max_iter": max_iter})

    def search(point: PenaltyHyperparameters, name: str) -> tuple[PenaltyHyperparameters, float]:
        folds = [(make_solver(train, parameters), test) for train, test in design.inner_folds]
        return _search_path(folds, [replace(point, **{name: value}) for value in paths[name]])

    for name, path in paths.items():
        if len(path) > 1:
            best, best_score = search(best, name)
            if name == "interaction_penalty" and 1 in path:
                # The interactions may be noise, so retune `variant_penalty` without them.
                additive, score = search(replace(best, interaction_penalty=1), "variant_penalty")
                if score >= best_score:
                    best, best_score = additive, score
    return best, best_score


def _search_path(
    folds: list[tuple[CCASolver, MultiviewData]], path: list[PenaltyHyperparameters]
) -> tuple[PenaltyHyperparameters, float]:
    """Return the best point of `path` and its score, with early stopping. Skip empty fits."""
    best, best_score, worse_count = path[-1], -np.inf, 0
    for hyperparameters in path:
        scaled = _scale_to_subsample(hyperparameters, 1 - 1 / max(2, len(folds)))
        fits = [(solver.solve(scaled, TUNING_TOLERANCE), test) for solver, test in folds]
        if any(solution.is_empty for solution, _ in fits):
            continue
        variates = (views.compute_variates(solution) for solution, views in fits)
        score = np.mean([compute_canonical_correlations(*pair) for pair in variates])
        if score > best_score + MIN_CCC_IMPROVEMENT:
            best, best_score, worse_count = hyperparameters, float(score), 0
        elif score < best_score - MIN_CCC_IMPROVEMENT:
            worse_count += 1
        if worse_count == PATH_N_ITER_NO_CHANGE:
            break
    return best, best_score if best_score > -np.inf else np.nan


def _scale_to_subsample(point: PenaltyHyperparameters, fraction: float) -> PenaltyHyperparameters:
    """Scale the genetic penalties to a `fraction` of the subjects: noise is O(1 / sqrt(n))."""
    return replace(
        point,
        variant_penalty=min(1, point.variant_penalty / fraction**0.5),
        interaction_penalty=min(1, point.interaction_penalty / fraction**0.5),
    )


class BaseSparseCCA(ConfigurableEstimator):
    """Base class of estimators that associate variants with blocks of phenotypes.

    Subclasses implement `_make_solver`. See `MACBxDP` for the parameters and fitted attributes.
    """

    model_: AssociationModel
    hyperparameters_: PenaltyHyperparameters
    summary_: dict[str, Any]

    _parameter_classes: ClassVar = {"parameters": MACBxDPParameters}

    def __init__(
        self,
        parameters: MACBxDPParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        variant_penalty: PenaltyGrid = None,
        block_penalty: PenaltyGrid = None,
    ) -> None:
        self.parameters, self.seed, self.device = parameters, seed, device
        self.variant_penalty, self.block_penalty = variant_penalty, block_penalty

    @property
    def x_weights_(self) -> pd.DataFrame:
        """Standardized canonical weights: one row per selected variant, one column per block."""
        return self._pivot_weights().drop(self.model_.blocks, level="layer", errors="ignore")

    @property
    def y_weights_(self) -> pd.DataFrame:
        """Standardized canonical weights: one row per selected phenotype, one column per block."""
        return self._pivot_weights().drop(self.x_weights_.index)

    @property
    def interaction_weights_(self) -> pd.DataFrame:
        """G x E weights: one row per interacting variant, one column per exposure term."""
        return self._pivot_weights("term")

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The "layer:feature" name of each feature with a nonzero weight."""
        index = self._pivot_weights().index.append(self.interaction_weights_.index).unique()
        return format_feature_names(index.to_frame())

    @property
    def n_features_in_(self) -> int:
        """The length of `feature_names_in_`."""
        return len(self.feature_names_in_)

    def fit(self, X: Cohort, y: None = None) -> Self:
        """Tune the hyperparameters by inner cross-validation, and fit the model.

        Parameters
        ----------
        X : Cohort
            Training cohort. Only subjects with variants and at least one block are used.
        y : None
            Ignored. The outcome is read from `X`.

        Returns
        -------
        self : object
            Fitted estimator.

        Raises
        ------
        UserError
            If `X` has no variant layer or no usable block, or the parameters name an unknown block.
        """
        _validate_cohort(X)
        design = AssociationDesign(
            X, self._validated_parameters, self.seed, self.device, is_final=True
        )
        self.model_ = self.fit_design(design).model_.apply_disclosure_control(design)
        if not self.solution_.converged:
            logger.warning(format_convergence_warning(type(self).__name__, self.solution_))
        return self

    def fit_design(self, design: AssociationDesign) -> Self:
        """Fit on a preprocessed `design`, which several estimators can share, and return self."""
        paths = self._get_search_paths(design)
        parameters = self._validated_parameters
        best, validation_ccc = tune_hyperparameters(design, self._make_solver, parameters, paths)
        for fraction in paths["variant_penalty"]:  # decrease the penalty while the refit is empty
            if fraction <= best.variant_penalty:
                self.hyperparameters_ = replace(best, variant_penalty=fraction)
                variants, views, self.solution_ = self._refit(design, self.hyperparameters_)
                if not self.solution_.is_empty:
                    break
        self.model_ = AssociationModel.from_solution(design, variants, views, self.solution_)
        self.summary_ = _summarize_fit(views, self.solution_) | asdict(self.hyperparameters_)
        self.summary_["validation_ccc"] = validation_ccc
        return self

    def transform(self, X: Cohort) -> pd.DataFrame:
        """Compute the canonical variates of the subjects of `X`.

        Parameters
        ----------
        X : Cohort
            Training or new subjects.

        Returns
        -------
        variates : DataFrame
            One row per subject; see `AssociationModel.transform` for the columns.
        """
        check_is_fitted(self)
        return self.model_.transform(harmonize_cohort(_validate_cohort(X), self.model_.schema_))

    def score(self, X: Cohort, y: None = None) -> float:
        """Compute the canonical correlation coefficient (CCC), averaged over the blocks.

        Parameters
        ----------
        X : Cohort
            Subjects to evaluate.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Mean signed correlation between the genetic and phenotype variates.
        """
        check_is_fitted(self)
        cohort = harmonize_cohort(_validate_cohort(X), self.model_.schema_)
        main, interaction, phenotype = self.model_.compute_variates(cohort)
        return float(compute_canonical_correlations(main + interaction, phenotype).mean())

    @property
    def _validated_parameters(self) -> MACBxDPParameters:
        keywords = MACBxDPParameters.model_fields.keys() & vars(self)
        return self._get_parameters("parameters", *keywords)

    def _pivot_weights(self, column: str = "block") -> pd.DataFrame:
        check_is_fitted(self)
        table, labels = self.model_.build_weight_table(), self.model_.blocks
        if column == "term":
            table = self.model_.build_interaction_table()
            labels = self.model_.schema_.exposure_encoder.feature_names
        weights = table.pivot(index=["layer", "feature"], columns=column, values="weight")
        return weights.reindex(columns=labels).fillna(0)

    def _get_search_paths(self, design: AssociationDesign) -> dict[str, Sequence[Any]]:
        """Return the candidate values of each hyperparameter, in search order."""
        names = ("variant_penalty", "block_penalty")
        parameters = self._validated_parameters
        return {name: sorted(getattr(parameters, name), reverse=True) for name in names}

    def _make_solver(self, views: MultiviewData, parameters: MACBxDPParameters) -> CCASolver:
        raise NotImplementedError

    def _refit(
        self, design: AssociationDesign, hyperparameters: PenaltyHyperparameters
    ) -> tuple[np.ndarray, MultiviewData, CCASolution]:
        """Fit on all subjects, and return the candidate indices, their views and the solution."""
        solver = self._make_solver(design.views, self._validated_parameters)
        solution = solver.solve(hyperparameters, self._validated_parameters.tolerance)
        return design.candidate_indices, design.views, solution


def _validate_cohort(X: Any) -> Cohort:
    if not isinstance(X, Cohort):
        raise UserError(f"X must be a Cohort, got {type(X).__name__}; see cohort_from_frames.")
    return X


def format_convergence_warning(method: str, solution: CCASolution) -> str:
    """Return the warning for a `solution` of `method` that has not converged."""
    return (
        f"{method} has not converged: sweep {len(solution.sweep_changes)} changed the variates by "
        f"{solution.sweep_changes[-1]:.2g}. If the changes decrease, increase macbxdp.max_iter."
    )


def _summarize_fit(views: MultiviewData, solution: CCASolution) -> dict[str, Any]:
    ones = np.ones(len(views.initial_variates))
    weights = ones if solution.subject_weights is None else solution.subject_weights
    selected = get_top_variant_values(views, solution.genetic_coefficients)
    return {
        "converged": solution.converged,
        "empty": solution.is_empty,
        "sweeps": len(solution.sweep_changes),
        "last_change": solution.sweep_changes[-1],
        "subjects": len(ones),
        "effective_subjects": compute_effective_sample_size(weights),
        "correlation_before": compute_mean_squared_correlation(selected, ones),
        "correlation_after": compute_mean_squared_correlation(selected, weights),
        "variants": len(solution.genetic_coefficients.feature_indices),
        "pairs": len(solution.genetic_coefficients.interaction_effects),
        "features": sum(len(block.feature_indices) for block in solution.block_coefficients),
    }
