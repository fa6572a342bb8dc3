"""Simulated cohorts with ground-truth markers, and stability selection as a comparator."""

from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.layer import Layer
from omicweave.models.linear.lasso_solver import LassoPath
from omicweave.preprocessing.scaling import CohortScaler
from omicweave.stats.likelihoods import make_likelihood
from omicweave.stats.resampling import draw_group_permutations
from tests.toy import make_toy_outcome

LAYER_SIZES = {"dna": 600, "protein": 100, "rna": 400}
LAYER_ROLES = {"dna": "variant", "protein": "protein", "rna": "gene"}
CORRELATION_BLOCK_SIZE = 10
CAUSAL_FEATURES_PER_LAYER = 4


def sample_block_correlated_features(rng, n, n_features, correlation):
    """Sample standard normal features in equicorrelated blocks."""
    factors = rng.standard_normal((n, n_features // CORRELATION_BLOCK_SIZE))
    shared = np.repeat(factors, CORRELATION_BLOCK_SIZE, axis=1)
    noise = rng.standard_normal((n, n_features))
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * noise


def make_marker_cohort(
    seed,
    n=600,
    kind="binary",
    effect=0.5,
    correlation=0.5,
    missing=0.25,
    family_size=1,
    reverse_causation=False,
    same_block=False,
    case_missing_rate=0.0,
):
    """Return a cohort and its causal markers as a set of (layer, feature).

    All other features are null, regardless of their correlation with a causal feature; only a SNP
    represents its LD block. Age confounds a fifth of the non-SNP features, and relatives share half
    of each feature's variance and a random effect on risk. With `reverse_causation`, the outcome
    shifts the markers. With `same_block`, a layer's markers lie in one block and have effects of
    one sign. `case_missing_rate` is the missing rate of the measurements in cases, and of age in
    all subjects.
    """
    rng = np.random.default_rng(seed)
    groups, age = np.arange(n) // family_size, rng.standard_normal(n)
    values, causal_indices = {}, {}
    for name, n_features in LAYER_SIZES.items():
        individual, inherited = (
            sample_block_correlated_features(
                rng, n, n_features, 0.9 if name == "dna" else correlation
            )
            for _ in range(2)
        )
        values[name] = (individual + inherited[groups]) / np.sqrt(2)
        values[name][:, ::5] += 0.5 * age[:, None] * (name != "dna")
        candidate_count = CORRELATION_BLOCK_SIZE if same_block and name != "dna" else n_features
        causal_indices[name] = rng.choice(candidate_count, CAUSAL_FEATURES_PER_LAYER, replace=False)
    risk = 0.7 * age + rng.standard_normal(n)[groups] * (family_size > 1)
    outcome = make_toy_outcome(kind, risk, rng)
    for name, columns in causal_indices.items():
        effects = effect * rng.uniform(0.6, 1.4, len(columns)) * rng.choice([-1, 1], len(columns))
        effects = np.abs(effects) if same_block else effects
        if reverse_causation and name != "dna":
            values[name][:, columns] += np.outer(outcome.values, effects)
        elif name == "dna":
            values[name] = np.digitize(values[name], [0, 1.3]).astype(float)
            effects /= values[name].std()
        risk += (values[name] - values[name].mean(axis=0))[:, columns] @ effects
    markers = {(name, f"{name}{j}") for name in ("protein", "rna") for j in causal_indices[name]}
    if not reverse_causation:
        outcome = make_toy_outcome(kind, risk, rng)
        markers |= {("dna", f"dna{j}") for j in causal_indices["dna"]}
    layers = {}
    for name, n_features in LAYER_SIZES.items():
        values[name][rng.random(n) < missing] = np.nan
        if case_missing_rate and name != "dna":
            missing_mask = rng.random((n, n_features)) < case_missing_rate * outcome.values[:, None]
            values[name][missing_mask] = np.nan
        features = pd.DataFrame({"gene": ""}, [f"{name}{j}" for j in range(n_features)])
        if name == "dna":
            features = features.assign(chromosome="1", position=5000 * np.arange(1, n_features + 1))
        layers[name] = Layer.from_array(values[name], LAYER_ROLES[name], features)
    subjects = pd.Index([f"S{i:04d}" for i in range(n)])
    covariates = pd.DataFrame(
        {"age": np.where(rng.random(n) < case_missing_rate, np.nan, age)}, subjects
    )
    return Cohort(subjects, layers, outcome, covariates, groups=groups), markers


def to_clumps(markers):
    return {(n, int(f[3:]) // CORRELATION_BLOCK_SIZE if n == "dna" else f) for n, f in markers}


def permute_outcome(cohort, seed):
    (order,) = draw_group_permutations(cohort.groups, 1, np.random.default_rng(seed))
    return replace(cohort, outcome=cohort.target.take(order))


def make_uniform_importances(cohort):
    """Return equal importances for all features, so that selection depends only on the tests."""
    keys = [(n, f) for n, layer in cohort.layers.items() for f in layer.features.index]
    return [pd.DataFrame(keys, columns=["layer", "feature"]).assign(score=1.0, direction=0)]


def run_stability_selection(cohort, seed, max_false_positives=1.0, threshold=0.75, pairs=50):
    """Run complementary pairs stability selection with the lasso, under the unimodal bound.

    See doi:10.1111/j.1467-9868.2011.01034.x.
    """
    cohort = cohort.select_labelled()
    scaler = CohortScaler.fit(cohort)
    design = scaler.transform(cohort)
    n_covariates, rng = design.covariates.shape[1], np.random.default_rng(seed)
    group = np.unique(cohort.groups, return_inverse=True)[1]
    halves = np.array([(rng.permutation(group.max() + 1) % 2)[group] for _ in range(pairs)], float)
    path = LassoPath(
        design.transposed,
        make_likelihood(cohort.target),
        np.vstack([halves, 1 - halves]),
        n_covariates=n_covariates,
    )
    n_features = len(design.transposed) - n_covariates
    target_count = np.sqrt(
        max_false_positives * n_features * 2 * (2 * threshold - 1 - 1 / (2 * pairs))
    )
    for fraction in np.geomspace(1, 0.02, 60):
        path.solve(fraction * path.max_l1)
        selected_mask = path.coefficients[:, :, n_covariates:].any(axis=1)
        if selected_mask.sum(axis=1).mean() >= target_count:
            break
    stable = scaler.feature_table[n_covariates:][selected_mask.mean(axis=0) >= threshold]
    return set(zip(stable["layer"], stable["feature"], strict=True))
