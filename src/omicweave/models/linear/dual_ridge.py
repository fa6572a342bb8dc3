"""Ridge penalty tuning in the dual form, for linear and kernel models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omicweave.models.fitted_models import FittedModel, LinearModel
from omicweave.models.linear.ridge_solver import GramMatrix, solve_ridge
from omicweave.models.tuning import InnerCVDesign, TuningResult

PRIOR_VARIANCE_GRID = np.geomspace(1e-3, 1e3, 13)
"""Ridge penalties, expressed as the prior variance of the linear predictor of all features."""
GRID_SPLIT_INDICES = (7, 9, 10, 11, 12)
"""Early stopping points in the grid, since weak penalties converge slowly."""


@dataclass(frozen=True, eq=False)
class DualRidgeResult:
    """Dual solution at the selected prior variance, with its out-of-fold scores and loss."""

    dual_coefficients: np.ndarray
    """Shape (n_outputs, n_subjects). Their product with the features gives the coefficients."""
    covariate_model: LinearModel
    """Covariate coefficients and intercepts, zero-padded to all design columns."""
    out_of_fold_scores: np.ndarray
    loss: float
    prior_variance: float

    def to_tuning_result(self, model: FittedModel) -> TuningResult:
        """Combine the primal `model` with the out-of-fold results."""
        best_params = {"variance": self.prior_variance}
        return TuningResult(model, self.out_of_fold_scores, self.loss, best_params)


def tune_dual_ridge(
    design: InnerCVDesign,
    grams: Sequence[GramMatrix],
    gram_scales: np.ndarray,
    alpha: float | None = None,
) -> DualRidgeResult:
    """Select the ridge penalty by out-of-fold loss, and refit on all training subjects.

    Parameters
    ----------
    design : InnerCVDesign
        Training data and inner folds.
    grams : sequence of GramMatrix
        One Gram matrix per fit, or a single one for all fits.
    gram_scales : ndarray of shape (n_fits,)
        Typical diagonal entry of each fit's Gram matrix.
    alpha : float, optional
        Fixed penalty: the inverse prior variance of a coefficient. By default it is tuned.

    Returns
    -------
    DualRidgeResult
        Solution at the selected penalty.
    """
    likelihood, covariates = design.likelihood, design.design_transposed[: design.n_covariates]
    batches = np.array_split(np.arange(len(gram_scales) - 1), max(len(grams) - 1, 1))

    def solve_grid(gram: GramMatrix, batch: np.ndarray, variances: np.ndarray) -> np.ndarray:
        weights = np.repeat(design.sample_weights[batch], len(variances), axis=0)
        scaled_variances = (variances / gram_scales[batch, None]).ravel()
        solution = solve_ridge(gram, covariates, likelihood, weights, scaled_variances)[0]
        return solution.reshape(len(batch), len(variances), *solution.shape[1:])

    oof_scores = np.empty((0, *likelihood.targets.shape))
    grid = PRIOR_VARIANCE_GRID if alpha is None else gram_scales[-1:] / alpha
    for variances in filter(len, np.split(grid, GRID_SPLIT_INDICES)):
        grid_scores = np.concatenate(
            [
                solve_grid(gram, batch, variances)
                for gram, batch in zip(grams, batches, strict=False)
            ]
        )
        oof_scores = np.concatenate([oof_scores, design.gather_out_of_fold_scores(grid_scores)])
        losses = likelihood.compute_mean_loss(oof_scores)
        best_idx = int(np.argmin(losses))
        if best_idx < len(losses) - 1:
            break

    variance = grid[[best_idx]] / gram_scales[-1]
    final_scores, solution = solve_ridge(
        grams[-1], covariates, likelihood, design.sample_weights[-1:], variance, 1e-4
    )
    duals, covariate_coef = np.split(solution[0, :, :-1], [covariates.shape[1]], axis=1)
    duals = duals * variance.astype(np.float32)
    kernel_scores = grams[-1].multiply_vectors(duals)
    intercepts = (final_scores[0] - kernel_scores - covariate_coef @ covariates).mean(axis=1)
    n_features = len(design.design_transposed) - len(covariates)
    weights = np.pad(covariate_coef, [(0, 0), (0, n_features)])
    covariate_model = LinearModel(weights, intercepts.astype(np.float64))
    return DualRidgeResult(
        duals, covariate_model, oof_scores[best_idx], float(losses[best_idx]), float(variance[0])
    )
