"""Benchmarks of bootstrap confidence intervals and of marginal association tests."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from benchmarks.timing import Benchmark
from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.evaluation.metrics import compute_metrics
from omicweave.interpretation.marginal import MarginalTester

BOOTSTRAP_COUNT = 500
PEER_BOOTSTRAP_COUNT = 40
PEER_FEATURE_COUNT = 400


def iter_benchmarks(scale: int) -> Iterator[Benchmark]:
    yield make_interval_benchmark(1700 * scale)
    yield make_feature_test_benchmark(1000, 2000 * scale)


def sample_binary_outcome(risk, rng):
    return Outcome("binary", (rng.random(len(risk)) < expit(risk)).astype(float), ("no", "yes"))


def make_interval_benchmark(n_subjects):
    rng = np.random.default_rng(0)
    risk = rng.standard_normal(n_subjects)
    weights = rng.standard_exponential((n_subjects, BOOTSTRAP_COUNT))
    outcome, predicted = sample_binary_outcome(risk, rng), expit(risk)
    metrics = {"auc": roc_auc_score, "pr_auc": average_precision_score, "brier": brier_score_loss}

    def run_peer():
        return {
            name: [
                metric(outcome.values, predicted, sample_weight=column)
                for column in weights.T[:PEER_BOOTSTRAP_COUNT]
            ]
            for name, metric in metrics.items()
        }

    def check_agreement(actual, expected):
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name][:PEER_BOOTSTRAP_COUNT], values)

    return Benchmark(
        "metric_intervals",
        f"{n_subjects:,} subjects, per bootstrap",
        lambda: compute_metrics(outcome, predicted[:, None], weights),
        "scikit-learn, 3 of our 10 metrics",
        run_peer,
        omicweave_units=BOOTSTRAP_COUNT,
        peer_units=PEER_BOOTSTRAP_COUNT,
        check_agreement=check_agreement,
    )


def make_feature_test_benchmark(n_subjects, n_features):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_subjects, n_features), np.float32)
    covariates = rng.standard_normal((n_subjects, 3))
    outcome = sample_binary_outcome(covariates[:, 0], rng)
    layers = {"rna": Layer.from_array(values, "gene")}
    cohort = Cohort(
        pd.RangeIndex(n_subjects), layers, outcome, pd.DataFrame(covariates).add_prefix("c")
    )

    def run_peer():
        null_model = sm.GLM(
            outcome.values, sm.add_constant(covariates), sm.families.Binomial()
        ).fit()
        return [
            null_model.score_test(exog_extra=values[:, [j]])[1].item()
            for j in range(PEER_FEATURE_COUNT)
        ]

    def check_agreement(actual, expected):
        np.testing.assert_allclose(actual["p_value"][: len(expected)], expected, rtol=0.05)

    return Benchmark(
        "feature_tests",
        f"{n_subjects:,} subjects x {n_features:,} features, per feature",
        lambda: MarginalTester.from_cohort(cohort, "rna", outcome).run_tests(),
        "statsmodels score test",
        run_peer,
        omicweave_units=n_features,
        peer_units=PEER_FEATURE_COUNT,
        check_agreement=check_agreement,
    )
