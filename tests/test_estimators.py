"""The scikit-learn interface of every public estimator."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import omicweave as ow
from omicweave.core.cohort import Outcome
from omicweave.core.storage import store
from omicweave.evaluation.cross_validation import cross_validate_and_fit
from omicweave.models.base import Predictor
from omicweave.models.tuning import InnerCVDesign
from omicweave.parameters.models import BaselineParameters
from omicweave.preprocessing.ingestion.folds import make_folds
from omicweave.simulate.association import simulate_association
from omicweave.stats.survival import compute_concordance_index
from tests.models.helpers import make_fast_networks
from tests.toy import (
    CAUSAL_FEATURES,
    OUTCOME_KINDS,
    make_regression_problem,
    make_toy_cohort,
    make_toy_prior,
)

PRIOR, TWO_FOLDS = make_toy_prior(), {"inner_folds": 2}
CCA_PENALTIES = {"variant_penalty": 0.3, "block_penalty": 0.3}
NETWORKS = make_fast_networks(PRIOR)
ESTIMATORS = {
    type(estimator).__name__: estimator
    for estimator in [
        *(cls(TWO_FOLDS) for cls in (ow.Ridge, ow.Lasso, ow.ElasticNet, ow.Boosting)),
        *(cls(TWO_FOLDS) for cls in (ow.CovariatesOnly, ow.BestLayer)),
        *(cls(PRIOR, TWO_FOLDS) for cls in (ow.GraphNet, ow.Modularity)),
        ow.RandomForest(TWO_FOLDS, n_estimators=50),
        ow.Weave(PRIOR, {"network": {"epochs": 3}}, inner_folds=2),
        *(NETWORKS[key] for key in ("transfuse", "transfuse_scratch", "mofnet", "mlp", "mogonet")),
        ow.ScikitLearn(linear_model.LogisticRegression(), tuning=TWO_FOLDS),
        ow.MACBxDP(**CCA_PENALTIES, interaction_penalty=0.3, decorrelation=0),
        *(cls(**CCA_PENALTIES) for cls in (ow.SMCCA, ow.AdaSMCCA, ow.RelPMDCCA)),
    ]
}
PREDICTOR_NAMES = [name for name, value in ESTIMATORS.items() if isinstance(value, Predictor)]
CCA_NAMES = [name for name in ESTIMATORS if name not in PREDICTOR_NAMES]
LINEAR_NAMES = ["Ridge", "Lasso", "ElasticNet", "GraphNet", "Modularity", "BestLayer"]
IMPORTANCE_NAMES = [name for name in PREDICTOR_NAMES if ESTIMATORS[name].has_feature_importances]


@cache
def get_cohort(name):
    if name in CCA_NAMES:
        return simulate_association(150, 100, 2).cohort
    cohort, rng = make_toy_cohort(160, effect=2, missing=0), np.random.default_rng(0)
    age = 60 + 5 * cohort.target.values + rng.uniform(-9, 9, 160)
    covariates = pd.DataFrame({"age": age, "sex": rng.choice(["f", "m"], 160)}, cohort.subjects)
    return replace(cohort, covariates=covariates)


@cache
def get_fitted_model(name):
    return clone(ESTIMATORS[name]).fit(get_cohort(name))


def make_array_dataset(kind):
    """Return features in different units, of which the first three are informative."""
    X_T, outcome = make_regression_problem(kind, n=150)
    return 3 + X_T.T * np.linspace(0.5, 4, len(X_T)), outcome


def test_every_public_estimator_is_covered():
    classes = [value for name in ow.__all__ if isinstance(value := getattr(ow, name), type)]
    class_names = {cls.__name__ for cls in classes if issubclass(cls, BaseEstimator)}
    assert class_names == {*ESTIMATORS, "Predictor"}


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "ScikitLearn"])
def test_save_load_round_trip_preserves_predictions(name, tmp_path):
    model, cohort = get_fitted_model(name), get_cohort(name)
    store.save(model, tmp_path)
    loaded = store.load(tmp_path)
    for method in ["transform"] if name in CCA_NAMES else ["decision_function", "predict"]:
        expected = getattr(model, method)(cohort)
        np.testing.assert_array_equal(getattr(loaded, method)(cohort), expected)
    assert len(loaded.feature_names_in_) == loaded.n_features_in_
    for attribute in ("feature_names_in_", "coef_", "feature_importances_", "x_weights_"):
        expected = getattr(model, attribute, None)
        np.testing.assert_array_equal(getattr(loaded, attribute, None), expected)
    assert not hasattr(loaded, "solution_")


def test_save_rejects_third_party_estimator_before_writing(tmp_path):
    with pytest.raises(ow.UserError, match=r"^.*ScikitLearn cannot be saved without pickle.*$"):
        ow.save(get_fitted_model("ScikitLearn"), tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("name", PREDICTOR_NAMES)
def test_decision_function_is_log_odds(name):
    model, cohort = get_fitted_model(name), get_cohort(name)
    probabilities = 1 / (1 + np.exp(-model.decision_function(cohort)))
    assert np.allclose(probabilities, model.predict_proba(cohort)[:, 1])
    assert list(model.classes_) == ["control", "case"]


@pytest.mark.parametrize("kind", OUTCOME_KINDS)
@pytest.mark.parametrize("name", LINEAR_NAMES)
def test_coefficients_reproduce_decision_function(name, kind):
    X, outcome = make_array_dataset(kind)
    X[:, 5] = 7
    model = clone(ESTIMATORS[name]).set_params(tuning__max_features=8).fit(X, outcome)
    assert model.coef_.shape == {"binary": (1, 15), "multiclass": (3, 15)}.get(kind, (15,))
    assert np.shape(model.intercept_) == model.coef_.shape[:-1]
    assert not model.coef_[..., 5].any()
    expected = getattr(model, "decision_function", model.predict)(X)
    assert np.allclose((X @ model.coef_.T + model.intercept_).squeeze(), expected, atol=1e-3)


@pytest.mark.parametrize("name", [*LINEAR_NAMES, "CovariatesOnly"])
def test_cohort_coefficients_reproduce_decision_function(name):
    model, cohort = get_fitted_model(name), get_cohort(name)
    X = pd.concat(
        pd.DataFrame(layer.read().T, layer_name + ":" + layer.features.index)
        for layer_name, layer in cohort.layers.items()
    ).T[model.feature_names_in_]
    terms = pd.get_dummies(cohort.covariates, prefix_sep="=")[model.covariate_coef_.columns]
    scores = X.to_numpy() @ model.coef_[0] + terms.to_numpy(float) @ model.covariate_coef_.loc[0]
    assert np.allclose(scores + model.intercept_, model.decision_function(cohort), atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "estimator", "reference"),
    [
        ("continuous", ow.Ridge(alpha=30), linear_model.Ridge(30)),
        ("binary", ow.Ridge(alpha=10), linear_model.LogisticRegression(alpha=10, tol=1e-8)),
        ("multiclass", ow.Ridge(alpha=10), linear_model.LogisticRegression(alpha=10, tol=1e-8)),
        ("continuous", ow.Lasso(alpha=1), linear_model.Lasso(1)),
        ("continuous", ow.GraphNet(PRIOR, alpha=1), linear_model.Lasso(1)),
        ("continuous", ow.ElasticNet(alpha=1, l1_ratio=0.7), linear_model.ElasticNet(l1_ratio=0.7)),
    ],
)
def test_fixed_penalty_matches_scikit_learn(kind, estimator, reference):
    X, outcome = make_array_dataset(kind)
    X = StandardScaler().fit_transform(X)
    actual, expected = (clone(m).fit(X, outcome.values).coef_ for m in (estimator, reference))
    assert np.allclose(actual, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("name", IMPORTANCE_NAMES)
def test_feature_importances_are_normalized_training_attributions(name):
    model = get_fitted_model(name)
    table = model.compute_feature_importances(get_cohort(name))
    scores = table["score"].set_axis(table["layer"] + ":" + table["feature"])
    expected = scores[model.feature_names_in_] / scores.sum()
    assert np.allclose(model.feature_importances_, expected, rtol=0.1)  # two significant digits
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["RandomForest", "Boosting", "Weave", "TransFuse", "MLP"])
def test_feature_importances_rank_causal_features(name):
    model = get_fitted_model(name)
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    causal_ids = [f"{layer}:{item}" for layer, items in CAUSAL_FEATURES.items() for item in items]
    assert roc_auc_score(importances.index.isin(causal_ids), importances) > 0.75


@pytest.mark.parametrize("name", ["Lasso", "RandomForest", "MLP"])
def test_feature_selection_and_permutation_importance(name):
    X, outcome = make_array_dataset("continuous")
    frame, y = pd.DataFrame(X[:, ::-1]).add_prefix("g"), outcome.values
    selector = SelectFromModel(ESTIMATORS[name], threshold=-np.inf, max_features=3)
    pipeline = make_pipeline(selector, clone(ESTIMATORS[name])).fit(frame, y)
    assert {"g13", "g14"} <= set(selector.get_feature_names_out())
    importances = permutation_importance(pipeline, frame, y, n_repeats=1, random_state=0)
    assert importances.importances_mean.argmax() in (13, 14)


@pytest.mark.parametrize("name", CCA_NAMES)
def test_cca_weights_match_weight_table(name):
    model = get_fitted_model(name)
    weights = pd.concat([model.x_weights_, model.y_weights_])
    table = model.model_.build_weight_table()
    assert np.count_nonzero(weights) == len(table) > 0
    for layer, feature, block, weight in table.to_numpy():
        assert weights.loc[(layer, feature), block] == weight
    assert set(model.y_weights_.index.get_level_values("layer")) <= set(model.model_.blocks)
    assert np.count_nonzero(model.interaction_weights_) == model.summary_["pairs"]
    assert model.hyperparameters_.block_penalty == 0.3


def test_tree_hyperparameters_set_ensemble_size_and_shrinkage():
    X, outcome = make_array_dataset("binary")
    for estimator_class in (ow.RandomForest, ow.Boosting):
        trees = estimator_class(n_estimators=2, max_depth=1).fit(X, outcome).model_.trees
        assert (len(trees.root_indices), len(trees.split_features)) == (2, 6)
    models = [ow.Boosting(n_estimators=1, max_depth=2, learning_rate=rate) for rate in (0.1, 0.2)]
    score_ranges = [np.ptp(model.fit(X, outcome).decision_function(X)) for model in models]
    assert score_ranges[1] == pytest.approx(2 * score_ranges[0], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "keyword", "nested_key", "value"),
    [
        ("MLP", "epochs", "parameters__epochs", 2),
        ("MoFNet", "dropout", "parameters__dropout", 0.4),
        ("Mogonet", "neighbours", "parameters__neighbours", 5),
        ("TransFuse", "learning_rate", "finetuning__learning_rate", 0.003),
        ("TransFuseScratch", "learning_rate", "finetuning__scratch_learning_rate", 0.003),
        ("Weave", "evenness", "parameters__evenness", 0),
    ],
)
def test_constructor_parameter_matches_nested_parameter(name, keyword, nested_key, value):
    cohort = get_cohort(name)
    flat, nested = (
        clone(ESTIMATORS[name]).set_params(**{key: value}).fit(cohort).predict_outcome(cohort)
        for key in (keyword, nested_key)
    )
    assert np.array_equal(flat, nested)
    assert not np.array_equal(flat, get_fitted_model(name).predict_outcome(cohort))


def test_nested_keys_do_not_modify_arguments():
    parameters = {"network": {"epochs": 3}}
    original = deepcopy(parameters)
    weave = ow.Weave(parameters=parameters).set_params(parameters__network__patience=2)
    params = clone(weave).get_params()
    assert [params[f"parameters__network__{key}"] for key in ("epochs", "patience")] == [3, 2]
    assert parameters == original
    ridge = ow.Ridge(BaselineParameters(max_features=9)).set_params(tuning__inner_folds=3)
    assert ridge.tuning == BaselineParameters(max_features=9, inner_folds=3)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("Lasso", {"alpha": -1}),
        ("Lasso", {"tuning": {"inner_fold": 3}}),
        ("Lasso", {"tuning__inner_folds": 1}),
        ("ElasticNet", {"l1_ratio": 2}),
        ("Boosting", {"n_estimators": 0}),
        ("MLP", {"dropout": 1}),
        ("Weave", {"parameters__network__epoch": 1}),
        ("SMCCA", {"block_penalty": 2}),
    ],
)
def test_invalid_hyperparameter_raises_user_error(name, params):
    with pytest.raises(ow.UserError, match=r"^.*$"):
        clone(ESTIMATORS[name]).set_params(**params).fit(get_cohort(name))


def test_grid_search_on_cohort():
    cohort = get_cohort("Lasso")
    grid = {"alpha": [10, 0.02], "tuning__inner_folds": np.array([2])}
    assert GridSearchCV(ow.Lasso(), grid, cv=2).fit(cohort).best_params_["alpha"] == 0.02
    search = GridSearchCV(ESTIMATORS["SMCCA"], {"variant_penalty": [0.3, 0.6]}, cv=2)
    assert np.isfinite(search.fit(get_cohort("SMCCA")).best_score_)


@pytest.mark.parametrize("labels", [(0, 1), ("control", "case")])
def test_cross_val_score_on_cohort_with_labels(labels):
    cohort = get_cohort("Lasso")
    y = np.array(labels)[cohort.target.values.astype(int)]
    assert cross_val_score(ESTIMATORS["Lasso"], cohort, y, scoring="roc_auc", cv=2).min() > 0.8


def test_survival_score_is_concordance_index():
    cohort = make_toy_cohort(kind="survival")
    [split, _] = splits = list(KFold(2).split(cohort))
    train, test = map(cohort.take, split)
    risk = ow.Ridge().fit(train).predict(test)
    expected = compute_concordance_index(
        test.target.values, test.target.events, risk, np.ones((len(test), 1))
    )
    assert cross_val_score(ow.Ridge(), cohort, cv=splits)[0] == expected[0] > 0.6


def test_input_type_mismatch_raises_user_error():
    X, outcome = make_array_dataset("binary")
    with pytest.raises(ow.UserError, match="fitted on a Cohort"):
        get_fitted_model("Ridge").predict(X)
    with pytest.raises(ow.UserError, match="fitted on a matrix"):
        ow.Ridge().fit(X, outcome).predict(get_cohort("Ridge"))
    with pytest.raises(ow.UserError, match="must be a Cohort"):
        ow.SMCCA().fit(X)


def test_refit_replaces_input_attributes():
    X, outcome = make_array_dataset("continuous")
    ridge = deepcopy(get_fitted_model("Ridge")).fit(X, outcome)
    assert not hasattr(ridge, "feature_names_in_")
    assert np.array_equal(ridge.coef_, ow.Ridge(TWO_FOLDS).fit(X, outcome).coef_)
    assert np.array_equal(ridge.fit(get_cohort("Ridge")).coef_, get_fitted_model("Ridge").coef_)


def test_fit_uses_labels_changed_in_place():
    cohort = make_toy_cohort()
    original = ow.Lasso().fit(cohort).coef_
    cohort.target.values[:] = 1 - cohort.target.values
    refitted = ow.Lasso().fit(cohort).coef_
    outcome = Outcome("binary", cohort.target.values.copy(), cohort.target.classes)
    assert np.array_equal(refitted, ow.Lasso().fit(replace(cohort, outcome=outcome)).coef_)
    assert np.corrcoef(original, refitted)[0, 1] < -0.9


def test_cross_validation_builds_one_design_per_training_set(monkeypatch):
    cohort, calls, build = make_toy_cohort(80), [], InnerCVDesign.from_cohort
    monkeypatch.setattr(
        InnerCVDesign, "from_cohort", lambda *args: calls.append(args) or build(*args)
    )
    predictors = {name: ESTIMATORS[name] for name in ("MLP", "Ridge", "Lasso", "Boosting")}
    _, models = cross_validate_and_fit(predictors, predictors, cohort, make_folds(cohort, 2, 1, 0))
    assert len(calls) == 3
    for name in ("MLP", "Boosting"):
        assert len(models[name].feature_importances_) == models[name].n_features_in_
        assert set(models[name].predict(cohort)) <= {"control", "case"}
