"""Comparison of weave with the baselines on simulated signals, including missing layers."""

import numpy as np
import pandas as pd
import pytest

from omicweave.evaluation.metrics import score_predictions
from omicweave.models.linear.estimators import ElasticNet, Lasso, Ridge
from omicweave.models.trees.estimators import Boosting, RandomForest
from omicweave.models.weave.estimator import Weave
from tests.models.signal_scenarios import SIGNAL_SCENARIOS, make_signal_cohorts

pytestmark = pytest.mark.verify

SEEDS = (10, 11, 12)
BASELINES = (Ridge, Lasso, ElasticNet, RandomForest, Boosting)
PRIMARY_METRICS = {"binary": "auc", "multiclass": "auc", "continuous": "r2", "survival": "c_index"}


@pytest.fixture(scope="module")
def scores():
    rows = []
    for scenario in SIGNAL_SCENARIOS:
        for seed in SEEDS:
            train, test = make_signal_cohorts(scenario, seed)
            models = {method.__name__: method().fit(train) for method in (*BASELINES, Weave)}
            predicted = {name: model.predict_outcome(test) for name, model in models.items()}
            predicted["without a"] = models["Weave"].predict_outcome(test.mask_layers(["a"]))
            predicted["only b"] = models["Weave"].predict_outcome(test.mask_layers(["a", "c"]))
            for name, values in predicted.items():
                metrics = score_predictions(test.target, values)
                primary = metrics[PRIMARY_METRICS[test.target.kind]]
                rows.append({"scenario": scenario, "method": name, "primary": primary} | metrics)
    return pd.DataFrame(rows)


def test_weave_margin_over_best_baseline(scores):
    table = scores.pivot_table("primary", "scenario", "method", sort=False)
    table["margin"] = table["Weave"] - table[[method.__name__ for method in BASELINES]].max(axis=1)
    print(table.round(3).to_string(), f"mean margin {table['margin'].mean():.4f}", sep="\n")
    assert table["margin"].min() > -0.03
    assert table["margin"].mean() > 0.005


def test_weave_calibration_with_missing_layers(scores):
    binary_scores = scores[
        scores["scenario"].map(lambda scenario: SIGNAL_SCENARIOS[scenario][2]) == "binary"
    ]
    table = binary_scores.groupby("method", sort=False).agg(
        {"brier": "mean", "calibration_error": "mean", "calibration_slope": "median"}
    )
    print(table.round(4).to_string())
    assert table["brier"].idxmin() == "Weave"
    assert table["calibration_error"].idxmin() == "Weave"
    weave_metrics = table.loc[["Weave", "without a", "only b"]]
    assert np.allclose(weave_metrics["calibration_slope"], 1, atol=0.35)
    assert (weave_metrics["calibration_error"] < 0.08).all()
