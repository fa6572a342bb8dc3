"""Single-variant association tests of several traits in one pass over the genotypes."""

import numpy as np
import pandas as pd
from scipy import special

from omicweave.core.layer import Layer
from omicweave.core.parallel import run_tasks
from omicweave.stats.null_model import CovariateNullModel

REFIT_P_VALUE_THRESHOLD = 1e-3
CELLS_PER_BLOCK = 2**18


def run_association_scan(
    layer: Layer, models: list[CovariateNullModel], min_allele_count: int
) -> list[pd.DataFrame]:
    """Test each SNP for association with each trait, with mean imputation of missing calls.

    Parameters
    ----------
    layer : Layer
        The genotypes.
    models : list of CovariateNullModel
        One null model per trait.
    min_allele_count : int
        The minimum minor allele count among a model's subjects.

    Returns
    -------
    tests : list of DataFrame
        For each model, one row per SNP with `frequency` and the columns of
        `CovariateNullModel.run_joint_tests`. `p_value` is NaN if the SNP is too rare or is
        collinear with the covariates.
    """
    chunks = map(layer.select_features, layer.iter_chunks())
    tasks = [(chunk, models, min_allele_count) for chunk in chunks]
    results = run_tasks(_scan_chunk, tasks, "Association scan")
    return [pd.concat(tables, ignore_index=True) for tables in zip(*results, strict=True)]


def compute_genomic_inflation(tests: pd.DataFrame) -> float:
    """Compute the genomic inflation factor: the median statistic divided by its null value."""
    df, p_value = tests.loc[tests["p_value"].notna(), ["df", "p_value"]].median()
    return float(special.chdtri(df, p_value) / special.chdtri(df, 0.5))


def _scan_chunk(
    layer: Layer, models: list[CovariateNullModel], min_allele_count: int
) -> list[pd.DataFrame]:
    genotypes = layer.read().T
    block_size = max(1, CELLS_PER_BLOCK // genotypes.shape[1])  # a block fits the CPU cache
    blocks = np.split(genotypes, range(block_size, len(genotypes), block_size))
    return [
        pd.concat([_scan_block(block, model, min_allele_count) for block in blocks])
        for model in models
    ]


def _scan_block(
    genotypes: np.ndarray, model: CovariateNullModel, min_allele_count: int
) -> pd.DataFrame:
    calls = genotypes[:, model.subject_indices]
    allele_numbers = 2 * (calls.shape[1] - np.isnan(calls).sum(axis=1))
    allele_counts = np.nansum(calls, axis=1, dtype=np.float64)
    terms = model.build_terms(genotypes.T)
    terms[np.minimum(allele_counts, allele_numbers - allele_counts) < min_allele_count] = 0
    tests = model.run_joint_tests(terms[:, None], REFIT_P_VALUE_THRESHOLD)
    tests["frequency"] = allele_counts / np.maximum(allele_numbers, 1)
    return tests
