"""Alternating minimization for MA-CBxDP and the sparse multiple CCA baselines.

U holds the main effects of the variants, Q their interactions with the exposures, and V the
canonical weights of the phenotype blocks. A sweep updates each of them once.
"""

from dataclasses import dataclass, replace

import numpy as np

from omicweave.association.decorrelation import fit_decorrelation_weights
from omicweave.association.genotypes import StandardizedGenotypes
from omicweave.association.prediction_losses import LogisticLoss, SquaredErrorLoss
from omicweave.association.proximal import StructuredPenalty
from omicweave.association.regression import (
    FeatureMatrix,
    RegressionSolver,
    SparseCoefficients,
    SparseRegression,
    UnpenalizedRegression,
    append_exposure_products,
)
from omicweave.association.views import (
    CCASolution,
    MultiviewData,
    PenaltyHyperparameters,
    PhenotypeBlock,
    compute_root_mean_square,
    get_observed_mask,
    normalize_variates,
    normalize_weights,
)
from omicweave.parameters.macbxdp import MACBxDPParameters

SELECTION_TOLERANCE = 1e-2
LASSO_PENALTY = StructuredPenalty(l1=1.0)
REWEIGHTING_COUNT = 2
MAX_DECORRELATED_VARIANTS = 50
MIN_VARIATE_DISTANCE = 1e-3
FUSED_LASSO_PENALTY = StructuredPenalty(l1=0.9, fused=0.1)


def compute_step_tolerance(changes: list[float], tolerance: float) -> float:
    """Return the tolerance of the subproblems, which is looser while `changes[-1]` is large."""
    return 0.3 * max(tolerance, min([SELECTION_TOLERANCE, *changes[-1:]]) / 20)


def get_block_penalties(
    views: MultiviewData, parameters: MACBxDPParameters, hyperparameters: PenaltyHyperparameters
) -> list[float]:
    """Return the relative L1 penalty of each block, with the overrides of `block_penalty_of`."""
    overrides = parameters.block_penalty_of
    return [overrides.get(block.name, hyperparameters.block_penalty) for block in views.blocks]


def get_block_regression_arguments(
    block: PhenotypeBlock,
) -> tuple[FeatureMatrix, np.ndarray, np.ndarray]:
    """Return the features, uniform sample weights and empty exposures of a block's regression."""
    weights = np.ones((len(block.subject_indices), 1))
    return block.features, normalize_weights(weights), weights[:, :0]


def update_with_relative_penalty(
    regression: RegressionSolver,
    targets: np.ndarray,
    penalty_ratios: StructuredPenalty,
    fraction: float,
    tolerance: float,
) -> None:
    """Update `regression` with a penalty that is relative to the gradient at zero.

    Parameters
    ----------
    regression : RegressionSolver
        Updated in place.
    targets : ndarray of shape (n_subjects, 1)
        Regression targets.
    penalty_ratios : StructuredPenalty
        Relative sizes of the penalty terms.
    fraction : float
        Fraction of the penalty that sets all coefficients to zero for `targets`.
    tolerance : float
        Convergence tolerance of the update.
    """
    weighted_targets = (regression.sample_weights * targets).astype(np.float32)
    gradient = regression.features.values.T @ weighted_targets
    penalty = penalty_ratios.scale_to_gradient(fraction, gradient)
    regression.update_coefficients(targets, penalty, tolerance)


def get_normalized_coefficients(regression: RegressionSolver) -> SparseCoefficients:
    """Return the coefficients, rescaled so that the fitted values have a mean square of 1."""
    coefficients = regression.coefficients
    if not len(coefficients.feature_indices):
        return coefficients
    scale = np.sqrt(np.mean(regression.fitted_values**2))
    return replace(coefficients, main_effects=coefficients.main_effects / scale)


class AlternatingSolver:
    """MA-CBxDP solver. Each call of `solve` is warm-started from the previous solution.

    Parameters
    ----------
    views : MultiviewData
        Training data.
    parameters : MACBxDPParameters
        Supplies the penalty ratios, the per-block penalties and `max_iter`.
    """

    def __init__(self, views: MultiviewData, parameters: MACBxDPParameters) -> None:
        self.views, self.parameters = views, parameters
        self.observed_mask = views.observed_mask
        self.normalized_weights = normalize_weights(self.observed_mask)
        self.phenotype_variates = normalize_variates(
            views.initial_variates, self.normalized_weights
        )
        self.genetic_variates = np.zeros_like(self.phenotype_variates)
        residuals = compute_initial_residuals(views.initial_variates, views.exposures)
        self._initial_gradient = np.hsplit(views.variants.values.T @ residuals, [len(views.blocks)])
        self._subject_weights = np.ones(len(views.initial_variates))
        self._structure: tuple[object, ...] = ()

        self._loss: SquaredErrorLoss | LogisticLoss | None = None
        if (outcome := views.outcome) is not None:
            weights = self.observed_mask * outcome.labelled_mask[:, None] / len(self.observed_mask)
            if outcome.is_categorical:
                self._loss = LogisticLoss(outcome, weights, self.phenotype_variates)
            else:
                self._loss = SquaredErrorLoss(outcome, weights)

    def solve(self, hyperparameters: PenaltyHyperparameters, tolerance: float) -> CCASolution:
        """Run sweeps until no variate changes by more than `tolerance`, or `max_iter` is reached.

        With decorrelation, the subject weights are refitted when the selection has stabilized, up
        to `REWEIGHTING_COUNT` times.
        """
        penalty = self.build_penalty(hyperparameters)
        block_penalties = get_block_penalties(self.views, self.parameters, hyperparameters)
        refit_count = REWEIGHTING_COUNT if hyperparameters.decorrelation else 0
        weights = self._subject_weights if refit_count else np.ones(len(self.normalized_weights))
        self._build_regressions(penalty, block_penalties, hyperparameters.variant_penalty)
        self._set_weights(weights, hyperparameters.prediction_weight)
        changes: list[float] = []
        objective: list[float] = []
        converged = False
        while len(changes) < self.parameters.max_iter and not converged:
            if refit_count and changes and changes[-1] <= max(SELECTION_TOLERANCE, tolerance):
                selected = get_top_variant_values(self.views, self._genetic_regression.coefficients)
                weights = fit_decorrelation_weights(selected, hyperparameters.decorrelation)
                self._set_weights(weights, hyperparameters.prediction_weight)
                refit_count -= 1
            step_tolerance = compute_step_tolerance(changes, tolerance)
            changes.append(self._run_sweep(penalty, block_penalties, step_tolerance))
            objective.append(self._evaluate_objective(hyperparameters, penalty))
            converged = changes[-1] <= tolerance and not refit_count
        is_nonzero = self.genetic_variates.any(axis=0)
        zero_coefficients = SparseCoefficients.from_main_effects(np.empty(0, int), np.empty((0, 1)))
        blocks = [
            get_normalized_coefficients(regression) if is_nonzero[index] else zero_coefficients
            for index, regression in enumerate(self._block_regressions)
        ]
        genetic = self._genetic_regression.coefficients
        return CCASolution(genetic, blocks, converged, changes, objective, weights)

    def build_penalty(self, hyperparameters: PenaltyHyperparameters) -> StructuredPenalty:
        """Convert the relative penalties on U and Q to absolute ones, by the initial gradient."""
        main_gradient, pair_gradient = self._initial_gradient
        ratios = StructuredPenalty(self.parameters.l1, self.parameters.group, self.parameters.fused)
        penalty = ratios.scale_to_gradient(hyperparameters.variant_penalty, main_gradient)
        if hyperparameters.interaction_penalty == 1 or not pair_gradient.size:
            return penalty
        interaction_l1 = hyperparameters.interaction_penalty * float(np.abs(pair_gradient).max())
        return replace(penalty, interaction_l1=interaction_l1)

    def compute_kkt_violation(
        self, genotypes: StandardizedGenotypes, hyperparameters: PenaltyHyperparameters
    ) -> np.ndarray:
        """Compute each variant's violation of the KKT conditions at the last penalized solution.

        Parameters
        ----------
        genotypes : StandardizedGenotypes
            All variants, including those outside `views`.
        hyperparameters : PenaltyHyperparameters
            Hyperparameters of the last call of `solve`.

        Returns
        -------
        violation : ndarray of shape (n_variants,)
            Positive where adding the variant could decrease the objective.
        """
        regression, penalty = self._genetic_regression, self.build_penalty(hyperparameters)
        assert isinstance(regression, SparseRegression)
        targets = self._compute_targets(self.phenotype_variates, self.genetic_variates)
        residuals = regression.sample_weights * (targets - regression.fitted_values)
        residuals = append_exposure_products(residuals, self.views.exposures)
        gradient = genotypes.multiply_transposed(residuals)
        main_gradient, pair_gradient = np.hsplit(gradient, [len(self.views.blocks)])
        positions = genotypes.adjacency_positions
        active_positions = regression.features.adjacency_positions[regression.working_set]
        active_mask = np.isin(positions, active_positions)
        violation = penalty.compute_kkt_violation(main_gradient, positions, active_mask)
        max_interaction = np.abs(pair_gradient).max(axis=1, initial=0)
        return np.maximum(violation, max_interaction - penalty.interaction_l1)

    def extend_working_set(self, views: MultiviewData) -> None:
        """Continue with `views`, whose variants are a superset of the current ones."""
        assert isinstance(self._genetic_regression, SparseRegression)
        self.views = views
        self._genetic_regression.extend_working_set(views.variants)

    def _build_regressions(
        self, penalty: StructuredPenalty, block_penalties: list[float], variant_penalty: float
    ) -> None:
        """Create the regressions, unless the existing ones can be warm-started."""
        has_interactions = penalty.interaction_l1 < np.inf
        is_unpenalized = not variant_penalty and penalty.interaction_l1 in (0, np.inf)
        structure = has_interactions, is_unpenalized, [not value for value in block_penalties]
        if structure != self._structure:
            self._structure = structure
            exposures = self.views.exposures[:, : None if has_interactions else 0]
            regression_class = UnpenalizedRegression if is_unpenalized else SparseRegression
            self._genetic_regression = regression_class(
                self.views.variants, self.normalized_weights, exposures
            )
            self._block_regressions = [
                (SparseRegression if fraction else UnpenalizedRegression)(
                    *get_block_regression_arguments(block)
                )
                for block, fraction in zip(self.views.blocks, block_penalties, strict=True)
            ]

    def _set_weights(self, subject_weights: np.ndarray, prediction_weight: float) -> None:
        self._subject_weights = subject_weights
        weighted_mask = self.observed_mask * subject_weights[:, None]
        self._association_weights = weighted_mask / len(subject_weights)
        self._prediction_weights = np.zeros_like(self._association_weights)
        if self._loss:
            scale = prediction_weight * self._loss.hessian_bound
            self._prediction_weights = scale * self._loss.sample_weights
        weights = self._association_weights + self._prediction_weights
        if not np.array_equal(weights, self._genetic_regression.sample_weights):
            self._genetic_regression.set_sample_weights(weights)
            for index, block in enumerate(self.views.blocks):
                block_weights = normalize_weights(weights[block.subject_indices, index, None])
                self._block_regressions[index].set_sample_weights(block_weights)

    def _run_sweep(
        self, penalty: StructuredPenalty, block_penalties: list[float], tolerance: float
    ) -> float:
        """Update U and Q, then each V, and return the largest RMS change of a variate."""
        previous = self.genetic_variates, self.phenotype_variates
        targets = self._compute_targets(self.phenotype_variates, self.genetic_variates)
        self._genetic_regression.update_coefficients(targets, penalty, tolerance)
        genetic = self._genetic_regression.fitted_values * self.observed_mask
        self.genetic_variates = normalize_variates(genetic, self.normalized_weights)
        targets = self._compute_targets(self.genetic_variates, self.phenotype_variates)
        phenotype = self.phenotype_variates.copy()
        for index in np.flatnonzero(self.genetic_variates.any(axis=0)):
            subjects = self.views.blocks[index].subject_indices
            regression = self._block_regressions[index]
            target, fraction = targets[subjects, index, None], block_penalties[index]
            update_with_relative_penalty(regression, target, LASSO_PENALTY, fraction, tolerance)
            if regression.fitted_values.any():
                phenotype[subjects, index] = regression.fitted_values[:, 0]
        self.phenotype_variates = normalize_variates(phenotype, self.normalized_weights)
        deltas = self.genetic_variates - previous[0], self.phenotype_variates - previous[1]
        changes = [compute_root_mean_square(delta, self.normalized_weights) for delta in deltas]
        return float(max(change.max() for change in changes))

    def _compute_targets(self, paired: np.ndarray, variates: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the `paired` view's variates and the working response."""
        if not self._loss:
            return paired
        response = variates + self._loss.compute_working_residual(variates + paired)
        weighted_sum = self._association_weights * paired + self._prediction_weights * response
        return weighted_sum / np.maximum(self._genetic_regression.sample_weights, 1e-12)

    def _evaluate_objective(
        self, hyperparameters: PenaltyHyperparameters, penalty: StructuredPenalty
    ) -> float:
        """Evaluate the objective, and update the parameters of the prediction loss.

        The penalty on V is excluded, because each sweep rescales it.
        """
        coefficients = self._genetic_regression.coefficients
        positions = self.views.variants.adjacency_positions[coefficients.feature_indices]
        differences = self.genetic_variates - self.phenotype_variates
        objective = np.sum(self._association_weights * differences**2)
        main_effects, pair_effects = coefficients.main_effects, coefficients.interaction_effects
        objective += 2 * penalty.compute_value(main_effects, positions, pair_effects)
        if self._loss:
            scores = self.genetic_variates + self.phenotype_variates
            objective += hyperparameters.prediction_weight * self._loss.update_parameters(scores)
        return float(objective)


def compute_initial_residuals(variates: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Return the output of `append_exposure_products` at zero coefficients."""
    return append_exposure_products(variates / len(variates), exposures)


def get_top_variant_values(views: MultiviewData, coefficients: SparseCoefficients) -> np.ndarray:
    """Return the columns of the `MAX_DECORRELATED_VARIANTS` variants with the largest effects."""
    norms = np.linalg.norm(coefficients.main_effects, axis=1)
    order = np.argsort(-norms, kind="stable")[:MAX_DECORRELATED_VARIANTS]
    return views.variants.values[:, coefficients.feature_indices[order]].astype(float)


@dataclass(frozen=True)
class MultiviewConfig:
    """Configuration of a sparse multiple CCA baseline.

    Attributes
    ----------
    regression_class : type
        Solver of each view's subproblem.
    variant_penalty_ratios : StructuredPenalty
        Relative sizes of the penalty terms on the variants.
    unit_variance : bool
        Whether the other views' variates are normalized, so that the objective sums correlations
        instead of covariances.
    distance_power : int
        A pair of views has the weight `distance ** -distance_power`, where `distance` is the RMS
        difference of their variates.
    """

    regression_class: type[RegressionSolver]
    variant_penalty_ratios: StructuredPenalty = LASSO_PENALTY
    unit_variance: bool = True
    distance_power: int = 0


class MultiviewSolver:
    """Baseline solver. Each call of `solve` is warm-started from the previous solution.

    Parameters
    ----------
    views : MultiviewData
        Training data. The variants are one view, and each block is another.
    parameters : MACBxDPParameters
        Supplies the per-block penalties and `max_iter`.
    config : MultiviewConfig
        Selects the baseline.
    """

    def __init__(
        self, views: MultiviewData, parameters: MACBxDPParameters, config: MultiviewConfig
    ) -> None:
        self.views, self.parameters, self.config = views, parameters, config
        n_subjects = len(views.initial_variates)
        self.blocks = [PhenotypeBlock("", np.arange(n_subjects), views.variants), *views.blocks]
        observed_mask = get_observed_mask(self.blocks, n_subjects)
        self.normalized_weights = normalize_weights(observed_mask)
        self._overlap_counts = np.maximum(observed_mask.T.astype(float) @ observed_mask, 1)
        self._off_diagonal = 1 - np.eye(len(self.blocks))
        self.variates = np.column_stack([np.zeros(n_subjects), views.initial_variates])
        self.regressions = [
            config.regression_class(*get_block_regression_arguments(block)) for block in self.blocks
        ]

    def solve(self, hyperparameters: PenaltyHyperparameters, tolerance: float) -> CCASolution:
        """Sweep until no variate changes by more than `tolerance`, at most `max_iter` times."""
        fractions = [hyperparameters.variant_penalty]
        fractions += get_block_penalties(self.views, self.parameters, hyperparameters)
        penalties = [self.config.variant_penalty_ratios] + [LASSO_PENALTY] * len(self.views.blocks)
        penalties = [replace(penalty, use_scad=hyperparameters.scad) for penalty in penalties]
        normalized = normalize_variates(self.variates, self.normalized_weights)
        changes: list[float] = []
        while len(changes) < self.parameters.max_iter and (not changes or changes[-1] > tolerance):
            previous, pair_weights = normalized.copy(), self._compute_pair_weights(normalized)
            step_tolerance = compute_step_tolerance(changes, tolerance)
            for index, regression in enumerate(self.regressions):
                subjects = self.blocks[index].subject_indices
                view_variates = normalized if self.config.unit_variance else self.variates
                target = (view_variates @ pair_weights[index])[subjects, None]
                update_with_relative_penalty(
                    regression, target, penalties[index], fractions[index], step_tolerance
                )
                variate = regression.fitted_values[:, 0].astype(float)
                if squared_norm := variate @ variate:
                    self.variates[subjects, index] = variate
                    normalized[:, index] = (
                        self.variates[:, index] * (len(variate) / squared_norm) ** 0.5
                    )
            change = compute_root_mean_square(normalized - previous, self.normalized_weights)
            changes.append(float(change.max()))

        genetic, *blocks = map(get_normalized_coefficients, self.regressions)
        if not len(genetic.feature_indices):
            blocks = [genetic] * len(blocks)
        main_effects = np.repeat(genetic.main_effects, len(blocks), axis=1)
        genetic = replace(genetic, main_effects=main_effects)
        return CCASolution(genetic, blocks, changes[-1] <= tolerance, changes)

    def _compute_pair_weights(self, normalized: np.ndarray) -> np.ndarray:
        if not self.config.distance_power:
            return self._off_diagonal
        correlation = normalized.T @ normalized / self._overlap_counts
        distance = np.sqrt(np.maximum(2 - 2 * correlation, MIN_VARIATE_DISTANCE**2))
        return self._off_diagonal / distance**self.config.distance_power
