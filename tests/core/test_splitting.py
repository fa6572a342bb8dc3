import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.splitting import assign_folds


def make_null_cohort(seed, n_subjects=120):
    rng = np.random.default_rng(seed)
    layer_values = np.where(rng.random((3, n_subjects, 1)) < 0.3, np.nan, 1)
    layers = {f"l{j}": Layer.from_array(values, "gene") for j, values in enumerate(layer_values)}
    outcome = Outcome("binary", (rng.random(n_subjects) < 0.4) * 1.0, ("no", "yes"))
    return Cohort(pd.RangeIndex(n_subjects), layers, outcome)


def compute_max_imbalance(folds, labels):
    return np.ptp(pd.crosstab(folds, labels).to_numpy(), axis=0).max()


def test_missingness_pattern_does_not_predict_random_outcome():
    aucs = []
    for seed in range(100):
        cohort = make_null_cohort(seed)
        folds, y = assign_folds(cohort, 3, seed), cohort.target.values
        pattern = cohort.observed_mask @ [1, 2, 4]
        for test_mask in folds == np.arange(3)[:, None]:
            residual_sums = np.bincount(
                pattern[~test_mask], y[~test_mask] - y[~test_mask].mean(), 8
            )
            aucs.append(roc_auc_score(y[test_mask], residual_sums[pattern[test_mask]]))
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_stratified_among_labelled_subjects(seed):
    cohort = make_null_cohort(seed, 400)
    values = np.where(np.arange(400) < 300, cohort.target.values, np.nan)
    cohort = replace(cohort, outcome=replace(cohort.target, values=values))
    folds = assign_folds(cohort, 5, seed)[:300]
    assert compute_max_imbalance(folds, values[:300]) <= 1
    assert compute_max_imbalance(folds, cohort.patterns[:300]) <= 2


def test_stratification_preserves_groups():
    cohort = replace(make_null_cohort(0, 600), groups=np.arange(600) // 2)
    folds = assign_folds(cohort, 5, 0)
    assert np.array_equal(folds[::2], folds[1::2])
    assert compute_max_imbalance(folds, cohort.target.values) <= 2
    assert compute_max_imbalance(folds, cohort.patterns) <= 3


@pytest.mark.parametrize("seed", range(10))
def test_sites_with_missing_layer_are_balanced_across_folds(seed):
    sites = np.random.default_rng(seed).integers(20, size=600)
    layers = {"a": Layer.from_array(np.where(sites[:, None] < 10, np.nan, 1), "gene")}
    cohort = replace(make_null_cohort(seed, 600), layers=layers, groups=sites)
    fractions = pd.DataFrame({"complete": cohort.complete_mask, "case": cohort.target.values})
    fractions = fractions.groupby(assign_folds(cohort, 5, seed)).mean()
    assert np.ptp(fractions["complete"]) < 0.35
    assert np.ptp(fractions["case"]) < 0.15


def test_memory_is_bounded_with_many_patterns():
    layer_values = np.where(np.random.default_rng(0).random((12, 5000, 1)) < 0.3, np.nan, 1)
    layers = {f"l{j}": Layer.from_array(values, "gene") for j, values in enumerate(layer_values)}
    cohort = Cohort(pd.RangeIndex(5000), layers)
    tracemalloc.start()
    assign_folds(cohort, 5, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
