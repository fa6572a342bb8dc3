from dataclasses import replace

import numpy as np
import pytest

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.evaluation.cross_validation import (
    build_layer_ablations,
    cross_validate,
    cross_validate_and_fit,
)
from omicweave.parameters.evaluation import EvaluationParameters
from tests.evaluation.helpers import CovariancePredictor, make_splits
from tests.toy import make_toy_cohort

COHORT = make_toy_cohort()
SPLITS = make_splits(COHORT)


class BatchPredictor(CovariancePredictor):
    supports_batch_fit = True


class SkippedPredictor(CovariancePredictor):
    def get_skip_reason(self, cohort):
        return "It has no prior."


class RandomPredictor(CovariancePredictor):
    def __init__(self, gain=1.0, seed=0):
        self.gain, self.seed = gain, seed

    def _predict(self, cohort):
        return np.full((len(cohort), 1), np.random.default_rng(self.seed).random())


def fit_predict(train, test, gain=1.0, masked_layers=()):
    model = CovariancePredictor(gain).fit(COHORT.take(train))
    return model.predict_outcome(COHORT.take(test).mask_layers(masked_layers))


@pytest.mark.parametrize("predictor_class", [CovariancePredictor, BatchPredictor])
def test_predictor_sequence_maps_to_splits(predictor_class):
    predictors = {f"m{j}": [predictor_class(gain=j + k) for k in range(5)] for j in range(8)}
    runs = cross_validate(predictors, COHORT, SPLITS)
    for j, run in enumerate(runs.values()):
        for k, (fold, split) in enumerate(zip(run.folds, SPLITS, strict=True)):
            np.testing.assert_array_equal(
                fold.predicted, fit_predict(split.train, split.test, j + k)
            )
    assert not hasattr(predictors["m0"][0], "weights_")


def test_seed_is_derived_per_split_except_for_final_fit():
    splits = SPLITS + [replace(split, repeat=1) for split in SPLITS]
    predictors = {
        "seed_3": RandomPredictor(seed=3),
        "seed_3_rerun": RandomPredictor(seed=3),
        "seed_4": RandomPredictor(seed=4),
    }
    runs, models = cross_validate_and_fit(predictors, predictors, COHORT, splits)
    seed_3, seed_3_rerun, seed_4 = (
        [fold.predicted[0, 0] for fold in run.folds] for run in runs.values()
    )
    assert seed_3 == seed_3_rerun
    assert len({*seed_3, *seed_4}) == 2 * len(splits)
    assert models["seed_3"].seed == predictors["seed_3"].seed == 3


def test_complete_case_training_predicts_all_subjects():
    predictors = {"ridge": CovariancePredictor()}
    complete_case = cross_validate(predictors, COHORT, SPLITS, train_on="complete")["ridge"]
    refitted = cross_validate(predictors, COHORT, SPLITS, refit_on_complete=["ridge"])["ridge"]
    train, test = SPLITS[0].train, SPLITS[0].test
    expected = fit_predict(train[COHORT.complete_mask[train]], test)
    np.testing.assert_array_equal(complete_case.folds[0].predicted, expected)
    np.testing.assert_array_equal(refitted.complete_case_folds[0].predicted, expected)
    np.testing.assert_array_equal(refitted.folds[0].predicted, fit_predict(train, test))


def test_skipped_methods_report_reason():
    predictors = {
        "lasso": CovariancePredictor(),
        "ridge": CovariancePredictor(),
        "graphnet": SkippedPredictor(),
    }
    runs, models = cross_validate_and_fit(
        predictors, predictors, COHORT, SPLITS, methods=["lasso", "graphnet"]
    )
    assert "evaluation.methods" in runs["ridge"].reason
    assert runs["graphnet"] == models["graphnet"] == Skipped("It has no prior.")
    assert models["lasso"].training_subjects_ == set(COHORT.subjects)
    incomplete = cross_validate(
        predictors, COHORT.mask_layers(["dna"]), SPLITS, train_on="complete"
    )
    assert "too few complete cases" in incomplete["lasso"].reason
    unlabelled = cross_validate(predictors, replace(COHORT, outcome=None), SPLITS)
    assert "no outcome" in unlabelled["lasso"].reason


def test_three_layers_yield_six_ablations(tmp_path):
    store.save(cross_validate({"weave": CovariancePredictor()}, COHORT, SPLITS), tmp_path / "runs")
    fold = store.load(tmp_path / "runs")["weave"].folds[0]
    assert len(fold.ablation_predictions) == 6
    expected = fit_predict(fold.split.train, fold.split.test, masked_layers=["dna", "protein"])
    np.testing.assert_array_equal(fold.ablation_predictions["only rna"], expected)
    assert list(build_layer_ablations(["a", "b"])) == ["only a", "only b"]
    assert not build_layer_ablations(["a"])


def test_non_finite_predictions_raise():
    with pytest.raises(UserError, match="lasso returned non-finite predictions"):
        cross_validate({"lasso": CovariancePredictor(np.nan)}, COHORT, SPLITS)


def test_unknown_method_name_raises():
    EvaluationParameters(methods=["lasso", "svm"]).validate_methods(["svm"])
    with pytest.raises(UserError, match=r"evaluation\.methods: .*'laso'.*lasso"):
        EvaluationParameters(methods=["laso"]).validate_methods()
