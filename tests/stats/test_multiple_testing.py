import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from omicweave.stats.multiple_testing import adjust_p_values_bh


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_q_values_match_scipy(p_values):
    expected = false_discovery_control(p_values)
    np.testing.assert_allclose(adjust_p_values_bh(p_values), expected, atol=1e-300)


def test_nan_is_not_counted_as_test():
    np.testing.assert_allclose(adjust_p_values_bh([0.01, np.nan, 0.04]), [0.02, np.nan, 0.04])
    assert adjust_p_values_bh([]).shape == (0,)


def test_n_tests_sets_family_size():
    np.testing.assert_allclose(adjust_p_values_bh([0.01, 0.04], n_tests=10), [0.1, 0.2])
