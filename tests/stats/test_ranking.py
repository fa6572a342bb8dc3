import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from omicweave.stats.ranking import get_top_k_indices

TIED_VALUES = st.sampled_from([-np.inf, -1.5, 0.0, 1.0, 2.0, np.inf, np.nan])


@settings(derandomize=True, deadline=None)
@given(
    arrays(float, array_shapes(min_side=0, max_side=9), elements=TIED_VALUES), st.integers(0, 12)
)
def test_top_k_indices_match_stable_sort(values, count):
    expected = np.argsort(-values, kind="stable")[..., :count]
    np.testing.assert_array_equal(get_top_k_indices(values, count), expected, strict=True)
