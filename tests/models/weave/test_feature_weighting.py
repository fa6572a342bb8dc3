from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.splitting import make_inner_splits
from omicweave.models.tuning import InnerCVDesign
from omicweave.models.weave.feature_weighting import (
    build_weighted_candidates,
    estimate_shrunken_effects,
)
from omicweave.parameters.models import TuningParameters

N_SAMPLES = 600
AGE, LINEAR, U_SHAPED, WEAK = 0, 1, 2, 201


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    X_a, X_b = rng.standard_normal((N_SAMPLES, 200)), rng.standard_normal((N_SAMPLES, 200))
    y = X_a[:, 0] + 1.5 * np.abs(X_a[:, 1]) + 0.4 * X_b[:, 0] + 0.5 * rng.standard_normal(N_SAMPLES)
    layers = {"a": Layer.from_array(X_a, "gene"), "b": Layer.from_array(X_b, "protein")}
    ages = pd.DataFrame({"age": rng.normal(70, 5, N_SAMPLES)})
    return Cohort(pd.RangeIndex(N_SAMPLES), layers, Outcome("continuous", y), ages)


def test_shrinkage_suppresses_only_null_features(cohort):
    design = InnerCVDesign.from_cohort(cohort, TuningParameters(), 0)
    effects = estimate_shrunken_effects(design, design.score_statistics)[-1]
    statistics = design.score_statistics[-1]
    assert effects[[LINEAR, WEAK]] == pytest.approx(statistics[[LINEAR, WEAK]], rel=0.15)
    null_indices = np.setdiff1d(np.arange(401), [AGE, LINEAR, U_SHAPED, WEAK])
    assert effects[null_indices].max() < statistics[null_indices].max() / 3


def test_candidate_weights_favour_informative_columns(cohort):
    design = InnerCVDesign.from_cohort(cohort, TuningParameters(), 0)
    repeats = np.bincount(build_weighted_candidates(design)[-1], minlength=401)
    assert set(np.argsort(-repeats)[:4]) == {AGE, LINEAR, U_SHAPED, WEAK}
    assert repeats[AGE] == repeats.max()
    squared_ratio = (design.score_statistics[-1, WEAK] / design.score_statistics[-1, LINEAR]) ** 2
    assert repeats[WEAK] / repeats[LINEAR] > 2 * squared_ratio


def test_candidates_are_invariant_to_held_out_labels(cohort, monkeypatch):
    splits = make_inner_splits(cohort, 5, 0)
    monkeypatch.setattr("omicweave.models.tuning.make_inner_splits", lambda *_: splits)
    labels, test_indices = cohort.target.values.copy(), splits[0][1]
    labels[test_indices] = labels[test_indices][::-1]
    permuted_cohort = replace(cohort, outcome=Outcome("continuous", labels))
    expected, actual = (
        build_weighted_candidates(InnerCVDesign.from_cohort(c, TuningParameters(), 0))
        for c in (cohort, permuted_cohort)
    )
    assert np.array_equal(expected[0], actual[0])
    assert not np.array_equal(expected[-1], actual[-1])
