import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from griffin_serve.kernels.masses import masses_above
from tests.support.kernel_versions import VERSIONS, on_version


@pytest.mark.native
@settings(max_examples=8)
@given(st.integers(1, 9), st.integers(1, 70))
@example(100, 512)  # Enough for several threads.
def test_kernel_and_twin_equal_numpy(blocks, size):
    logits = np.random.default_rng(0).normal(0, 8, (5, blocks, size)).astype("f4")
    logits[:, 1::2, ::3] = -np.inf
    peak = logits.max((1, 2))
    floor = np.float32([-np.inf, logits[1, 0, 0], peak[2], -np.inf, 0])
    temperature = np.float32([1, 0.7, 1, 1e-5, np.inf])
    expected = np.zeros((5, blocks))
    for row, block in np.ndindex(expected.shape):
        above = logits[row, block][logits[row, block] > floor[row]].astype(float)
        expected[row, block] = np.exp((above - peak[row]) / temperature[row]).sum()
    for version in [None, *VERSIONS]:
        masses = on_version(version, masses_above)(logits, floor, peak, temperature)
        np.testing.assert_allclose(masses, expected, rtol=2e-5, atol=1e-30, err_msg=str(version))
        np.testing.assert_array_equal(masses[4], expected[4])  # Top-k relies on exact counts.
