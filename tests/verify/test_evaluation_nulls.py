"""Calibration of metrics, confidence intervals and p-values on simulated cohorts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.evaluation.comparison import MethodComparison
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.metrics import score_predictions
from omicweave.evaluation.significance import compute_out_of_fold_p_values, permutation_test
from omicweave.models.linear.estimators import Ridge
from omicweave.parameters.evaluation import EvaluationParameters
from tests.evaluation.helpers import (
    CovariancePredictor,
    make_family_cohort,
    make_null_family_cohort,
    make_splits,
)
from tests.evaluation.predictors import make_all_predictors
from tests.toy import make_toy_cohort

pytestmark = pytest.mark.verify


def make_null_cohort(design, seed):
    rng, family_size = np.random.default_rng(seed), 3 if design == "families" else 1
    cohort = make_toy_cohort(300 // family_size, effect=0, seed=seed)
    ages = pd.DataFrame({"age": rng.normal(70, 5, len(cohort))}, cohort.subjects)
    return make_family_cohort(replace(cohort, covariates=ages), family_size, rng)


def compute_mean_aucs(cohort, predictors=None):
    splits = make_splits(cohort, folds=2)
    runs = cross_validate(predictors or make_all_predictors(cohort, splits), cohort, splits)
    return {
        name: np.mean(
            [
                score_predictions(cohort.target.take(fold.split.test), fold.predicted)["auc"]
                for fold in run.folds
            ]
        )
        for name, run in runs.items()
    }


@pytest.mark.parametrize("design", ["noise", "families"])
def test_null_auc_near_chance(design):
    aucs = pd.DataFrame(
        compute_mean_aucs(make_null_cohort(design, seed)) for seed in range(10)
    ).mean()
    print(f"\n{design}: AUC from {aucs.min():.3f} to {aucs.max():.3f} over {len(aucs)} methods")
    assert aucs.between(0.42, 0.58).all(), aucs


def test_ungrouped_near_duplicates_leak():
    cohort = replace(make_null_cohort("families", 0), groups=np.arange(300))
    auc = compute_mean_aucs(cohort, {"ridge": Ridge()})["ridge"]
    print(f"\nungrouped near-duplicates: AUC {auc:.3f}")
    assert auc > 0.65


@pytest.mark.parametrize("effect", [0, 0.4])
def test_confidence_interval_coverage(effect):
    population, covered, p_values = make_toy_cohort(5000, effect=effect, seed=10**6), [], []
    population = replace(population, subjects="new" + population.subjects)
    for seed in range(200):
        cohort = make_toy_cohort(effect=effect, seed=seed)
        splits = make_splits(cohort, seed=seed)
        runs = cross_validate({"ridge": CovariancePredictor()}, cohort, splits)
        metrics = MethodComparison(runs, cohort, EvaluationParameters(), seed).build_metrics_table()
        auc = metrics.query("subjects == 'all' and metric == 'auc'").iloc[0]
        model = CovariancePredictor().fit(cohort.take(splits[0].train))
        population_auc = score_predictions(population.target, model.predict_outcome(population))[
            "auc"
        ]
        covered.append(auc["low"] <= population_auc <= auc["high"])
        p_values.append(compute_out_of_fold_p_values(runs, cohort, 199, seed)["ridge"])
    rejection_rate = np.mean(np.array(p_values) < 0.05)
    print(f"\neffect {effect}: coverage {np.mean(covered):.3f}; p < 0.05 in {rejection_rate:.3f}")
    assert np.mean(covered) >= 0.92
    assert rejection_rate > 0.8 if effect else rejection_rate <= 0.09


def test_permutation_test_type_i_error_in_families():
    test_results = [
        permutation_test(CovariancePredictor(), make_null_family_cohort(seed), 2, 19, seed)
        for seed in range(200)
    ]
    rejection_rate = np.mean([p_value <= 0.05 for _, p_value in test_results])
    print(f"\nrefitted permutations: p <= 0.05 in {rejection_rate:.3f}")
    assert rejection_rate <= 0.09
