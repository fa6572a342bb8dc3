import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from omicweave.stats.resampling import compute_permutation_p_value, draw_group_permutations


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 8), min_size=1, max_size=30))
def test_permutations_preserve_groups(groups):
    groups = np.array(groups)
    for order in draw_group_permutations(groups, 5, np.random.default_rng(0)):
        assert sorted(order) == list(range(len(groups)))
        permuted = groups[order]
        np.testing.assert_array_equal(permuted[:, None] == permuted, groups[:, None] == groups)


def test_all_group_preserving_permutations_occur():
    orders = draw_group_permutations(np.array([5, 7, 5, 7, 1]), 200, np.random.default_rng(0))
    assert len(np.unique(orders, axis=0)) == 2 * 2 * 2


def test_tied_or_nan_permutations_count_as_exceedances():
    assert compute_permutation_p_value(1.0, np.array([0, 1, np.nan])) == 3 / 4
