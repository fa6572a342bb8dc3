"""Covariate-only null models for association tests, with adjustment for related subjects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from omicweave.core.cohort import Outcome
from omicweave.core.layer import Layer
from omicweave.stats.disclosure import MIN_SUBJECTS
from omicweave.stats.glm import fit_glm_newton, solve_damped
from omicweave.stats.ld import center_and_impute, standardize_genotypes
from omicweave.stats.likelihoods import LikelihoodDerivatives
from omicweave.stats.small_groups import drop_small_classes, is_disclosive

MIN_RESIDUAL_DEGREES_OF_FREEDOM = 10
MIN_P_VALUE = 1e-300
COLLINEARITY_TOLERANCE = 1e-8
MAX_MIXED_MODEL_SUBJECTS = 5_000
MAX_KINSHIP_SNPS = 50_000


def compute_design_effects(
    terms: np.ndarray, residuals: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Compute the factor by which clustering inflates the variance of each term's score.

    The residuals are assumed exchangeable within groups. Only one intraclass correlation
    (ICC) is estimated, so the factor is stable with few groups.

    Parameters
    ----------
    terms : ndarray of shape (n_terms, n_subjects)
        The centered terms.
    residuals : ndarray of shape (n_outputs, n_subjects)
        The residuals of the null model.
    groups : ndarray of shape (n_subjects,)
        The group labels.

    Returns
    -------
    design_effects : ndarray of shape (n_terms,)
        Factors of at least 1.
    """
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if sizes.max() == 1:
        return np.ones(len(terms))
    membership = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))

    def sum_cross_products(values: np.ndarray) -> np.ndarray:
        """Sum the within-group cross-products, relative to the sum of squares."""
        squares = np.maximum((values**2).sum(axis=1), np.finfo(float).tiny)
        return ((values @ membership) ** 2).sum(axis=1) / squares - 1

    icc = sum_cross_products(residuals).max() * len(codes) / (sizes @ (sizes - 1))
    return 1 + max(icc, 0) * np.maximum(sum_cross_products(terms), 0)


@dataclass(frozen=True, eq=False)
class CovariateNullModel:
    """The regression of a trait on the covariates alone.

    Attributes
    ----------
    trait : Outcome
        The trait of the subjects in `subject_indices`.
    coefficients : ndarray of shape (1, n_terms, n_linear_predictors)
        The fitted coefficients of `covariates`.
    derivatives : LikelihoodDerivatives
        The log-likelihood and its derivatives at `coefficients`.
    """

    subject_indices: np.ndarray
    """The cohort indices of the model's subjects. Tested terms must follow this order."""
    trait: Outcome
    covariates: np.ndarray
    """Orthogonal terms (n_terms, n_subjects), including the intercept except for survival."""
    clusters: np.ndarray
    """Each subject's cluster index from 0; subjects in one cluster may be correlated."""
    coefficients: np.ndarray
    derivatives: LikelihoodDerivatives
    whitening: np.ndarray | None = None
    """In a mixed model, the matrix that decorrelates the subjects."""
    genomic_control: float = 1.0
    """The factor by which every statistic is divided."""

    @classmethod
    def from_trait(
        cls, trait: Outcome, covariates: np.ndarray, groups: np.ndarray, mask: np.ndarray
    ) -> Self | None:
        """Fit the null model on the labelled subjects in `mask`.

        Classes with fewer than `MIN_SUBJECTS` subjects are dropped, since tests against them would
        disclose their features.

        Parameters
        ----------
        trait : Outcome
            The trait of all subjects.
        covariates : ndarray of shape (n_subjects, n_covariates)
            The encoded covariates, without an intercept.
        groups : ndarray of shape (n_subjects,)
            The cluster labels.
        mask : ndarray of shape (n_subjects,)
            True for the subjects to include.

        Returns
        -------
        model : CovariateNullModel or None
            None if too few subjects remain, the trait is constant or disclosive, or there are fewer
            than `MIN_SUBJECTS` events.
        """
        mask = mask & trait.labelled_mask
        if trait.is_categorical:
            mask = drop_small_classes(trait.values, mask)
        rows = np.flatnonzero(mask)
        if trait.kind == "survival":  # `RiskSets` is faster on sorted times
            rows = rows[np.argsort(-trait.values[rows], kind="stable")]
        trait = trait.take(rows)
        levels, codes = np.unique(trait.values, return_inverse=True)
        events = trait.events
        disclosive = is_disclosive(trait.values) if events is None else events.sum() < MIN_SUBJECTS
        if len(levels) < 2 or disclosive:
            return None
        if trait.is_categorical:
            classes = tuple(trait.classes[int(code)] for code in levels)
            trait = replace(trait, values=codes.astype(float), classes=classes)
        terms = _orthogonalize_covariates(covariates[rows], intercept=trait.kind != "survival")
        if len(rows) < len(terms) + MIN_RESIDUAL_DEGREES_OF_FREEDOM:
            return None
        clusters = np.unique(groups[rows], return_inverse=True)[1]
        return cls(rows, trait, terms, clusters, *fit_glm_newton(trait, terms[None]))

    @property
    def is_clustered(self) -> bool:
        """Whether any cluster has more than one subject."""
        return bool(self.clusters.max() + 1 < len(self.subject_indices))

    def build_terms(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` (n_cohort_subjects, d) to centered, mean-imputed terms (d, n)."""
        terms = np.ascontiguousarray(values.T[:, self.subject_indices], np.float64)
        terms = center_and_impute(terms.T).T
        if self.whitening is None:
            return terms
        return (terms.astype(np.float32) @ self.whitening).astype(np.float64)

    def residualize_terms(self, terms: np.ndarray) -> np.ndarray:
        """Project the covariates out of centered `terms` of shape (d, n)."""
        return terms - (terms @ self.covariates.T / len(self.subject_indices)) @ self.covariates

    def run_joint_tests(self, terms: np.ndarray, refit_threshold: float = 0) -> pd.DataFrame:
        """Run one joint test for each set of terms.

        A continuous trait gets the exact F test, and other traits the score test. With clusters,
        the statistic is divided by the terms' mean design effect.

        Parameters
        ----------
        terms : ndarray of shape (n_tests, n_terms, n_subjects)
            The centered terms.
        refit_threshold : float, default=0
            A score test with a smaller p-value is replaced by the likelihood-ratio test.

        Returns
        -------
        tests : DataFrame
            One row per test: `statistic` (chi-square scale), `df` and `p_value`; `beta` and `se`
            for a test of one coefficient; and, for a continuous trait, the fraction of variance
            `explained`.
        """
        covariates = self.covariates[None]
        cross_information = self.derivatives.compute_information(terms, covariates)
        null_information = self.derivatives.compute_information(covariates, covariates)
        inverse = solve_damped(null_information, np.eye(cross_information.shape[2]))
        unadjusted = self.derivatives.compute_information(terms, terms)
        information = unadjusted - cross_information @ inverse @ cross_information.mT
        score = self.derivatives.compute_score(terms)
        tolerance = COLLINEARITY_TOLERANCE * np.trace(unadjusted, axis1=1, axis2=2)
        statistic, df = _compute_chi_square(score, information, tolerance)
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = np.where(df > 0, 1 / information[:, 0, 0], np.nan)
            beta, explained = score[:, 0, 0] * variance, np.full(len(terms), np.nan)
            residual_df = len(self.subject_indices) - len(self.covariates) - df
            if self.trait.kind == "continuous":
                null_rss = -2 * self.derivatives.log_likelihood
                explained = np.minimum(statistic / null_rss, 1)
                mse = np.maximum(null_rss * (1 - explained), 1e-30 * null_rss) / residual_df
                statistic, variance = statistic / mse, variance * mse
            inflation = self.genomic_control * self._compute_mean_design_effects(terms)
            if self.trait.kind == "continuous":
                p_value = special.fdtrc(df, residual_df, statistic / inflation / df)
            else:
                refit = special.chdtrc(df, statistic / inflation) < refit_threshold
                if refit.any():
                    statistic[refit], beta[refit], variance[refit] = self._refit(terms[refit])
                p_value = special.chdtrc(df, statistic / inflation)
            nan_unless_scalar = 1 if score.shape[1] == 1 else np.nan
            return pd.DataFrame(
                {
                    "statistic": statistic / inflation,
                    "df": df,
                    "p_value": np.maximum(p_value, MIN_P_VALUE),
                    "beta": nan_unless_scalar * beta,
                    "se": nan_unless_scalar * np.sqrt(variance * inflation),
                    "explained": explained,
                }
            )

    def _compute_mean_design_effects(self, terms: np.ndarray) -> np.ndarray | float:
        if not self.is_clustered:
            return 1.0
        adjusted = self.residualize_terms(terms.reshape(-1, len(self.subject_indices)))
        effects = compute_design_effects(adjusted, self.derivatives.residuals[0], self.clusters)
        return effects.reshape(terms.shape[:2]).mean(axis=1)

    def _refit(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the likelihood-ratio statistic, the first coefficient and its variance."""
        n_tests, n_terms, _ = terms.shape
        covariates = np.broadcast_to(self.covariates, (n_tests, *self.covariates.shape))
        design = np.concatenate([terms, covariates], axis=1)
        start = np.pad(self.coefficients, ((0, 0), (n_terms, 0), (0, 0)))
        coefficients, derivatives = fit_glm_newton(self.trait, design, initial_coefficients=start)
        information = derivatives.compute_information(design, design)
        variance = solve_damped(information, np.eye(information.shape[1]))[:, 0, 0]
        statistic = 2 * (derivatives.log_likelihood - self.derivatives.log_likelihood)
        return statistic, coefficients[:, 0, 0], variance


def _orthogonalize_covariates(covariates: np.ndarray, intercept: bool) -> np.ndarray:
    """Return an orthogonal basis of the covariates' span, as rows with mean square 1."""
    n_subjects = len(covariates)
    deviations = covariates - covariates.mean(axis=0, dtype=np.float64)
    basis, singular_values, _ = np.linalg.svd(deviations, full_matrices=False)
    terms = np.sqrt(n_subjects) * basis.T[singular_values > 1e-5 * np.sqrt(n_subjects)]
    return np.vstack([np.ones((int(intercept), n_subjects)), terms])


def _compute_chi_square(
    score: np.ndarray, variance: np.ndarray, tolerance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the score statistic and its df, ignoring eigenvalues up to `tolerance`."""
    eigenvalues, vectors = np.linalg.eigh(variance)
    nonzero = eigenvalues > tolerance[:, None]
    projections = (vectors.mT @ score)[..., 0]
    statistic = (projections**2 / np.where(nonzero, eigenvalues, np.inf)).sum(axis=1)
    return np.where(nonzero.any(axis=1), statistic, np.nan), nonzero.sum(axis=1)


def compute_kinship(layer: Layer) -> np.ndarray:
    """Compute the genotyped subjects' genomic relationship matrix, scaled to mean diagonal 1."""
    thinned = layer.select_features(np.s_[:: -(-layer.n_features // MAX_KINSHIP_SNPS)])
    kinship = np.zeros((layer.observed_mask.sum(),) * 2)
    for chunk in thinned.iter_chunks():
        genotypes = standardize_genotypes(thinned, chunk)
        kinship += genotypes @ genotypes.T
    return kinship / kinship.diagonal().mean()


def fit_mixed_model(model: CovariateNullModel, kinship: np.ndarray) -> CovariateNullModel:
    """Add a polygenic random effect, whose heritability is estimated once by REML.

    Parameters
    ----------
    model : CovariateNullModel
        The fixed-effects model. A binary trait is treated as continuous, coded 0 and 1.
    kinship : ndarray of shape (n_subjects, n_subjects)
        The kinship matrix of `model.subject_indices`.

    Returns
    -------
    model : CovariateNullModel
        The linear model of the whitened trait, with `whitening` set.
    """
    eigenvalues, vectors = np.linalg.eigh(kinship)
    trait, covariates = model.trait.values @ vectors, model.covariates @ vectors

    def compute_variances(heritability: float) -> np.ndarray:
        return heritability * eigenvalues + 1 - heritability

    def compute_deviance(heritability: float) -> float:
        scale = compute_variances(heritability) ** -0.5
        basis, triangular = np.linalg.qr((covariates * scale).T)
        residuals = trait * scale - basis @ (trait * scale @ basis)
        log_determinant = np.log(np.abs(triangular.diagonal())).sum() - np.log(scale).sum()
        return (len(trait) - len(covariates)) * np.log(residuals @ residuals) + 2 * log_determinant

    heritability = optimize.minimize_scalar(compute_deviance, bounds=(0, 0.99), method="bounded").x
    whitening = (vectors * compute_variances(heritability) ** -0.5) @ vectors.T
    terms = np.sqrt(len(trait)) * np.linalg.qr(whitening @ model.covariates.T)[0].T
    whitened = Outcome("continuous", whitening @ model.trait.values, name=model.trait.name)
    coefficients, derivatives = fit_glm_newton(whitened, terms[None])
    return replace(
        model,
        trait=whitened,
        covariates=terms,
        coefficients=coefficients,
        derivatives=derivatives,
        whitening=whitening.astype(np.float32),
    )
