"""Tests common to all neural network predictors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.utils.estimator_checks import check_estimator

from omicweave.core.errors import UserError
from omicweave.core.layer import Layer
from omicweave.core.storage import store
from omicweave.evaluation.metrics import PRIMARY_METRIC, score_predictions
from omicweave.models.neural.baselines import MLP
from omicweave.models.weave.estimator import JointNetwork
from omicweave.parameters.neural import JointNetworkParameters, MLPParameters
from tests.models.helpers import EXPECTED_FAILED_CHECKS, make_fast_networks
from tests.toy import CAUSAL_FEATURES, make_toy_cohort, make_toy_prior

NETWORK_NAMES = list(make_fast_networks(make_toy_prior()))
MIN_PRIMARY_METRIC = {"binary": 0.7, "multiclass": 0.62, "continuous": 0.2, "survival": 0.65}


def make_network(name, epochs=3, prior=None):
    return make_fast_networks(prior or make_toy_prior(), epochs)[name]


def modify_layer_values(cohort, name, modify):
    layer = cohort.layers[name]
    values = layer.read()
    modify(values)
    modified_layer = Layer.from_array(values, layer.role, layer.features)
    return replace(cohort, layers=cohort.layers | {name: modified_layer})


@pytest.mark.parametrize("name", [name for name in NETWORK_NAMES if name != "rewired"])
@pytest.mark.parametrize("kind", MIN_PRIMARY_METRIC)
def test_learns_causal_features(name, kind):
    model = make_network(name, 10).fit(make_toy_cohort(400, kind, missing=0.1))
    test_cohort = make_toy_cohort(300, kind, missing=0.1, seed=1)
    metrics = score_predictions(test_cohort.target, model.predict_outcome(test_cohort))
    assert metrics[PRIMARY_METRIC[kind]] > MIN_PRIMARY_METRIC[kind]
    table = model.compute_feature_importances(test_cohort).set_index("feature")
    assert table["score"].idxmax() in CAUSAL_FEATURES["protein"] + CAUSAL_FEATURES["rna"]
    expected = [0, 0] if kind == "multiclass" else [1, -1]
    assert table.loc[CAUSAL_FEATURES["protein"], "direction"].tolist() == expected


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_loaded_model_prediction_invariance(name, tmp_path):
    """Predictions are invariant to serialization, batching and how a layer is marked missing."""
    cohort = make_toy_cohort(80)
    model = make_network(name).fit(cohort)
    store.save(model, tmp_path / "model")
    loaded = store.load(tmp_path / "model")
    expected = model.predict_outcome(cohort)
    np.testing.assert_array_equal(loaded.predict_outcome(cohort), expected)
    np.testing.assert_allclose(loaded.predict_outcome(cohort.take([7])), expected[[7]], atol=1e-5)
    reduced_cohort = replace(
        cohort, layers={n: v for n, v in cohort.layers.items() if n != "protein"}
    )
    masked_predictions = loaded.predict_outcome(cohort.mask_layers(["protein"]))
    np.testing.assert_array_equal(loaded.predict_outcome(reduced_cohort), masked_predictions)
    assert np.isfinite(masked_predictions).all()
    assert not np.allclose(masked_predictions, expected)


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_degenerate_features_have_zero_weight(name):
    def make_degenerate(values):
        values[:, 0] = np.where(np.isnan(values[:, 0]), np.nan, 5)
        values[:, 1] = np.nan

    test_cohort = make_toy_cohort(80, seed=1)
    model = make_network(name).fit(
        modify_layer_values(make_toy_cohort(120), "protein", make_degenerate)
    )
    table = model.compute_feature_importances(test_cohort).set_index("feature")
    assert (table["score"].reindex(["protein0", "protein1"], fill_value=0) == 0).all()
    shifted_cohort = modify_layer_values(
        test_cohort, "protein", lambda values: np.add.at(values, np.s_[:, :2], 100)
    )
    np.testing.assert_array_equal(
        model.predict_outcome(shifted_cohort), model.predict_outcome(test_cohort)
    )
    for member in getattr(model, "networks_", []):
        masked_network = member.network.mask_inputs(member.encoder.unused_mask)
        np.testing.assert_array_equal(masked_network.parameters, member.network.parameters)


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_layer_missing_in_training_is_ignored(name):
    model = make_network(name).fit(make_toy_cohort(80).mask_layers(["rna"]))
    test_cohort = make_toy_cohort(40, seed=1)
    masked_predictions = model.predict_outcome(test_cohort.mask_layers(["rna"]))
    np.testing.assert_allclose(model.predict_outcome(test_cohort), masked_predictions, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in NETWORK_NAMES if name != "rewired"])
def test_covariates_are_used(name):
    def make_cohort(seed):
        null_cohort = make_toy_cohort(300, effect=0, missing=0.1, seed=seed)
        age = 3 * null_cohort.target.values + np.random.default_rng(seed + 9).standard_normal(300)
        return replace(
            null_cohort, covariates=pd.DataFrame({"age": age}, index=null_cohort.subjects)
        )

    test_cohort = make_cohort(1)
    predicted = make_network(name, 8).fit(make_cohort(0)).predict_outcome(test_cohort)
    assert roc_auc_score(test_cohort.target.values, predicted) > 0.85


@pytest.mark.parametrize("name", ["transfuse", "mlp", "joint"])
def test_fit_batch_matches_individual_fits(name):
    cohorts = [make_toy_cohort(n, seed=n) for n in (90, 140)]
    predictors = [clone(make_network(name)) for _ in cohorts]
    type(predictors[0]).fit_batch(predictors, cohorts)
    for model, cohort in zip(predictors, cohorts, strict=True):
        expected = make_network(name).fit(cohort).predict_outcome(cohort)
        np.testing.assert_allclose(model.predict_outcome(cohort), expected, atol=1e-5)


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_tensors_use_requested_device(name):
    cohort = make_toy_cohort(80)
    expected = make_network(name).fit(cohort).compute_feature_importances(cohort)
    with torch.device("meta"):  # tensors created on the default device have no data
        table = make_network(name).fit(cohort).compute_feature_importances(cohort)
    pd.testing.assert_frame_equal(table, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_gpu_matches_cpu(name):
    cohort = make_toy_cohort(120)
    cpu_model, gpu_model = (
        make_network(name).set_params(device=d).fit(cohort) for d in ("cpu", "cuda")
    )
    expected = cpu_model.predict_outcome(cohort)
    np.testing.assert_allclose(gpu_model.predict_outcome(cohort), expected, atol=0.01)
    expected = cpu_model.compute_feature_importances(cohort)["score"]
    np.testing.assert_allclose(
        gpu_model.compute_feature_importances(cohort)["score"], expected, atol=0.01
    )


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_unavailable_gpu_raises_user_error(name):
    with pytest.raises(UserError, match=r"compute\.device is 'cuda:99'"):
        make_network(name).set_params(device="cuda:99").fit(make_toy_cohort(60))


@pytest.mark.parametrize("use_prior", [True, False])
def test_joint_network_learns_high_dimensional_layer_outside_prior(use_prior):
    def make_cohort(seed):
        null_cohort = make_toy_cohort(300, effect=0, seed=seed)
        values = np.random.default_rng(seed + 9).standard_normal((300, 400))
        values[:, 333] += 2 * null_cohort.target.values
        values[::4] = np.nan
        return replace(
            null_cohort, layers=null_cohort.layers | {"vbm": Layer.from_array(values, "phenotype")}
        )

    parameters = JointNetworkParameters(members=2, max_features=25, learning_rate=0.005, hidden=16)
    model = JointNetwork(make_toy_prior() if use_prior else None, parameters).fit(make_cohort(0))
    test_cohort = make_cohort(1)
    assert roc_auc_score(test_cohort.target.values, model.predict_outcome(test_cohort)) > 0.72
    assert (
        model.compute_feature_importances(test_cohort).nlargest(1, "score")["feature"].item()
        == "x333"
    )


def test_mlp_matches_scikit_learn_on_xor():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((900, 4))
    labels = values[:, 0] * values[:, 1] > 0
    mlp = MLP(MLPParameters(learning_rate=0.01, l1=0, dropout=0, epochs=20))
    reference = MLPClassifier((64, 16), learning_rate_init=0.01, random_state=0)
    scores = [
        m.fit(values[:600], labels[:600]).score(values[600:], labels[600:])
        for m in (mlp, reference)
    ]
    assert scores[0] > max(0.9, scores[1] - 0.03)


@pytest.mark.parametrize("name", ["mlp", "mogonet", "joint"])
def test_accepts_degenerate_layers_with_unlabelled_subjects(name):
    cohort = make_toy_cohort(60)
    layers = {
        "constant": Layer.from_array(np.full((60, 1), 5.0), "phenotype"),
        "single": cohort.layers["protein"].select_features([0]),
    }
    labels = np.where(np.arange(60) % 3, cohort.target.values, np.nan)
    cohort = replace(
        cohort, layers=cohort.layers | layers, outcome=replace(cohort.target, values=labels)
    )
    assert np.isfinite(make_network(name).fit(cohort).predict_outcome(cohort)).all()


@pytest.mark.verify
@pytest.mark.parametrize("name", ["mlp", "mogonet", "joint"])
def test_scikit_learn_estimator_checks(name):
    predictor = make_network(name, 10).set_params(**{"prior": None} if name == "joint" else {})
    checks = check_estimator(predictor, expected_failed_checks=EXPECTED_FAILED_CHECKS, on_skip=None)
    assert len(checks) > 40
