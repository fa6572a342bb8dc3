"""Kernel ridge regression with a polynomial kernel on normalized, effect-weighted features.

Features are scaled by their estimated effects and partially whitened, so that a large block of
correlated features does not dominate. Each subject's vector is then normalized, which compensates
for missing layers. The kernel is linear in all dimensions and quadratic in the leading principal
components, so the model is stored as a quadratic form, without training subjects.
"""

from dataclasses import dataclass, replace

import numpy as np

from omicweave.core.storable import Storable
from omicweave.models.fitted_models import AdditiveModel
from omicweave.models.linear.dual_ridge import tune_dual_ridge
from omicweave.models.linear.ridge_solver import GramMatrix
from omicweave.models.tuning import InnerCVDesign, TuningResult
from omicweave.models.weave.feature_weighting import estimate_shrunken_effects
from omicweave.stats import disclosure

MAX_KERNEL_FEATURES = 400
MAX_COMPONENTS = 64
MIN_RELATIVE_OBSERVED_FRACTION = 1 / 3
"""Features observed less often, relative to the most observed one, enter only the linear term."""
EFFECT_POWER = 1.25
WHITENING_POWER = 0.3
"""Components are scaled by their variance to minus this power; 0.5 is full whitening."""
WHITENING_FLOOR = 0.2
"""Added to each eigenvalue, as a fraction of the eigenvalue-weighted mean eigenvalue."""
BIAS_COORDINATE = 0.4
"""Constant appended to feature vectors of norm about 1, so normalization cannot amplify noise."""
QUADRATIC_WEIGHT = 2.0
QUADRATURE_POINT_COUNT = 16


@dataclass(frozen=True, eq=False)
class KernelModel(Storable):
    """Quadratic form b'u + (V u)' Q (V u) of each subject's whitened unit vector u.

    b is `linear_coefficients`, Q `quadratic_coefficients` and V `components`. The coordinates of u
    are the columns in `feature_indices`, followed by the bias coordinate.
    """

    feature_indices: np.ndarray
    feature_scales: np.ndarray
    components: np.ndarray
    """Orthonormal rows, of shape (n_components, n_coordinates)."""
    whitening_shrinkages: np.ndarray
    """Fraction by which whitening shrinks each component."""
    linear_coefficients: np.ndarray
    """Shape (n_outputs, n_coordinates)."""
    quadratic_coefficients: np.ndarray
    """Shape (n_outputs, n_components, n_components)."""

    def decision_function(self, design_transposed: np.ndarray) -> np.ndarray:
        """Evaluate the quadratic form; the result has shape (n_outputs, n_subjects)."""
        unit_vectors = self.compute_unit_vectors(design_transposed)
        projections = self.components @ unit_vectors
        quadratic_terms = (self.quadratic_coefficients @ projections * projections).sum(axis=1)
        return self.linear_coefficients @ unit_vectors + quadratic_terms

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute integrated gradients from a zero baseline by Gauss-Legendre quadrature."""
        points = self._scale_features(design_transposed)
        whitened = self._whiten(points)
        gradients = np.zeros((len(self.linear_coefficients), *points.shape), np.float32)
        nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_POINT_COUNT)
        for alpha, weight in zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True):
            unit_vectors, norms = _normalize_with_bias(alpha * whitened)
            projections = self.components @ unit_vectors
            step_gradients = self.components.T @ (2 * self.quadratic_coefficients @ projections)
            step_gradients += self.linear_coefficients[..., None]
            radial_gradients = (unit_vectors * step_gradients).sum(axis=1, keepdims=True)
            step_gradients -= unit_vectors * radial_gradients
            gradients += weight / norms * step_gradients
        contributions = np.zeros(
            (len(self.linear_coefficients), *design_transposed.shape), np.float32
        )
        contributions[:, self.feature_indices] = (self._whiten(gradients) * points)[:, :-1]
        return contributions

    def compute_unit_vectors(self, design_transposed: np.ndarray) -> np.ndarray:
        """Scale, whiten and normalize the input to shape (n_coordinates, n_subjects)."""
        return _normalize_with_bias(self._whiten(self._scale_features(design_transposed)))[0]

    def _scale_features(self, design_transposed: np.ndarray) -> np.ndarray:
        scaled = design_transposed[self.feature_indices] * self.feature_scales[:, None]
        return np.pad(scaled, [(0, 1), (0, 0)])

    def _whiten(self, points: np.ndarray) -> np.ndarray:
        return points - (self.components.T * self.whitening_shrinkages) @ (self.components @ points)


def tune_kernel_ridge(design: InnerCVDesign, weight_features: bool) -> TuningResult:
    """Tune the kernel ridge penalty. Covariates enter the model linearly.

    Parameters
    ----------
    design : InnerCVDesign
        Training data and inner folds.
    weight_features : bool
        Whether to scale features by their estimated effects and whiten them. If False, they have
        equal weights.

    Returns
    -------
    TuningResult
        Final model and out-of-fold scores at the selected hyperparameters.
    """
    if weight_features:
        effects = estimate_shrunken_effects(design, design.score_statistics)
        scales, power = effects**EFFECT_POWER, WHITENING_POWER
    else:
        scales, power = design.feature_mask.astype(np.float32), 0
    grams, unique_scales = [], scales[-1:] if (scales == scales[-1]).all() else scales
    for fit_scales in unique_scales:
        transformer = _fit_transformer(design, fit_scales, power)
        unit_vectors = transformer.compute_unit_vectors(design.design_transposed)
        projections = QUADRATIC_WEIGHT**0.25 * transformer.components @ unit_vectors
        terms = [GramMatrix.from_columns(unit_vectors), GramMatrix.from_column_pairs(projections)]
        grams.append(GramMatrix.from_sum(terms))
    result = tune_dual_ridge(
        design, grams * (len(scales) // len(unique_scales)), np.ones(len(scales))
    )
    duals = result.dual_coefficients
    quadratic = QUADRATIC_WEIGHT**0.5 * (projections * duals[:, None]) @ projections.T
    linear = duals @ unit_vectors.T
    model = replace(transformer, linear_coefficients=linear, quadratic_coefficients=quadratic)
    full_model = AdditiveModel([(1.0, model), (1.0, result.covariate_model)], np.zeros(len(duals)))
    return result.to_tuning_result(full_model)


def _fit_transformer(
    design: InnerCVDesign, scales: np.ndarray, whitening_power: float
) -> KernelModel:
    """Fit the feature transform, and return it as a model with empty coefficients."""
    n_covariates, n_subjects = design.n_covariates, design.design_transposed.shape[1]
    indices = n_covariates + np.argsort(-scales[n_covariates:], kind="stable")[:MAX_KERNEL_FEATURES]
    points = design.design_transposed[indices] * scales[indices, None]
    observed_counts = np.count_nonzero(points, axis=1)
    common_mask = observed_counts >= MIN_RELATIVE_OBSERVED_FRACTION * observed_counts.max(initial=0)
    rare_variance = (points[~common_mask] ** 2).sum() / n_subjects
    points = points[common_mask]
    # With one component per observed subject, the components would span those subjects' rows.
    max_components = observed_counts[common_mask].min(initial=n_subjects) // disclosure.MIN_SUBJECTS

    def decompose(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if 2 * len(values) < values.shape[1]:  # faster than the larger covariance matrix
            _, singular_values, vectors = np.linalg.svd(values, full_matrices=False)
            variances = singular_values**2 / len(values)
        else:
            variances, vectors = np.linalg.eigh(values.T @ values / len(values))
            variances, vectors = variances[::-1], vectors.T[::-1]
        return np.maximum(variances, 1e-12), vectors[: np.clip(max_components, 1, MAX_COMPONENTS)]

    variances, eigenvectors = disclosure.fit_principal_axes(points.T, decompose)
    components = np.zeros((len(eigenvectors), len(indices)), eigenvectors.dtype)
    components[:, common_mask] = eigenvectors

    floored = variances + WHITENING_FLOOR * (variances / variances.sum()) @ variances
    gains = np.minimum(floored[: len(components)][-1:] / floored, 1) ** whitening_power
    scales = scales[indices] / np.sqrt(gains**2 @ variances + rare_variance)
    components = np.pad(components, [(0, 1), (0, 1)])
    components[-1, -1] = 1
    shrinkages = np.append(1 - gains[: len(components) - 1], np.float32(0))
    return KernelModel(indices, scales, components, shrinkages, np.empty(0), np.empty(0))


def _normalize_with_bias(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set the bias coordinate, and return the normalized columns and their original norms."""
    augmented = np.vstack([points[:-1], np.full_like(points[-1], BIAS_COORDINATE)])
    norms = np.linalg.norm(augmented, axis=0)
    return augmented / norms, norms
