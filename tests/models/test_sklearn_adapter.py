import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.evaluation.metrics import PRIMARY_METRIC, score_predictions
from omicweave.models.sklearn_adapter import ScikitLearn
from omicweave.parameters.models import BaselineParameters
from omicweave.parameters.neural import NeuralBaselineParameters
from omicweave.parameters.project import ComputeParameters
from omicweave.pipelines.baselines.nodes import run_baselines
from omicweave.preprocessing.ingestion.folds import make_folds
from tests.toy import make_toy_cohort


def run_custom_estimator(cohort, **estimator):
    baselines = BaselineParameters(estimators={"custom": estimator})
    folds = make_folds(cohort, 2, 1, 0)
    arguments = (baselines, NeuralBaselineParameters(), ["custom"], "all", 0, ComputeParameters())
    return run_baselines(cohort, folds, Skipped("No prior."), *arguments)["custom"]


@pytest.mark.parametrize(
    ("kind", "path", "min_score"),
    [("binary", "LinearSVC", 0.7), ("multiclass", "LinearSVC", 0.6), ("continuous", "SVR", 0)],
)
def test_configured_estimator_is_cross_validated(kind, path, min_score):
    cohort = make_toy_cohort(400, kind)
    fold = run_custom_estimator(cohort, type=f"sklearn.svm.{path}", grid={"C": [0.01, 10]}).folds[0]
    assert (
        score_predictions(cohort.target.take(fold.split.test), fold.predicted)[PRIMARY_METRIC[kind]]
        > min_score
    )


def test_adapter_matches_estimator_on_scaled_design():
    cohort = make_toy_cohort()
    adapter = ScikitLearn(GaussianNB()).fit(cohort)
    X = adapter.scaler_.transform(cohort).transposed.T
    expected = GaussianNB().fit(X, cohort.target.values).predict_proba(X)
    assert np.allclose(adapter.predict_proba(cohort), expected, atol=1e-5)


def test_randomized_estimator_is_seeded():
    runs = [
        run_custom_estimator(make_toy_cohort(), type="sklearn.tree.ExtraTreeClassifier")
        for _ in range(2)
    ]
    assert np.array_equal(runs[0].folds[0].predicted, runs[1].folds[0].predicted)


@pytest.mark.parametrize(("kind", "path"), [("continuous", "SVC"), ("binary", "SVR")])
def test_mismatched_estimator_type_is_skipped(kind, path):
    skipped = run_custom_estimator(make_toy_cohort(kind=kind), type=f"sklearn.svm.{path}")
    assert skipped == Skipped(f"{path} cannot predict a {kind} outcome.")


@pytest.mark.parametrize(
    "estimator",
    [
        {"type": "sklearn.svm.SVM"},
        {"type": "not_installed.Model"},
        {"type": "collections.Counter"},
        {"type": "sklearn.svm.SVC", "args": {"cost": 1}},
        {"type": "sklearn.svm.SVC", "args": {"C": -1}},
        {"type": "sklearn.svm.SVC", "grid": {"cost": [1]}},
    ],
)
def test_invalid_configuration_raises_single_line_error(estimator):
    with pytest.raises(UserError, match=r"^parameters.yml, baselines.estimators.custom: .*$"):
        run_custom_estimator(make_toy_cohort(), **estimator)


def test_builtin_method_name_is_rejected():
    with pytest.raises(UserError, match="built-in"):
        BaselineParameters(estimators={"lasso": {"type": "sklearn.svm.SVC"}})
