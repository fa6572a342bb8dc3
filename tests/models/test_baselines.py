import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.splitting import make_inner_splits
from omicweave.core.storable import Skipped
from omicweave.evaluation.metrics import PRIMARY_METRIC, score_predictions
from omicweave.models.linear.dual_ridge import PRIOR_VARIANCE_GRID
from omicweave.models.linear.estimators import (
    BestLayer,
    CovariatesOnly,
    ElasticNet,
    GraphNet,
    Lasso,
    Modularity,
    Ridge,
    build_adjacency_matrix,
)
from omicweave.models.registry import build_baseline_predictors
from omicweave.models.trees.estimators import Boosting, RandomForest
from omicweave.models.tuning import InnerCVDesign, fit_on_shared_designs
from omicweave.parameters.methods import get_method_names
from omicweave.parameters.models import BaselineParameters, TuningParameters
from omicweave.parameters.neural import NeuralBaselineParameters
from tests.toy import (
    CAUSAL_FEATURES,
    OUTCOME_KINDS,
    make_toy_cohort,
    make_toy_features,
    make_toy_prior,
)

FAST_TUNING = TuningParameters(inner_folds=3)
MODEL_FACTORIES = {
    "ridge": lambda: Ridge(FAST_TUNING),
    "lasso": lambda: Lasso(FAST_TUNING),
    "elastic_net": lambda: ElasticNet(FAST_TUNING),
    "graphnet": lambda: GraphNet(make_toy_prior(), FAST_TUNING),
    "modularity": lambda: Modularity(make_toy_prior(), FAST_TUNING),
    "random_forest": lambda: RandomForest(FAST_TUNING),
    "boosting": lambda: Boosting(FAST_TUNING),
}
MIN_SCORES = {"binary": 0.75, "multiclass": 0.67, "continuous": 0.2, "survival": 0.65}


def split_in_half(cohort):
    train_mask = np.arange(len(cohort)) < len(cohort) // 2
    return cohort.take(train_mask), cohort.take(~train_mask)


def add_rna_columns(cohort, **columns):
    rna = cohort.layers["rna"]
    appended = np.where(rna.observed_mask[:, None], np.column_stack(list(columns.values())), np.nan)
    features = pd.concat(
        [make_toy_features("rna"), pd.DataFrame({"gene": ""}, index=list(columns))]
    )
    layer = Layer.from_array(np.hstack([rna.read(), appended]), "gene", features)
    return replace(cohort, layers=cohort.layers | {"rna": layer})


@pytest.mark.parametrize("kind", OUTCOME_KINDS)
@pytest.mark.parametrize("method", MODEL_FACTORIES)
def test_baseline_recovers_causal_features(method, kind):
    train, test = split_in_half(make_toy_cohort(500, kind, missing=0.15))
    model = MODEL_FACTORIES[method]().fit(train)
    assert (
        score_predictions(test.target, model.predict_outcome(test))[PRIMARY_METRIC[kind]]
        > MIN_SCORES[kind]
    )
    top = model.compute_feature_importances(test).nlargest(3, "score").set_index("feature")
    assert set(top.index) <= {feature for causal in CAUSAL_FEATURES.values() for feature in causal}
    if kind != "multiclass":
        assert all(top["direction"] == [-1 if name[-1] in "13" else 1 for name in top.index])


def test_ridge_tuning_matches_scikit_learn():
    cohort = make_toy_cohort()
    ridge = Ridge().fit(cohort)
    x = ridge.scaler_.transform(cohort).transposed.T.astype(float)
    reference = LogisticRegressionCV(
        alphas=x.shape[1] / PRIOR_VARIANCE_GRID,
        l1_ratios=[0],
        cv=make_inner_splits(cohort, 5, 0),
        scoring="neg_log_loss",
    ).fit(x, cohort.target.values)
    assert ridge.best_params_["variance"] == pytest.approx(1 / reference.alpha_)
    assert np.allclose(ridge.predict_proba(cohort), reference.predict_proba(x), atol=5e-3)


def test_forest_matches_scikit_learn():
    train, test = split_in_half(make_toy_cohort(500))
    forest = RandomForest(FAST_TUNING).fit(train)
    x_train, x_test = (forest.scaler_.transform(subset).transposed.T for subset in (train, test))
    reference = RandomForestClassifier(
        200,
        max_features=forest.best_params_["candidates"],
        min_samples_split=forest.best_params_["node_size"],
        random_state=0,
    ).fit(x_train, train.target.values)
    actual, expected = forest.predict_proba(test)[:, 1], reference.predict_proba(x_test)[:, 1]
    assert np.corrcoef(actual, expected)[0, 1] > 0.95
    labels = test.target.values
    assert roc_auc_score(labels, actual) > roc_auc_score(labels, expected) - 0.015


def test_adjacency_includes_only_measured_features():
    prior = make_toy_prior()
    features = pd.DataFrame([("", "age"), ("rna", "rna0"), ("dna", "dna0"), ("dna", "dna1")])
    adjacency = build_adjacency_matrix(prior, features.set_axis(["layer", "feature"], axis=1))
    assert np.argwhere(adjacency.toarray()).tolist() == [[1, 2], [2, 1]]


def test_graphnet_without_edges_equals_lasso():
    prior, cohort = make_toy_prior(), make_toy_cohort()
    edgeless = GraphNet(replace(prior, edges=prior.edges[:0])).fit(cohort)
    assert np.array_equal(
        edgeless.predict_outcome(cohort), Lasso().fit(cohort).predict_outcome(cohort)
    )


def test_models_adjust_for_covariates():
    cohort = make_toy_cohort(600, effect=0)
    age = cohort.target.values + np.random.default_rng(0).normal(0, 0.5, len(cohort))
    cohort = add_rna_columns(cohort, ageing=age + 0.1 * cohort.layers["rna"].read()[:, 0] ** 2)
    cohort = replace(cohort, covariates=pd.DataFrame({"age": age}, index=cohort.subjects))
    reference = LogisticRegression().fit(age[:, None] / age.std(), cohort.target.values)
    expected = reference.predict_proba(age[:, None] / age.std())
    assert np.allclose(CovariatesOnly().fit(cohort).predict_proba(cohort), expected, atol=0.03)
    lasso = Lasso().fit(cohort)
    assert np.abs(lasso.predict_proba(cohort) - expected).mean() < 0.06
    assert lasso.compute_feature_importances(cohort).set_index("feature")["score"]["ageing"] < 0.1
    assert "no covariates" in CovariatesOnly().get_skip_reason(make_toy_cohort())


def test_best_layer_selects_informative_layer():
    cohort = make_toy_cohort()
    null_layers = make_toy_cohort(seed=1).layers
    cohort = replace(cohort, layers=null_layers | {"protein": cohort.layers["protein"]})
    model = BestLayer().fit(cohort)
    assert model.best_params_["layer"] == "protein"
    assert set(model.compute_feature_importances(cohort).query("score > 0")["layer"]) == {"protein"}


@pytest.mark.parametrize("method", ["ridge", "lasso", "graphnet", "boosting"])
def test_degenerate_features_get_zero_weight(method, caplog):
    n = 200
    in_test = np.arange(n) >= n // 2
    cohort = add_rna_columns(
        make_toy_cohort(n, missing=0),
        constant=np.full(n, 5.0),
        one_carrier=np.arange(n) == n - 1,
        empty=np.full(n, np.nan),
        only_in_test=np.where(in_test, np.arange(n), np.nan),
    )
    train, test = split_in_half(cohort)
    with caplog.at_level(logging.INFO, "omicweave"):
        model = MODEL_FACTORIES[method]().fit(train)
    assert "'empty', 'only_in_test'" in caplog.text
    reference_train, reference_test = split_in_half(make_toy_cohort(n, missing=0))
    expected = MODEL_FACTORIES[method]().fit(reference_train).predict_outcome(reference_test)
    assert np.allclose(model.predict_outcome(test), expected)


def test_screening_does_not_leak_on_null_data():
    tuning, aucs, losses = TuningParameters(max_features=50), [], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        layers = {"rna": Layer.from_array(rng.standard_normal((100, 5000)), "gene")}
        outcome = Outcome("binary", rng.permutation(100) % 2.0, ("no", "yes"))
        cohort = Cohort(pd.RangeIndex(100), layers, outcome)
        for train, test in make_inner_splits(cohort, 5, seed):
            ridge = Ridge(tuning)
            predicted = ridge.fit(cohort.take(train)).predict_outcome(cohort.take(test))
            aucs.append(roc_auc_score(outcome.values[test], predicted))
        assert np.count_nonzero(ridge.model_.coefficients) == 50
        losses.append(ridge._tune_model(InnerCVDesign.from_cohort(cohort, tuning, 0)).loss)
    assert 0.42 < np.mean(aucs) < 0.58
    assert np.mean(losses) > 0.66, "screening must not leak into the inner folds"


def test_inner_folds_respect_groups():
    cohort = replace(make_toy_cohort(), groups=np.arange(200) // 4)
    design = InnerCVDesign.from_cohort(cohort, TuningParameters(), 0)
    assert (np.ptp(design.fold_indices.reshape(-1, 4), axis=1) == 0).all()


def test_predictors_with_equal_tuning_share_a_design():
    lasso, ridge, reseeded = predictors = [Lasso(), Ridge(BaselineParameters()), Ridge(seed=1)]
    fit_on_shared_designs(predictors, make_toy_cohort())
    assert lasso.scaler_ is ridge.scaler_
    assert reseeded.scaler_ is not ridge.scaler_


def test_missing_prior_skips_only_graph_baselines():
    predictors = build_baseline_predictors(
        Skipped("No prior."), BaselineParameters(), NeuralBaselineParameters(), 0
    )
    assert set(predictors) == set(get_method_names(pipeline="baselines"))
    skipped = {name for name, predictor in predictors.items() if isinstance(predictor, Skipped)}
    assert skipped == {"mofnet", "graphnet", "modularity"}
