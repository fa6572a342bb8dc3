from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.models.weave.estimator import Weave
from omicweave.models.weave.offsets import MissingnessOffsets
from omicweave.parameters.models import WeaveParameters
from omicweave.stats.likelihoods import Link

FAST_PARAMETERS = WeaveParameters(inner_folds=3, network=None)


def make_cohort(values):
    """Make one single-feature layer per column."""
    layers = {
        f"l{j}": Layer.from_array(column[:, None], "gene") for j, column in enumerate(values.T)
    }
    return Cohort(pd.RangeIndex(len(values)), layers)


def read_imputed_values(cohort, names):
    columns = [cohort.layers[name].read()[:, 0] for name in names]
    return np.nan_to_num(columns)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_offsets_preserve_mean_prediction(kind):
    cohort, link = make_cohort(np.random.default_rng(0).standard_normal((100, 3))), Link(kind, 5, 2)
    link = link if kind == "continuous" else Link(kind)

    def compute_scores(subjects):
        x0, x1, x2 = read_imputed_values(subjects, cohort.layers)
        rows = [x0**2 + np.abs(x1 * x2) - 2, x1**2 - 1, x2]
        return np.array(rows if kind == "multiclass" else rows[:1])

    offsets = MissingnessOffsets.fit(cohort, list(cohort.layers), compute_scores, link, 0)
    assert not offsets.compute_offsets(cohort).any()
    expected = link.to_predictions(compute_scores(cohort).T).mean(axis=0)
    for masked_layers in (["l0"], ["l1", "l2"], ["l0", "l1", "l2"]):
        masked = cohort.mask_layers(masked_layers)
        raw_bias, corrected_bias = (
            np.abs(
                link.to_predictions((compute_scores(masked) + shift).T).mean(axis=0) - expected
            ).max()
            for shift in (0, offsets.compute_offsets(masked))
        )
        assert raw_bias > 0.05
        assert corrected_bias < raw_bias / 10


def fit_quadratic_offsets(cohort):
    def sum_squares(subjects):
        return (read_imputed_values(subjects, cohort.layers) ** 2).sum(axis=0, keepdims=True)

    return MissingnessOffsets.fit(cohort, list(cohort.layers), sum_squares, Link("continuous"), 0)


def test_unsampled_patterns_are_interpolated():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((100, 9)) * rng.uniform(0.5, 1.5, 9)
    cohort = make_cohort(values)
    offsets = fit_quadratic_offsets(cohort)
    missing_mask = rng.random(values.shape) < 0.5
    actual = offsets.compute_offsets(make_cohort(np.where(missing_mask, np.nan, values)))[0]
    assert actual == pytest.approx(missing_mask @ (values**2).mean(axis=0), rel=0.15, abs=0.1)


def test_frequently_missing_layer_gets_no_offset():
    values = np.ones((400, 4))
    values[:200, 0] = np.nan
    offsets = fit_quadratic_offsets(make_cohort(values))
    missing_mask = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]], bool)
    actual = offsets.compute_offsets(make_cohort(np.where(missing_mask, np.nan, 1)))[0]
    assert actual == pytest.approx([0, 1, 1, 0], abs=0.15)


def test_rare_layer_subjects_do_not_determine_offset():
    values = np.ones((200, 3))
    values[:2, 0], values[2:, 2] = 10, np.nan
    offsets = fit_quadratic_offsets(make_cohort(values))
    assert offsets.compute_offsets(make_cohort(np.array([[np.nan, 1, 1]])))[0, 0] < 3


def test_disjoint_layers_get_negligible_offset():
    cohort = make_cohort(np.where(np.eye(3, dtype=bool), 1.0, np.nan).repeat(30, axis=0))
    assert fit_quadratic_offsets(cohort).compute_offsets(cohort) == pytest.approx(0, abs=0.15)


def test_constant_layer_does_not_affect_predictions():
    values = np.random.default_rng(0).standard_normal((100, 3)) * [1, 1, 0]
    cohort = replace(make_cohort(values), outcome=Outcome("continuous", values[:, 0] ** 2))
    weave = Weave(parameters=FAST_PARAMETERS).fit(cohort)
    with_layer, without_layer = (
        weave.predict(cohort.mask_layers(names)) for names in (["l0"], ["l0", "l2"])
    )
    assert np.array_equal(with_layer, without_layer)


def test_weave_preserves_prevalence_with_masked_nonlinear_layer():
    values = np.random.default_rng(0).standard_normal((1300, 2))
    cases = Outcome("binary", (np.abs(values[:, 0]) > 0.85) * 1.0, ("no", "yes"))
    cohort = replace(make_cohort(values), outcome=cases)
    train, test = cohort.take(np.arange(300)), cohort.take(np.arange(300, 1300)).mask_layers(["l0"])
    weave = Weave(parameters=FAST_PARAMETERS).fit(train)
    assert weave.predict_outcome(test).mean() == pytest.approx(train.target.values.mean(), abs=0.04)
    weave.offsets_ = None
    assert weave.predict_outcome(test).mean() < 0.1
