import numpy as np
import pytest

from omicweave.core.splitting import make_inner_splits
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.significance import compute_out_of_fold_p_values, permutation_test
from tests.evaluation.helpers import CovariancePredictor, make_null_family_cohort, make_splits
from tests.toy import make_toy_cohort


def test_p_values_are_valid_in_null_cohorts_with_families():
    p_values = []
    for seed in range(200):
        cohort = make_null_family_cohort(seed)
        splits = make_splits(cohort, folds=3, seed=seed)
        runs = cross_validate({"ridge": CovariancePredictor()}, cohort, splits)
        p_values.append(compute_out_of_fold_p_values(runs, cohort, 199, seed)["ridge"])
        training = cohort.take(splits[0].train)
        for train, validation in make_inner_splits(training, 3, seed):
            assert set(training.groups[train]).isdisjoint(training.groups[validation])
    assert min(p_values) > 0
    assert np.mean(np.array(p_values) < 0.05) <= 0.09


@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_permutation_test_reaches_minimum_p_value_with_signal(kind):
    observed, p_value = permutation_test(
        CovariancePredictor(), make_toy_cohort(kind=kind), 3, permutations=19
    )
    assert observed > 0.3
    assert p_value == 1 / 20
