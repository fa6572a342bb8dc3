"""On a degenerate cohort, each network either fits or returns a skip reason."""

from dataclasses import replace

import numpy as np
import pytest

from omicweave.core.cohort import Outcome
from tests.models.helpers import make_fast_networks
from tests.toy import make_toy_cohort, make_toy_prior

SUBJECT_COUNT = 60
COMPLETE_CASE_METHODS = {"transfuse", "transfuse_scratch"}


def make_incomplete_cohort():
    cohort = make_toy_cohort(4 * SUBJECT_COUNT, missing=0.4)
    return cohort.take(~cohort.observed_mask.all(axis=1))


def make_cohort_from_layers(*names, features=slice(None)):
    cohort = make_toy_cohort(SUBJECT_COUNT)
    layers = {name: cohort.layers[name].select_features(features) for name in names}
    return replace(cohort, layers=layers)


def make_cohort_from_outcome(*arguments, **options):
    return replace(
        make_toy_cohort(SUBJECT_COUNT, missing=0.15), outcome=Outcome(*arguments, **options)
    )


def make_indicator(positive_count):
    return (np.arange(SUBJECT_COUNT) < positive_count).astype(float)


COHORT_FACTORIES = {
    "all_complete": lambda: make_toy_cohort(SUBJECT_COUNT, missing=0),
    "all_incomplete": make_incomplete_cohort,
    "two_roles": lambda: make_cohort_from_layers("dna", "protein"),
    "single_feature": lambda: make_cohort_from_layers("rna", features=[2]),
    "single_case": lambda: make_cohort_from_outcome("binary", make_indicator(1), ("no", "yes")),
    "empty_class": lambda: make_cohort_from_outcome(
        "multiclass", 2 * make_indicator(20), ("a", "b", "c")
    ),
    "constant_outcome": lambda: make_cohort_from_outcome("continuous", np.ones(SUBJECT_COUNT)),
    "two_tied_events": lambda: make_cohort_from_outcome(
        "survival", 1 + make_indicator(30), events=make_indicator(2)
    ),
    "single_group": lambda: replace(
        make_toy_cohort(SUBJECT_COUNT), groups=np.zeros(SUBJECT_COUNT, int)
    ),
    "two_groups": lambda: replace(
        make_toy_cohort(SUBJECT_COUNT), groups=np.arange(SUBJECT_COUNT) % 2
    ),
}


@pytest.mark.parametrize("case", COHORT_FACTORIES)
def test_degenerate_cohort_is_fitted_or_skipped(case):
    cohort, networks = COHORT_FACTORIES[case](), make_fast_networks(make_toy_prior(), 1)
    del networks["rewired"]
    skipped_names = {name for name, network in networks.items() if network.get_skip_reason(cohort)}
    assert skipped_names == (COMPLETE_CASE_METHODS if case == "all_incomplete" else set())
    for name in sorted(networks.keys() - skipped_names):
        model = networks[name].fit(cohort)
        assert np.isfinite(model.predict_outcome(cohort)).all(), name
        assert np.isfinite(model.compute_feature_importances(cohort)["score"]).all(), name
