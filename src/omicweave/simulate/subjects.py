"""Sampling of subjects, with complete data, from the generative model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from omicweave.simulate.genome import sample_genotypes
from omicweave.simulate.ground_truth import EXPOSURE_NAMES, GroundTruth

PATHOLOGY_VARIANCE_FRACTIONS = {"loci": 0.30, "pairs": 0.15, "exposures": 0.05, "age": 0.05}
PATHOLOGY_SIGNAL_FRACTION = 0.5
COVARIATE_VARIANCE_FRACTION = 0.05
CASE_THRESHOLD = 0.15
SEVERITY_THRESHOLDS = [-0.5, 0.6]
PEPTIDE_NOISE_STD = 0.45
BINARY_EXPOSURE_PREVALENCES = {"smoking": 0.35, "stroke": 0.12}
EXPOSURE_MEANS_AND_SCALES = {
    "bmi": (27, 4),
    "blood_pressure": (134, 16),
    "alcohol": (8, 2),
    "activity": (5, 1.2),
    "sleep": (7, 1),
    "diet": (30, 5),
}
SCORE_MEANS_AND_SCALES = {"adas": (22, 6), "mmse": (22, -2.5), "ravlt": (36, -10)}
SCORE_RELIABILITY = 0.7


@dataclass(frozen=True)
class SimulatedSubjects:
    """Complete data of simulated subjects, before missingness is applied."""

    clinical: pd.DataFrame
    """Outcomes, covariates, exposures and clinical scores, indexed by subject."""
    genotypes: np.ndarray
    """Allele counts of shape (n_subjects, n_variants)."""
    measurements: dict[str, pd.DataFrame]
    """Values of shape (n_subjects, n_features) for each of the other layers."""
    liability: np.ndarray
    """Latent disease liability, of shape (n_subjects,)."""


def sample_subjects(
    ground_truth: GroundTruth, subjects: pd.Index, signal: float, rng: np.random.Generator
) -> SimulatedSubjects:
    """Sample genotypes, exposures, measurements and outcomes.

    Parameters
    ----------
    ground_truth : GroundTruth
        Parameters of the generative model.
    subjects : Index
        Subject IDs.
    signal : float
        Fraction of the liability's variance explained by the pathology and the driver features.
        With 0, the liability is also independent of the covariates.
    rng : numpy.random.Generator
        Random number generator.

    Returns
    -------
    SimulatedSubjects
        Complete data of the subjects.
    """
    n_subjects = len(subjects)
    variants = ground_truth.genome.variants
    genotypes = sample_genotypes(variants, n_subjects, rng)

    def standardize_genotypes(ids: pd.Index | pd.Series) -> np.ndarray:
        frequency = variants.loc[ids, "frequency"].to_numpy()
        calls = genotypes[:, variants.index.get_indexer(ids)]
        return (calls - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))

    age, sex = rng.standard_normal(n_subjects), rng.choice([-1.0, 1.0], n_subjects)
    exposures, raw_exposures = _sample_exposures(subjects, rng)
    pairs = ground_truth.gxe_effects
    gxe_terms = standardize_genotypes(pairs["variant"]) * exposures[pairs["exposure"]].to_numpy()
    loci = ground_truth.locus_effects
    risk_factors = exposures[["smoking", "stroke"]].to_numpy()
    risk_scores = {
        "loci": _combine_columns(standardize_genotypes(loci.index), loci, rng),
        "pairs": _combine_columns(gxe_terms, pairs["effect"], rng),
        "exposures": _combine_columns(risk_factors, pd.Series([1, 1]), rng),
        "age": age,
    }
    fractions = PATHOLOGY_VARIANCE_FRACTIONS
    pathology = _mix_with_noise([(fractions[name], risk_scores[name]) for name in risk_scores], rng)

    levels, residuals = {}, {}
    for name, params in ground_truth.feature_parameters.items():
        residuals[name] = rng.standard_normal((n_subjects, len(params)))
        modules = rng.standard_normal((n_subjects, params["module"].max() + 1))
        factors = np.column_stack([pathology, rng.standard_normal(n_subjects), age, sex])
        levels[name] = pd.DataFrame(
            0.8 * residuals[name]
            + modules[:, params["module"]] * params["module_loading"].to_numpy()
            + factors @ params[["response", "technical", "age", "sex"]].to_numpy().T,
            subjects,
            params.index,
        )
    eqtls, regulators = ground_truth.eqtls, ground_truth.regulators
    eqtl_genotypes = standardize_genotypes(eqtls["variant"])
    _add_effects(levels["rna"], eqtl_genotypes, eqtls["gene"], eqtls["slope"])
    transcripts = levels["rna"][regulators["gene"]].to_numpy()
    _add_effects(levels["protein"], transcripts, regulators["protein"], regulators["slope"])

    layer_params = ground_truth.feature_parameters
    effects = pd.concat(params["liability_effect"] for params in layer_params.values())
    driver_score = _combine_columns(np.hstack([*residuals.values()]), effects, rng)
    liability_components = [
        (signal * PATHOLOGY_SIGNAL_FRACTION, pathology),
        (signal * (1 - PATHOLOGY_SIGNAL_FRACTION), driver_score),
        (COVARIATE_VARIANCE_FRACTION * (signal > 0), 0.9 * age + 0.44 * sex),
    ]
    liability = _mix_with_noise(liability_components, rng)

    peptide_genes = ground_truth.peptide_genes
    peptides = levels["protein"][peptide_genes].set_axis(peptide_genes.index, axis=1)
    levels["protein"] = peptides + PEPTIDE_NOISE_STD * rng.standard_normal(peptides.shape)
    measurements = {}
    for name, values in levels.items():
        params = layer_params[name].loc[peptide_genes if name == "protein" else values.columns]
        scale, mean = params["scale"].to_numpy(), params["mean"].to_numpy()
        measurements[name] = (values * scale + mean).round(3)
    covariates = {"age": (78 + 6 * age).round(1), "sex": np.where(sex > 0, "female", "male")}
    clinical = _sample_outcomes(liability, subjects, rng).assign(**covariates).join(raw_exposures)
    return SimulatedSubjects(clinical, genotypes, measurements, liability)


def _combine_columns(
    columns: np.ndarray, weights: pd.Series, rng: np.random.Generator
) -> np.ndarray:
    """Return a unit-variance weighted sum of independent standardized columns; noise if none."""
    if weights.empty:
        return rng.standard_normal(len(columns))
    return columns @ weights.to_numpy() / np.linalg.norm(weights)


def _mix_with_noise(
    components: list[tuple[float, np.ndarray]], rng: np.random.Generator
) -> np.ndarray:
    """Sum (variance fraction, values) components, adding Gaussian noise up to unit variance."""
    noise_std = np.sqrt(1 - sum(fraction for fraction, _ in components))
    noise = rng.standard_normal(len(components[0][1])) * noise_std
    return noise + sum(np.sqrt(fraction) * values for fraction, values in components)


def _add_effects(
    levels: pd.DataFrame, predictors: np.ndarray, targets: pd.Series, coefficients: pd.Series
) -> None:
    """Add `coefficients[j] * predictors[:, j]` to column `targets[j]` of `levels`, in place."""
    effects = np.zeros(levels.shape[::-1])
    indices = levels.columns.get_indexer(targets)
    np.add.at(effects, indices, (predictors * coefficients.to_numpy()).T)
    levels += effects.T


def _sample_exposures(
    subjects: pd.Index, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sample exposures, and return them standardized and in their original units."""
    shared_factor = rng.standard_normal(len(subjects))
    z_scores, raw_exposures = {}, {}
    for name in EXPOSURE_NAMES:
        if name in BINARY_EXPOSURE_PREVALENCES:
            prevalence = BINARY_EXPOSURE_PREVALENCES[name]
            is_exposed = rng.random(len(subjects)) < prevalence
            z_scores[name] = (is_exposed - prevalence) / np.sqrt(prevalence * (1 - prevalence))
            raw_exposures[name] = np.where(is_exposed, "yes", "no")
        else:
            mean, scale = EXPOSURE_MEANS_AND_SCALES[name]
            z_scores[name] = _mix_with_noise([(0.15, shared_factor)], rng)
            raw_exposures[name] = (mean + scale * z_scores[name]).round(1)
    return pd.DataFrame(z_scores, subjects), pd.DataFrame(raw_exposures, subjects)


def _sample_outcomes(
    liability: np.ndarray, subjects: pd.Index, rng: np.random.Generator
) -> pd.DataFrame:
    onset = rng.exponential(8 * np.exp(-liability))
    censoring_time = rng.uniform(2, 15, len(subjects))
    severity = np.array(["none", "mild", "severe"])[np.digitize(liability, SEVERITY_THRESHOLDS)]
    scores = {}
    for name, (mean, scale) in SCORE_MEANS_AND_SCALES.items():
        z_scores = _mix_with_noise([(SCORE_RELIABILITY, liability)], rng)
        scores[name] = (mean + scale * z_scores).round().clip(0)
    scores["mmse"] = scores["mmse"].clip(max=30)
    return pd.DataFrame(
        {
            "diagnosis": np.where(liability > CASE_THRESHOLD, "case", "control"),
            "severity": severity,
            "years": np.minimum(onset, censoring_time).round(2) + 0.01,
            "event": (onset <= censoring_time).astype(int),
            **scores,
        },
        subjects,
    )
