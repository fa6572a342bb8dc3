"""Genome-wide scan of variant-exposure pairs, with forward conditional selection."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from omicweave.association.genotypes import StandardizedGenotypes, find_lead_variants
from omicweave.association.gxe_score_statistics import (
    InteractionDesign,
    InteractionNullModel,
    ResponseVariate,
    combine_p_values_simes,
)
from omicweave.stats.multiple_testing import adjust_p_values_bh
from omicweave.stats.ranking import get_top_k_indices

EXACT_TEST_COUNT = 30
CANDIDATE_PAIR_COUNT = 2000
REFERENCE_VARIANT_COUNT = 60
MIN_GENOMIC_CONTROL_VARIANTS = 500
MAX_CONDITIONING_FDR = 0.5
MAX_CONDITIONED_PAIRS = 40
SCORES_PER_PASS = 2**25


@dataclass(frozen=True)
class InteractionScanResult:
    """Result of `scan_interactions`.

    Attributes
    ----------
    pairs : DataFrame
        Conditioned pairs, then the others by p-value. Columns: `variant`, `exposure`, `contrast`
        and `response` (indices), `z`, `p_value`, `lead` (lead variant of the locus), `sign` (of the
        correlation with the lead) and `q_value` (lead variants only).
    test_count : int
        Number of variant-exposure pairs.
    inflation : float
        Largest variance correction applied; see `AssociationStudy`.
    """

    pairs: pd.DataFrame
    test_count: int
    inflation: float


def scan_interactions(
    genotypes: StandardizedGenotypes,
    responses: list[ResponseVariate],
    design: InteractionDesign,
    requested_pairs: pd.DataFrame,
) -> InteractionScanResult:
    """Test variant-exposure pairs by forward selection.

    While the estimated FDR of the best pair is at most `MAX_CONDITIONING_FDR`, the pair is added to
    the null model with its current p-value, and the others are retested. Only pairs shortlisted by
    an approximate score get the exact test, but the q-values count all pairs as tests, and each
    locus as one discovery.

    Parameters
    ----------
    genotypes : StandardizedGenotypes
        All variants.
    responses : list of ResponseVariate
        Responses, whose p-values are combined by the weighted Simes test.
    design : InteractionDesign
        Exposures, contrasts and nuisance terms.
    requested_pairs : DataFrame
        Pairs that always get the exact test, as the index columns `variant` and `exposure`.

    Returns
    -------
    result : InteractionScanResult
        Statistics of the shortlisted pairs.
    """
    exposures = np.unique(design.contrast_exposure_indices)
    test_count = len(genotypes) * len(exposures)
    null_models = [InteractionNullModel(response, design) for response in responses]
    chi_squared, inflation = _screen_pairs(genotypes, null_models, design)
    candidate_count = CANDIDATE_PAIR_COUNT // len(exposures) + EXACT_TEST_COUNT
    top_indices = [get_top_k_indices(column, candidate_count) for column in chi_squared.T]
    candidates = np.union1d(np.concatenate(top_indices), requested_pairs["variant"].to_numpy(int))
    calls, chi_squared = genotypes.read_columns(candidates).values, chi_squared[candidates]
    weights = np.array([response.hypothesis_weight for response in responses])

    conditioned: list[pd.DataFrame] = []
    while True:
        tables = []
        for column, exposure in enumerate(exposures):
            requested = requested_pairs["variant"][requested_pairs["exposure"] == exposure]
            shortlist = get_top_k_indices(chi_squared[:, column], EXACT_TEST_COUNT)
            shortlist = np.union1d(shortlist, np.searchsorted(candidates, requested))
            contrasts = np.flatnonzero(design.contrast_exposure_indices == exposure)
            table = _run_exact_tests(
                null_models, weights, inflation, calls[:, shortlist], contrasts
            )
            tables.append(table.assign(variant=candidates[shortlist], exposure=exposure))
        pairs = pd.concat(tables).sort_values("p_value", kind="stable", ignore_index=True)
        best_pair = pairs.iloc[:1]
        estimated_fdr = best_pair["p_value"].item() * test_count / (len(conditioned) + 1)
        if estimated_fdr > MAX_CONDITIONING_FDR or len(conditioned) == MAX_CONDITIONED_PAIRS:
            break
        exposure_pairs = pairs[pairs["exposure"] == best_pair["exposure"].item()]
        clumped = _assign_lead_variants(exposure_pairs, genotypes)
        conditioned.append(clumped[clumped["lead"] == best_pair["variant"].item()])
        variant = calls[:, np.searchsorted(candidates, best_pair["variant"])]
        terms = design.exposures[:, design.term_exposure_indices == best_pair["exposure"].item()]
        conditioning = np.hstack([design.conditioning_terms, variant, variant * terms])
        design = replace(design, conditioning_terms=conditioning)
        null_models = [InteractionNullModel(response, design) for response in responses]
        z_scores = [calls.T @ model.build_screening_matrix(len(calls)) for model in null_models]
        by_contrast = np.max(np.square(z_scores) / inflation[:, None], axis=0)
        chi_squared = _reduce_by_exposure(by_contrast, design)

    pairs = pd.concat([*conditioned, pairs]).drop_duplicates(["variant", "exposure"])
    pairs = _assign_lead_variants(pairs.reset_index(drop=True), genotypes)
    lead_mask = pairs["variant"] == pairs["lead"]
    pairs["q_value"] = adjust_p_values_bh(pairs["p_value"].where(lead_mask), test_count)
    return InteractionScanResult(pairs, test_count, float(inflation.max()))


def _screen_pairs(
    genotypes: StandardizedGenotypes,
    null_models: list[InteractionNullModel],
    design: InteractionDesign,
) -> tuple[np.ndarray, np.ndarray]:
    """Return approximate z² (n_variants, n_exposures) and inflation (n_responses, n_contrasts).

    Inflation is the larger of two measures of noise model misspecification: the ratio of sandwich
    to model variance at evenly spaced variants, and the genomic control factor.
    """
    n_subjects, n_contrasts = design.contrasts.shape
    indices = np.linspace(0, len(genotypes) - 1, REFERENCE_VARIANT_COUNT).astype(int)
    reference = genotypes.read_columns(np.unique(indices)).values
    inflation = np.ones((len(null_models), n_contrasts))
    for index, contrast in np.ndindex(inflation.shape):
        statistics = null_models[index].compute_score_statistics(reference, contrast)
        variance_ratio = statistics.sandwich_variance.sum() / statistics.model_variance.sum()
        inflation[index, contrast] = max(1, variance_ratio)

    chi_squared = np.zeros((len(genotypes), n_contrasts), np.float32)
    batch_size = max(1, SCORES_PER_PASS // chi_squared.size)
    for start in range(0, len(null_models), batch_size):
        batch = null_models[start : start + batch_size]
        screening_matrix = np.hstack([model.build_screening_matrix(n_subjects) for model in batch])
        scores = genotypes.multiply_transposed(screening_matrix)
        for index, chi2 in enumerate(np.hsplit(np.square(scores, out=scores), len(batch)), start):
            if len(genotypes) >= MIN_GENOMIC_CONTROL_VARIANTS:
                genomic_inflation = np.median(chi2, axis=0) / stats.chi2.median(1)
                inflation[index] = np.maximum(inflation[index], genomic_inflation)
            np.maximum(chi_squared, chi2 / inflation[index], out=chi_squared)
    return _reduce_by_exposure(chi_squared, design), inflation


def _reduce_by_exposure(chi_squared: np.ndarray, design: InteractionDesign) -> np.ndarray:
    start_indices = np.unique(design.contrast_exposure_indices, return_index=True)[1]
    return np.maximum.reduceat(chi_squared, start_indices, axis=1)


def _run_exact_tests(
    null_models: list[InteractionNullModel],
    weights: np.ndarray,
    inflation: np.ndarray,
    calls: np.ndarray,
    contrasts: np.ndarray,
) -> pd.DataFrame:
    """Combine the tests of all responses and one exposure's contrasts into a row per variant."""
    tests = np.array([(i, j) for i in range(len(null_models)) for j in contrasts])
    results = [
        null_models[i].compute_score_statistics(calls, j).compute_z_and_p_values(inflation[i, j])
        for i, j in tests
    ]
    z_scores, p_values = np.stack(results, axis=1)
    weights = weights[tests[:, 0]] / len(contrasts)
    best_tests = np.argmin(p_values / weights[:, None], axis=0)
    table = pd.DataFrame({"response": tests[best_tests, 0], "contrast": tests[best_tests, 1]})
    table["z"] = z_scores[best_tests, np.arange(len(best_tests))]
    return table.assign(p_value=combine_p_values_simes(p_values, weights))


def _assign_lead_variants(pairs: pd.DataFrame, genotypes: StandardizedGenotypes) -> pd.DataFrame:
    variants = pairs["variant"].to_numpy()
    layer_indices = np.searchsorted(genotypes.layer_offsets, variants, side="right") - 1
    lead, sign = variants.copy(), np.ones(len(pairs))
    for (index, _), rows in pairs.groupby([layer_indices, "exposure"]).indices.items():
        features = variants[rows] - genotypes.layer_offsets[index]
        lead_indices, sign[rows] = find_lead_variants(genotypes.layers[index], features)
        lead[rows] = variants[rows][lead_indices]
    return pairs.assign(lead=lead, sign=sign)
