"""MA-CBxDP and the sparse multiple CCA baselines, as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np

from omicweave.association.alternating_solver import (
    FUSED_LASSO_PENALTY,
    AlternatingSolver,
    MultiviewConfig,
    MultiviewSolver,
)
from omicweave.association.base import BaseSparseCCA, PenaltyGrid
from omicweave.association.design import AssociationDesign
from omicweave.association.regression import SoftThresholdRegression, SparseRegression
from omicweave.association.views import CCASolution, MultiviewData, PenaltyHyperparameters
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.parameters.methods import METHODS
from omicweave.stats.ranking import get_top_k_indices

MAX_KKT_CHECKS = 20
EXTRA_CANDIDATE_COUNT = 200
ADASMCCA_VARIANTS = {
    "adaptive": MultiviewConfig(SoftThresholdRegression),
    "robust": MultiviewConfig(SparseRegression, FUSED_LASSO_PENALTY, distance_power=1),
    "uncertainty": MultiviewConfig(SparseRegression, FUSED_LASSO_PENALTY, distance_power=2),
}


class MACBxDP(BaseSparseCCA):
    """Mutual-assistance biomarker discovery and disease prediction (MA-CBxDP).

    Sparse multi-task CCA of variants, and their interactions with exposures, against blocks of
    phenotypes, with sample reweighting and an outcome prediction loss. See docs/macbxdp.md.

    Parameters
    ----------
    parameters : MACBxDPParameters or dict, default=None
        The `macbxdp` section of the parameters. None uses the defaults. A penalty with several
        values is tuned by inner cross-validation.
    seed : int, default=0
        Random seed of the inner folds.
    device : str, default="cpu"
        PyTorch device of the genotype products.
    variant_penalty, block_penalty : float or sequence of float, default=None
        Override the fields of the same names in `parameters`.
    interaction_penalty, decorrelation, prediction_weight : float or sequence of float, default=None
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    x_weights_, y_weights_, interaction_weights_ : DataFrame
        Nonzero variant, phenotype and G x E canonical weights, indexed by layer and feature.
    model_ : AssociationModel
        Fitted coefficients and preprocessing.
    hyperparameters_ : PenaltyHyperparameters
        Selected hyperparameters.
    solution_ : CCASolution
        Solver output, with the convergence history. It holds subject weights and is not saved.
    summary_ : dict
        Convergence, sparsity and validation statistics of the fit.

    References
    ----------
    MA-CBxDP, doi:10.1093/bib/bbaf178.

    Examples
    --------
    >>> import omicweave as ow
    >>> from omicweave.simulate.association import simulate_association
    >>> cohort = simulate_association(200, 500).cohort
    >>> variates = ow.MACBxDP().fit(cohort).transform(cohort)
    """

    def __init__(
        self,
        parameters: MACBxDPParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        variant_penalty: PenaltyGrid = None,
        block_penalty: PenaltyGrid = None,
        interaction_penalty: PenaltyGrid = None,
        decorrelation: PenaltyGrid = None,
        prediction_weight: PenaltyGrid = None,
    ) -> None:
        super().__init__(
            parameters, seed, device, variant_penalty=variant_penalty, block_penalty=block_penalty
        )
        self.interaction_penalty, self.decorrelation = interaction_penalty, decorrelation
        self.prediction_weight = prediction_weight

    def make_ablation(self, ablation: str, retune: bool = True) -> Self:
        """Create an unfitted copy with the tuned hyperparameters and one component disabled.

        Parameters
        ----------
        ablation : {"no_sparsity", "no_interaction", "no_decorrelation", "no_prediction"}
            Component to disable.
        retune : bool, default=True
            Whether the copy also tries the two adjacent values of `variant_penalty`. Has no effect
            for "no_sparsity" and "no_decorrelation".

        Returns
        -------
        estimator : MACBxDP
            Unfitted estimator.
        """
        overrides = asdict(self.hyperparameters_)
        del overrides["scad"]
        if retune and ablation != "no_decorrelation":  # the penalties were tuned without it
            path = sorted(self._validated_parameters.variant_penalty)
            index = path.index(self.hyperparameters_.variant_penalty)
            overrides["variant_penalty"] = path[max(0, index - 1) : index + 2]
        values = (
            self._validated_parameters.model_dump()
            | overrides
            | METHODS[f"macbxdp_{ablation}"].arguments
        )
        return type(self)(MACBxDPParameters.model_validate(values), self.seed, self.device)

    def _get_search_paths(self, design: AssociationDesign) -> dict[str, Sequence[Any]]:
        parameters, paths = self._validated_parameters, super()._get_search_paths(design)
        interaction_path = sorted(parameters.interaction_penalty, reverse=True)
        return {
            "variant_penalty": paths["variant_penalty"],
            "interaction_penalty": interaction_path if design.exposures.size else [1.0],
            "block_penalty": paths["block_penalty"],
            "prediction_weight": parameters.prediction_weight if design.cohort.outcome else [0.0],
            "decorrelation": sorted(parameters.decorrelation),
        }

    def _make_solver(
        self, views: MultiviewData, parameters: MACBxDPParameters
    ) -> AlternatingSolver:
        return AlternatingSolver(views, parameters)

    def _refit(
        self, design: AssociationDesign, hyperparameters: PenaltyHyperparameters
    ) -> tuple[np.ndarray, MultiviewData, CCASolution]:
        """Solve on the candidates, adding other variants while they violate the KKT conditions."""
        variants, views = design.candidate_indices, design.views
        solver = self._make_solver(views, self._validated_parameters)
        tolerance = self._validated_parameters.tolerance
        solution = solver.solve(hyperparameters, tolerance)
        for _ in range(MAX_KKT_CHECKS):
            violators = self._find_kkt_violators(design, variants, solver, hyperparameters)
            if not len(violators) or not solution.converged:
                return variants, views, solution
            variants = np.union1d(variants, violators)
            views = design.build_views(variants)
            solver.extend_working_set(views)
            solution = solver.solve(hyperparameters, tolerance).prepend_history(solution)
        return variants, views, replace(solution, converged=False)

    def _find_kkt_violators(
        self,
        design: AssociationDesign,
        variants: np.ndarray,
        solver: AlternatingSolver,
        hyperparameters: PenaltyHyperparameters,
    ) -> np.ndarray:
        """Return the non-candidates that violate the KKT conditions, and those closest to doing so.

        The result is empty if there is no violation. It is also empty for an unpenalized fit, where
        every variant would be added.
        """
        genotypes = design.genotypes
        is_penalized = hyperparameters.variant_penalty and hyperparameters.interaction_penalty
        if len(variants) == len(genotypes) or not is_penalized:
            return np.empty(0, int)
        violation = solver.compute_kkt_violation(genotypes, hyperparameters)
        violation[variants] = -np.inf
        violator_count = int(np.count_nonzero(violation > 0))
        max_count: int = min(self._validated_parameters.candidates, len(violation) - len(variants))
        count = min(2 * violator_count + EXTRA_CANDIDATE_COUNT, max_count) if violator_count else 0
        return np.sort(get_top_k_indices(violation, count))


class SMCCA(BaseSparseCCA):
    """Sparse multiple CCA, which maximizes the sum of covariances between views.

    Parameters
    ----------
    parameters : MACBxDPParameters or dict, default=None
        The `macbxdp` section of the parameters. None uses the defaults. A penalty with several
        values is tuned by inner cross-validation.
    seed : int, default=0
        Random seed of the inner folds.
    device : str, default="cpu"
        PyTorch device of the genotype products.
    variant_penalty, block_penalty : float or sequence of float, default=None
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    x_weights_, y_weights_, interaction_weights_ : DataFrame
        Nonzero variant, phenotype and G x E canonical weights, indexed by layer and feature.
    model_ : AssociationModel
        Fitted coefficients and preprocessing.
    hyperparameters_ : PenaltyHyperparameters
        Selected hyperparameters.
    solution_ : CCASolution
        Solver output, with the convergence history. It holds subject weights and is not saved.
    summary_ : dict
        Convergence, sparsity and validation statistics of the fit.

    References
    ----------
    Witten and Tibshirani (2009).

    Examples
    --------
    >>> import omicweave as ow
    >>> from omicweave.simulate.association import simulate_association
    >>> cohort = simulate_association(200, 500).cohort
    >>> variates = ow.SMCCA().fit(cohort).transform(cohort)
    """

    def _make_solver(self, views: MultiviewData, parameters: MACBxDPParameters) -> MultiviewSolver:
        config = MultiviewConfig(SoftThresholdRegression, unit_variance=False)
        return MultiviewSolver(views, parameters, config)


class AdaSMCCA(BaseSparseCCA):
    """Adaptive sparse multiple CCA, which weights each pair of views.

    Parameters
    ----------
    parameters : MACBxDPParameters or dict, default=None
        The `macbxdp` section of the parameters. None uses the defaults. A penalty with several
        values is tuned by inner cross-validation.
    seed : int, default=0
        Random seed of the inner folds.
    device : str, default="cpu"
        PyTorch device of the genotype products.
    variant : {"adaptive", "robust", "uncertainty"}, default="adaptive"
        "adaptive" rescales each pair's covariance to a correlation. "robust" and "uncertainty" add
        a fused lasso, and weight each pair by the inverse distance between its variates and by its
        square, respectively.
    variant_penalty, block_penalty : float or sequence of float, default=None
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    x_weights_, y_weights_, interaction_weights_ : DataFrame
        Nonzero variant, phenotype and G x E canonical weights, indexed by layer and feature.
    model_ : AssociationModel
        Fitted coefficients and preprocessing.
    hyperparameters_ : PenaltyHyperparameters
        Selected hyperparameters.
    solution_ : CCASolution
        Solver output, with the convergence history. It holds subject weights and is not saved.
    summary_ : dict
        Convergence, sparsity and validation statistics of the fit.

    References
    ----------
    Hu et al. (2017) for "adaptive"; Du et al. (2021) for "robust" and "uncertainty".

    Examples
    --------
    >>> import omicweave as ow
    >>> from omicweave.simulate.association import simulate_association
    >>> cohort = simulate_association(200, 500).cohort
    >>> variates = ow.AdaSMCCA(variant="robust").fit(cohort).transform(cohort)
    """

    def __init__(
        self,
        parameters: MACBxDPParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        variant: str = "adaptive",
        *,
        variant_penalty: PenaltyGrid = None,
        block_penalty: PenaltyGrid = None,
    ) -> None:
        super().__init__(
            parameters, seed, device, variant_penalty=variant_penalty, block_penalty=block_penalty
        )
        self.variant = variant

    def _make_solver(self, views: MultiviewData, parameters: MACBxDPParameters) -> MultiviewSolver:
        if self.variant not in ADASMCCA_VARIANTS:
            valid_names = format_examples(ADASMCCA_VARIANTS)
            raise UserError(f"AdaSMCCA: expected variant in {valid_names}, got {self.variant!r}.")
        return MultiviewSolver(views, parameters, ADASMCCA_VARIANTS[self.variant])


class RelPMDCCA(BaseSparseCCA):
    """Sparse multiple CCA with unit-variance variates; tuning selects the lasso or SCAD penalty.

    Parameters
    ----------
    parameters : MACBxDPParameters or dict, default=None
        The `macbxdp` section of the parameters. None uses the defaults. A penalty with several
        values is tuned by inner cross-validation.
    seed : int, default=0
        Random seed of the inner folds.
    device : str, default="cpu"
        PyTorch device of the genotype products.
    variant_penalty, block_penalty : float or sequence of float, default=None
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    x_weights_, y_weights_, interaction_weights_ : DataFrame
        Nonzero variant, phenotype and G x E canonical weights, indexed by layer and feature.
    model_ : AssociationModel
        Fitted coefficients and preprocessing.
    hyperparameters_ : PenaltyHyperparameters
        Selected hyperparameters.
    solution_ : CCASolution
        Solver output, with the convergence history. It holds subject weights and is not saved.
    summary_ : dict
        Convergence, sparsity and validation statistics of the fit.

    References
    ----------
    Rodosthenous et al. (2020).

    Examples
    --------
    >>> import omicweave as ow
    >>> from omicweave.simulate.association import simulate_association
    >>> cohort = simulate_association(200, 500).cohort
    >>> variates = ow.RelPMDCCA().fit(cohort).transform(cohort)
    """

    def _get_search_paths(self, design: AssociationDesign) -> dict[str, Sequence[Any]]:
        return super()._get_search_paths(design) | {"scad": [False, True]}

    def _make_solver(self, views: MultiviewData, parameters: MACBxDPParameters) -> MultiviewSolver:
        return MultiviewSolver(views, parameters, MultiviewConfig(SparseRegression))
