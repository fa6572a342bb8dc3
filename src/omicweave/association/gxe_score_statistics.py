"""Heteroscedasticity-robust score test of a variant-exposure interaction on one variate."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats
from sklearn.linear_model import GammaRegressor

MAX_SANDWICH_P_RATIO = 10
VARIANCE_PRIOR_SUBJECTS = 10
MIN_DEGREES_OF_FREEDOM = 10


@dataclass(frozen=True)
class ResponseVariate:
    """Phenotype variate that was estimated without interaction terms.

    Attributes
    ----------
    values : ndarray of shape (n_subjects,)
        NaN where the variate is missing.
    completeness : ndarray of shape (n_subjects, n_measures)
        Fractions of the variate's features that are observed rather than imputed.
    hypothesis_weight : float
        Weight in the Simes combination. The weights of all responses sum to 1.
    """

    values: np.ndarray
    completeness: np.ndarray
    hypothesis_weight: float


@dataclass(frozen=True)
class InteractionDesign:
    """Design of the interaction tests.

    Attributes
    ----------
    covariates : ndarray of shape (n_subjects, n_covariate_terms)
        Encoded covariates.
    exposures : ndarray of shape (n_subjects, n_exposure_terms)
        Encoded exposures.
    term_exposure_indices : ndarray of shape (n_exposure_terms,)
        Exposure index of each column of `exposures`.
    contrasts : ndarray of shape (n_subjects, n_contrasts)
        Tested terms: each numeric exposure, and each categorical level against the others.
    contrast_exposure_indices : ndarray of shape (n_contrasts,)
        Exposure index of each column of `contrasts`; sorted.
    conditioning_terms : ndarray of shape (n_subjects, n_conditioning_terms)
        Further terms of the mean model, such as main-effect loci and previously selected pairs.
    clusters : ndarray of shape (n_subjects,)
        Cluster labels for the sandwich variance.
    """

    covariates: np.ndarray
    exposures: np.ndarray
    term_exposure_indices: np.ndarray
    contrasts: np.ndarray
    contrast_exposure_indices: np.ndarray
    conditioning_terms: np.ndarray
    clusters: np.ndarray


class InteractionNullModel:
    """Mean and variance model of a response under the null hypothesis of no interaction.

    The variance depends on the exposures and covariates. A rank-based inverse normal transform of
    the residuals prevents outliers from producing false positives at rare variants.

    Parameters
    ----------
    response : ResponseVariate
        Subjects with a missing value are excluded.
    design : InteractionDesign
        Terms of the model.
    """

    def __init__(self, response: ResponseVariate, design: InteractionDesign) -> None:
        self.subject_indices = rows = np.flatnonzero(~np.isnan(response.values))
        exposures, n_subjects = design.exposures[rows].astype(float), len(rows)
        covariates = design.covariates[rows]
        base_terms = np.column_stack([np.ones(n_subjects), covariates, response.completeness[rows]])
        self._modifiers = np.hstack([covariates, exposures])
        nuisance = np.hstack([exposures**2, exposures**3, design.conditioning_terms[rows]])
        self._basis = _compute_basis(np.hstack([base_terms, exposures, nuisance]))
        cluster_indices = np.unique(design.clusters[rows], return_inverse=True)[1]
        coordinates = cluster_indices, np.arange(n_subjects)
        self._cluster_indicators = sparse.csr_array((np.ones(n_subjects), coordinates))

        # Residualize each contrast on the other potential effect modifiers.
        self.contrasts = design.contrasts[rows].astype(float)
        for exposure in np.unique(design.contrast_exposure_indices):
            other_exposures = exposures[:, design.term_exposure_indices != exposure]
            contrast_mask = design.contrast_exposure_indices == exposure
            basis = _compute_basis(np.hstack([base_terms, other_exposures]))
            self.contrasts[:, contrast_mask] = _project_out(self.contrasts[:, contrast_mask], basis)
        self.contrasts *= self.contrasts.std(axis=0) > 1e-3

        residuals = _project_out(response.values[rows], self._basis)
        self._residual_df = n_subjects - self._basis.shape[1]
        self.residuals, self.variance = np.zeros(n_subjects), np.ones(n_subjects)
        if self._residual_df >= MIN_DEGREES_OF_FREEDOM and residuals.std() > 1e-4:
            predictors = np.hstack([base_terms[:, 1:], exposures, exposures**2])
            self.variance = _fit_noise_variance(residuals / residuals.std(), predictors)
            ranks = stats.rankdata(residuals / np.sqrt(self.variance))
            normal_scores = stats.norm.ppf((ranks - 0.5) / n_subjects) * np.sqrt(self.variance)
            self.residuals = _project_out(normal_scores, self._basis)
            self.variance *= np.sum(self.residuals**2 / self.variance) / self._residual_df

    def build_screening_matrix(self, n_subjects: int) -> np.ndarray:
        """Return (n_subjects, n_contrasts) weights that map genotypes to approximate z-scores."""
        scale = np.sqrt(self.variance @ self.contrasts**2).clip(1e-12)
        columns = np.zeros((n_subjects, len(scale)), np.float32)
        columns[self.subject_indices] = self.contrasts * self.residuals[:, None] / scale
        return columns

    def compute_score_statistics(self, variants: np.ndarray, contrast: int) -> ScoreStatistics:
        """Test each variant's product with a contrast, adjusting for the variant's main effect.

        Parameters
        ----------
        variants : ndarray of shape (n_subjects, n_variants)
            Genotypes of all subjects of the design.
        contrast : int
            Column index into `contrasts`.

        Returns
        -------
        statistics : ScoreStatistics
            One entry per variant.
        """
        exposure = self.contrasts[:, contrast, None]
        calls = variants[self.subject_indices].astype(float)
        modifier_basis = _compute_basis(_project_out(exposure * self._modifiers, self._basis))
        basis = np.hstack([self._basis, modifier_basis])
        main_terms = _normalize_columns(_project_out(calls, basis))
        products = _project_out(calls * exposure, basis)
        products = _normalize_columns(products - main_terms * _dot_columns(main_terms, products))
        residuals = _project_out(self.residuals, basis)
        score = residuals @ products

        errors = residuals[:, None] - main_terms * (residuals @ main_terms) - products * score
        leverage = _dot_columns(basis.T, basis.T)[:, None] + main_terms**2 + products**2
        subject_scores = products * errors / np.sqrt((1 - leverage).clip(1e-3))
        cluster_scores = self._cluster_indicators @ subject_scores
        cluster_variances = self._cluster_indicators @ (products**2 * self.variance[:, None])
        model_variance = cluster_variances.sum(axis=0).clip(1e-12)
        sum_of_squares = _dot_columns(cluster_variances, cluster_variances).clip(1e-24)
        effective_clusters = model_variance**2 / sum_of_squares
        model_df = max(1, self._residual_df - modifier_basis.shape[1] - 2)
        # Scale by the residual variance under the alternative, as a t-test does.
        model_variance *= _dot_columns(errors, errors) / max(residuals @ residuals, 1e-12)
        variances = model_variance.clip(1e-12), _dot_columns(cluster_scores, cluster_scores)
        return ScoreStatistics(score, *variances, model_df, effective_clusters - 1)


@dataclass(frozen=True)
class ScoreStatistics:
    """Score statistics with two variance estimates.

    Attributes
    ----------
    scores : ndarray of shape (n_variants,)
        Scores of the interaction terms.
    model_variance : ndarray of shape (n_variants,)
        Variance under the fitted noise model.
    sandwich_variance : ndarray of shape (n_variants,)
        Cluster-robust variance, which needs no noise model but is unstable with few carriers.
    model_degrees_of_freedom : int
        Residual degrees of freedom.
    sandwich_degrees_of_freedom : ndarray of shape (n_variants,)
        Effective number of clusters minus 1.
    """

    scores: np.ndarray
    model_variance: np.ndarray
    sandwich_variance: np.ndarray
    model_degrees_of_freedom: int
    sandwich_degrees_of_freedom: np.ndarray

    def compute_z_and_p_values(self, inflation: float) -> tuple[np.ndarray, np.ndarray]:
        """Compute z-scores and two-sided p-values, multiplying the model variance by `inflation`.

        The z-score uses the larger of the two variances. The p-value is at least that of the
        sandwich test divided by `MAX_SANDWICH_P_RATIO`.
        """
        variance = np.maximum(inflation * self.model_variance, self.sandwich_variance)
        z_scores = self.scores / np.sqrt(variance)
        robust_z = self.scores / np.sqrt(self.sandwich_variance.clip(1e-12))
        robust_p = 2 * stats.t.sf(np.abs(robust_z), self.sandwich_degrees_of_freedom.clip(0.1))
        p_values = 2 * stats.t.sf(np.abs(z_scores), self.model_degrees_of_freedom)
        return z_scores, np.maximum(p_values, robust_p / MAX_SANDWICH_P_RATIO)


def combine_p_values_simes(p_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Combine positively dependent p-values with the weighted Simes test.

    Parameters
    ----------
    p_values : ndarray of shape (n_tests, n_variants)
        Each column is combined separately.
    weights : ndarray of shape (n_tests,)
        Hypothesis weights that sum to 1.

    Returns
    -------
    combined : ndarray of shape (n_variants,)
        Combined p-values.
    """
    order = np.argsort(p_values / weights[:, None], axis=0)
    adjusted = np.take_along_axis(p_values, order, 0) / weights[order].cumsum(axis=0)
    return adjusted.min(axis=0).clip(max=1)


def _fit_noise_variance(residuals: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Return the variances fitted by a ridge-penalized log-linear model."""
    predictors = (predictors - predictors.mean(axis=0)) / predictors.std(axis=0).clip(1e-3)
    predictors = predictors.clip(-4, 4)
    alpha = VARIANCE_PRIOR_SUBJECTS / len(predictors)
    model = GammaRegressor(alpha=alpha, solver="newton-cholesky")
    return model.fit(predictors, residuals**2 + 0.01).predict(predictors)


def _compute_basis(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the column space, dropping near-zero eigenvalues."""
    eigenvalues, eigenvectors = np.linalg.eigh(columns.T @ columns)
    keep_mask = eigenvalues > 1e-7 * len(columns)
    return columns @ (eigenvectors[:, keep_mask] / np.sqrt(eigenvalues[keep_mask]))


def _project_out(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)


def _dot_columns(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)


def _normalize_columns(columns: np.ndarray) -> np.ndarray:
    """Scale the columns to unit norm, and set near-zero columns to zero."""
    squared_norms = _dot_columns(columns, columns)
    return columns / np.sqrt(np.where(squared_norms > 1e-5 * len(columns), squared_norms, np.inf))
