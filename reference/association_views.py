"""Inputs and scores that MA-CBxDP shares with its comparators."""

from dataclasses import replace

import numpy as np

from omicweave.association.views import compute_canonical_correlations
from omicweave.preprocessing.scaling import CohortScaler

SINGLE_FIT_PARAMETERS = {
    "variant_penalty": 0.38,
    "interaction_penalty": 0.58,
    "block_penalty": 0.12,
    "decorrelation": 0,
}
"""Fixed penalties, with which `MACBxDP.fit` skips the hyperparameter search."""


def iter_adjusted_views(train, test):
    """Yield the exposures and the exposure-adjusted views (variants first) of each cohort."""
    train, test = (replace(cohort, covariates=cohort.exposures) for cohort in (train, test))
    scaler = CohortScaler.fit(train)
    for design in map(scaler.transform, (train, test)):
        yield design.covariates, [design.layer_values.pop("dna"), *design.layer_values.values()]


def compute_mean_ccc(variates):
    """Compute the mean canonical correlation (CCC) of the genetic and phenotype variates."""
    genetic, *phenotypes = variates
    return compute_canonical_correlations(
        np.repeat(genetic, len(phenotypes), axis=1), np.hstack(phenotypes)
    ).mean()
