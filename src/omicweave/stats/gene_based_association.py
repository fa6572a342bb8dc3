"""MAGMA's two gene-based association tests (doi:10.1371/journal.pcbi.1004219)."""

import numpy as np
from scipy import optimize, special

from omicweave.stats.null_model import MIN_P_VALUE, CovariateNullModel

MIN_EXPLAINED_VARIANCE = 0.999
MIN_SUBJECTS_PER_COMPONENT = 10
CONTOUR_STEP = 0.1
CONTOUR_GRID = np.arange(CONTOUR_STEP / 2, 25, CONTOUR_STEP)


def compute_gene_p_values(
    genotypes: np.ndarray, p_values: np.ndarray, model: CovariateNullModel
) -> tuple[float, int, float]:
    """Run the SNP-wise mean test and the principal component regression test of one gene.

    Parameters
    ----------
    genotypes : ndarray of shape (n_subjects, n_snps)
        The gene's SNPs for all subjects of the cohort.
    p_values : ndarray of shape (n_snps,)
        Their single-variant p-values under `model`.
    model : CovariateNullModel
        The null model of the trait.

    Returns
    -------
    p_mean : float
        The p-value of the SNP-wise mean test.
    n_components : int
        The number of principal components in the regression.
    p_components : float
        The p-value of the regression.
    """
    terms = model.residualize_terms(model.build_terms(genotypes))
    terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    variances, components = _compute_principal_components(terms)
    df = model.derivatives.residuals.shape[1]
    statistic = special.chdtri(df, p_values).sum()
    p_mean = compute_weighted_chi_square_tail(statistic, np.repeat(variances, df))
    rank = np.searchsorted(np.cumsum(variances), MIN_EXPLAINED_VARIANCE * variances.sum()) + 1
    n_components = int(min(rank, len(model.subject_indices) // MIN_SUBJECTS_PER_COMPONENT))
    p_components = model.run_joint_tests(components[None, :n_components])["p_value"].iloc[0]
    return p_mean, n_components, p_components


def compute_weighted_chi_square_tail(statistic: float, weights: np.ndarray) -> float:
    """Compute the survival function of a weighted sum of independent chi-square(1) variables.

    Imhof's integral is evaluated on a hyperbolic contour through its saddlepoint. There the
    integrand does not oscillate, so the trapezoid rule keeps its relative accuracy in the far tail.

    Parameters
    ----------
    statistic : float
        The observed value of the sum.
    weights : ndarray of shape (n_variables,)
        The positive weights.

    Returns
    -------
    p_value : float
        The tail probability, at least `MIN_P_VALUE`.
    """
    statistic, weights = statistic / weights.max(), weights / weights.max()
    if statistic < 1e-12:
        return 1.0

    def compute_derivative(t: float) -> float:
        return float((weights / (1 - 2 * weights * t)).sum() - statistic - 1 / t)

    is_upper_tail = statistic >= weights.sum()  # the smaller tail is integrated
    bracket = (1e-12, 0.5 - 1e-12) if is_upper_tail else (-(len(weights) + 2) / statistic, -1e-12)
    saddle = optimize.brentq(compute_derivative, *bracket, rtol=1e-6)
    width = (2 * ((weights / (1 - 2 * weights * saddle)) ** 2).sum() + saddle**-2) ** -0.5
    t = saddle + width * (1j * np.sinh(CONTOUR_GRID) + (np.cosh(CONTOUR_GRID) - 1) / 2)
    contour_derivative = width * (1j * np.cosh(CONTOUR_GRID) + np.sinh(CONTOUR_GRID) / 2)
    exponent = -0.5 * np.log(1 - 2 * np.outer(t, weights)).sum(axis=1) - t * statistic
    integral = CONTOUR_STEP / np.pi * (np.exp(exponent) * contour_derivative / t).imag.sum()
    return float(np.clip(integral + (not is_upper_tail), MIN_P_VALUE, 1))


def _compute_principal_components(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-zero eigenvalues of `terms @ terms.T`, descending, and the component rows."""
    use_gram = len(terms) <= terms.shape[1]
    eigenvalues, vectors = np.linalg.eigh(terms @ terms.T if use_gram else terms.T @ terms)
    order = np.flatnonzero(eigenvalues > 1e-8)[::-1]
    return eigenvalues[order], vectors.T[order] @ terms if use_gram else vectors.T[order]
