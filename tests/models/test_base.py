import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from omicweave.core.cohort import Outcome
from omicweave.models.linear.estimators import (
    BestLayer,
    ElasticNet,
    GraphNet,
    Lasso,
    Modularity,
    Ridge,
)
from omicweave.models.sklearn_adapter import ScikitLearn
from omicweave.models.trees.estimators import Boosting, RandomForest
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.models import TuningParameters, WeaveParameters
from tests.models.helpers import EXPECTED_FAILED_CHECKS
from tests.toy import make_regression_problem, make_toy_prior

TWO_FOLDS = TuningParameters(inner_folds=2)
SLOW_PREDICTORS = [
    ElasticNet(TWO_FOLDS),
    GraphNet(make_toy_prior(), TWO_FOLDS),
    Modularity(make_toy_prior(), TWO_FOLDS),
    BestLayer(TWO_FOLDS),
    RandomForest(TWO_FOLDS),
    Boosting(TWO_FOLDS),
    ScikitLearn(LogisticRegression(), tuning=TWO_FOLDS),
    ScikitLearn(LinearRegression(), tuning=TWO_FOLDS),
    Weave(parameters=WeaveParameters(inner_folds=2)),
]


@pytest.mark.parametrize(
    "predictor",
    [
        Ridge(TWO_FOLDS),
        Lasso(TWO_FOLDS),
        *(pytest.param(p, marks=pytest.mark.verify) for p in SLOW_PREDICTORS),
    ],
    ids=lambda predictor: type(predictor).__name__,
)
def test_check_estimator_passes(predictor):
    results = check_estimator(
        predictor, expected_failed_checks=EXPECTED_FAILED_CHECKS, on_skip=None, on_fail=None
    )
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40
    assert not failed


@pytest.mark.parametrize(("kind", "scoring"), [("binary", "roc_auc"), ("continuous", "r2")])
def test_cross_val_score_supports_missing_values(kind, scoring):
    X_T, outcome = make_regression_problem(kind, n=200)
    X_T[4, ::3] = np.nan
    scores = cross_val_score(Lasso(), X_T.T, outcome.values, scoring=scoring, cv=3)
    assert scores.mean() > {"binary": 0.75, "continuous": 0.45}[kind]


def test_data_frame_input_preserves_names():
    X_T, outcome = make_regression_problem("binary")
    frame = pd.DataFrame(X_T.T).add_prefix("gene")
    labels = np.where(outcome.values > 0, "case", "control")
    lasso = Lasso().fit(frame, labels)
    assert list(lasso.scaler_.feature_table["feature"]) == list(frame)
    assert lasso.score(frame, labels) > 0.7


def test_survival_accepts_structured_array_or_outcome():
    X_T, outcome = make_regression_problem("survival")
    y = np.rec.fromarrays([outcome.events > 0, outcome.values], names=["event", "time"])
    ridge = Ridge().fit(X_T.T, y)
    assert not hasattr(ridge, "predict_proba")
    assert np.array_equal(ridge.predict(X_T.T), Ridge().fit(X_T.T, outcome).predict(X_T.T))
    assert np.corrcoef(ridge.predict(X_T.T), X_T[0] - X_T[1])[0, 1] > 0.7


def test_explicit_outcome_overrides_inferred_multiclass():
    X_T, outcome = make_regression_problem("multiclass")
    assert Ridge().fit(X_T.T, outcome.values).outcome_kind_ == "multiclass"
    counts = Outcome("continuous", outcome.values)
    assert Ridge().fit(X_T.T, counts).outcome_kind_ == "continuous"
