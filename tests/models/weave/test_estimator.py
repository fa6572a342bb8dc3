from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.storage import store
from omicweave.evaluation.metrics import PRIMARY_METRIC, score_predictions
from omicweave.models.linear.estimators import Ridge, tune_marginal_regression
from omicweave.models.tuning import InnerCVDesign
from omicweave.models.weave import stacking
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.models import WeaveParameters
from tests.toy import CAUSAL_FEATURES, OUTCOME_KINDS, make_toy_cohort, make_toy_prior

FAST_PARAMETERS = WeaveParameters(inner_folds=3, network={"epochs": 15})
N_TRAIN = 233


@pytest.fixture(scope="module", params=OUTCOME_KINDS)
def weave_and_cohorts(request):
    cohort = make_toy_cohort(N_TRAIN + 1000, request.param)
    ages = np.random.default_rng(0).normal(70, 5, len(cohort))
    cohort = replace(cohort, covariates=pd.DataFrame({"age": ages}, index=cohort.subjects))
    train_mask = np.arange(len(cohort)) < N_TRAIN
    train, test = cohort.take(train_mask), cohort.take(~train_mask)
    return Weave(make_toy_prior(), FAST_PARAMETERS).fit(train), train, test


def test_weave_outperforms_ridge_on_sparse_signal(weave_and_cohorts):
    weave, train, test = weave_and_cohorts
    metrics, baseline = (
        score_predictions(test.target, m.predict_outcome(test)) for m in (weave, Ridge().fit(train))
    )
    assert metrics[PRIMARY_METRIC[test.target.kind]] > baseline[PRIMARY_METRIC[test.target.kind]]
    assert metrics.get("brier", 0) <= baseline.get("brier", 0)


def test_attributions_identify_causal_features(weave_and_cohorts):
    weave, _, test = weave_and_cohorts
    test = test.take(np.arange(100))
    expected = {*CAUSAL_FEATURES["rna"], *CAUSAL_FEATURES["protein"]}
    assert set(weave.compute_feature_importances(test).nlargest(4, "score")["feature"]) == expected
    top_rows = weave.get_top_contributions(test.mask_layers(["rna"]), 2)
    assert "rna" not in set(top_rows["layer"])
    assert top_rows["feature"].value_counts().index[0] in {"dna0", *CAUSAL_FEATURES["protein"]}


def test_contributions_sum_to_score(weave_and_cohorts):
    weave, _, test = weave_and_cohorts
    test = test.take(np.flatnonzero(test.complete_mask)[:30])
    row_sums = weave._compute_contributions(test, weave._transform_design(test)).sum(axis=1)
    assert np.ptp(weave._compute_scores(test) - row_sums, axis=1).max() < 0.15


def test_omitting_layer_equals_masking_layer(weave_and_cohorts):
    weave, _, test = weave_and_cohorts
    expected = weave.predict_outcome(test.mask_layers(["protein"]))
    other_layers = {name: layer for name, layer in test.layers.items() if name != "protein"}
    assert np.allclose(weave.predict_outcome(replace(test, layers=other_layers)), expected)


def test_prediction_is_independent_of_batch(weave_and_cohorts):
    weave, _, test = weave_and_cohorts
    test = test.mask_layers(["protein"])
    row_prediction = weave.predict_outcome(test.take(np.array([7])))
    assert np.allclose(row_prediction, weave.predict_outcome(test)[7], atol=1e-5)


def test_model_round_trips_without_subject_data(weave_and_cohorts, tmp_path):
    weave, train, test = weave_and_cohorts
    store.save(weave, tmp_path / "model")
    assert np.array_equal(store.load(tmp_path / "model").predict(test), weave.predict(test))
    saved_bytes = b"".join(path.read_bytes() for path in (tmp_path / "model").iterdir())
    assert train.subjects[0].encode() not in saved_bytes
    assert not any(N_TRAIN in array.shape for array in iter_arrays(weave))


def iter_arrays(value):
    if isinstance(value, np.ndarray | pd.DataFrame | pd.Index):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iter_arrays(item)
    elif isinstance(value, dict) or hasattr(value, "__dict__"):
        yield from iter_arrays(list((value if isinstance(value, dict) else vars(value)).values()))


def test_fit_is_invariant_to_layer_order():
    cohort = make_toy_cohort(100)
    reordered = replace(cohort, layers=dict(reversed(cohort.layers.items())))
    expected, actual = (
        Weave(make_toy_prior(), FAST_PARAMETERS).fit(c).predict_proba(c)
        for c in (cohort, reordered)
    )
    assert np.array_equal(expected, actual)


def test_weave_learns_u_shaped_effect():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((800, 200))
    y = np.abs(x[:, 0]) + 0.3 * rng.standard_normal(800) > 0.7
    weave = Weave(parameters=FAST_PARAMETERS).fit(x[:300], y[:300])
    assert weave.score(x[300:], y[300:]) > 0.75


@pytest.mark.parametrize("case", ["one feature", "constant", "empty layer", "three cases"])
def test_degenerate_cohorts_predict_prevalence(case):
    rng = np.random.default_rng(0)
    values = {"one feature": rng.random((30, 1)), "constant": np.full((30, 2), 5.0)}
    layers = {"a": Layer.from_array(values.get(case, rng.random((30, 8))), "gene")}
    if case == "empty layer":
        layers["b"] = layers["a"].mask_subjects()
    labels = np.arange(30) < (3 if case == "three cases" else 15)
    cohort = Cohort(pd.RangeIndex(30), layers, Outcome("binary", labels * 1.0, ("no", "yes")))
    predicted = Weave(parameters=FAST_PARAMETERS).fit(cohort).predict_outcome(cohort)
    assert predicted.mean() == pytest.approx(labels.mean(), abs=0.1)


def test_schema_contains_only_screened_features():
    parameters = WeaveParameters(inner_folds=2, max_features=3, network=None)
    weave = Weave(parameters=parameters).fit(make_toy_cohort(200, missing=0))
    schema_features = weave.schema_.layers["rna"].features.index
    assert set(CAUSAL_FEATURES["rna"]) <= set(schema_features)
    assert len(schema_features) <= 9


def test_marginal_coefficients_are_proportional_to_covariances():
    design = InnerCVDesign.from_cohort(make_toy_cohort(200, missing=0), FAST_PARAMETERS, 0)
    weights = tune_marginal_regression(design).model.coefficients[0]
    covariances = np.cov(design.design_transposed, design.likelihood.targets)[-1, :-1]
    assert np.corrcoef(weights, covariances)[0, 1] > 0.9999


def test_feature_selection_learners_are_downweighted_in_low_dimensions():
    learners = list(Weave(parameters=FAST_PARAMETERS).fit(make_toy_cohort(60)).stack_["learner"])
    low_dimensional, high_dimensional = (
        pd.Series(stacking.get_prior_weights(learners, n_features), learners)
        for n_features in (300, 10**9)
    )
    assert {*stacking.FEATURE_SELECTING_LEARNERS, *stacking.PRIOR_WEIGHTS} < set(learners)
    assert low_dimensional.filter(like="ridge on").sum() == pytest.approx(1)
    checked_learners = ["ridge", "forest", "guided kernel", "concave lasso"]
    assert low_dimensional[checked_learners].tolist() == [1, 3, 3, 1]
    assert high_dimensional[["guided kernel", "concave lasso"]].tolist() == pytest.approx([6, 2])
