"""Simulated cohorts with different signal structures, for comparing predictors."""

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from tests.toy import make_toy_outcome

LAYER_SIZES = {"a": 600, "b": 300, "c": 60}
N_FACTORS = 8
N_TEST = 1500

# name: (signal, training subjects, outcome kind, case prevalence)
SIGNAL_SCENARIOS = {
    "sparse": ("sparse", 300, "binary", 0.5),
    "dense": ("dense", 400, "binary", 0.5),
    "factors": ("factors", 300, "binary", 0.5),
    "one layer": ("one layer", 300, "binary", 0.5),
    "non-linear": ("non-linear", 600, "binary", 0.5),
    "small n, sparse": ("sparse", 80, "binary", 0.5),
    "small n, factors": ("factors", 60, "binary", 0.5),
    "5% cases": ("sparse", 600, "binary", 0.05),
    "three classes": ("sparse", 300, "multiclass", None),
    "continuous": ("factors", 300, "continuous", None),
    "survival": ("sparse", 300, "survival", None),
}


def make_signal_cohorts(scenario, seed):
    """Return training and test cohorts with latent factors and 20% missingness per layer."""
    signal, n_train, kind, prevalence = SIGNAL_SCENARIOS[scenario]
    rng, n = np.random.default_rng([seed, n_train]), n_train + N_TEST
    factors = rng.standard_normal((n, N_FACTORS))
    values = {
        name: factors @ rng.normal(0, 0.2, (N_FACTORS, n_features))
        + rng.standard_normal((n, n_features))
        for name, n_features in LAYER_SIZES.items()
    }
    a, b, c = values.values()
    risk = {
        "sparse": a[:, :3] @ [1, -0.7, 0.5] + b[:, :2] @ [1, -0.5] + 0.7 * c[:, 0],
        "dense": sum(x @ rng.standard_normal(x.shape[1]) for x in values.values()),
        "factors": factors[:, :3].sum(axis=1),
        "one layer": c @ rng.standard_normal(c.shape[1]),
        "non-linear": np.abs(a[:, 0]) * 1.5 + (b[:, 0] > 0) * b[:, 1] * 1.5 + np.sin(2 * c[:, 0]),
    }[signal]
    risk = (risk - risk.mean()) / risk.std() * (1.0 if signal == "factors" else 1.8)
    outcome = make_toy_outcome(kind, risk, rng)
    if kind == "binary":
        liability = risk + rng.standard_normal(n)
        labels = liability > np.quantile(liability, 1 - prevalence)
        outcome = Outcome(kind, labels.astype(float), outcome.classes)
    missing_mask = rng.random((n, len(values))) < 0.2
    missing_mask[missing_mask.all(axis=1)] = False
    layers = {
        name: Layer.from_array(np.where(missing_mask[:, [index]], np.nan, x), "phenotype")
        for index, (name, x) in enumerate(values.items())
    }
    cohort = Cohort(pd.RangeIndex(n), layers, outcome)
    return cohort.take(np.arange(n_train)), cohort.take(np.arange(n_train, n))
