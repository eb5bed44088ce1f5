import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from griffin_serve.kernels.matmul import matmul, take_rows
from griffin_serve.kernels.matmul_cpu import (
    Panels,
    instruction_sets,
    jax_panel_matmul,
    native_panel_matmul,
    pack_panels,
)

native = jax.jit(native_panel_matmul, static_argnums=3)


def operands(tokens, blocks, out, inputs):
    rng = np.random.default_rng(0)
    weight = (rng.standard_normal((blocks, out, inputs)) / inputs**0.5).astype(jnp.bfloat16)
    x = rng.standard_normal((tokens, blocks * inputs), np.float32)
    return x, weight, Panels(jnp.asarray(pack_panels(weight)), out)


def in_float64(x, weight):
    blocks = x.astype(float).reshape(len(x), len(weight), -1)
    return np.einsum("tbi,boi->tbo", blocks, weight.astype(float)).reshape(len(x), -1)


def test_the_kernel_was_built():
    assert instruction_sets()


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 300), st.integers(1, 70))
@example(250, 2, 515, 600)  # Enough for several threads and groups of tiles.
def test_kernel_and_twin_equal_numpy(tokens, blocks, out, inputs):
    x, weight, panels = operands(tokens, blocks, out, inputs)
    live = np.arange(tokens) % 5 != 3
    expected = in_float64(x, weight) * live[:, None]
    x[~live] = np.nan
    np.testing.assert_allclose(jax.jit(jax_panel_matmul)(x, panels, live), expected, atol=1e-5)
    for name in instruction_sets():
        np.testing.assert_allclose(native(x, panels, live, name), expected, atol=1e-5)


@pytest.mark.parametrize("name", instruction_sets())
def test_a_token_does_not_depend_on_its_neighbours(name):
    x, _, panels = operands(30, 1, 200, 300)
    together = np.asarray(native(x, panels, np.ones(30, bool), name))
    for count in range(30):  # Every size of tile, and no token at all.
        some = np.asarray(native(x, panels, np.arange(30) < count, name))
        np.testing.assert_array_equal(some[:count], together[:count])
        assert not some[count:].any()


def test_shapes_that_disagree_are_refused():
    x, _, panels = operands(2, 1, 40, 30)
    with pytest.raises(Exception, match="do not agree"):
        native(x[:, 1:], panels, np.ones(2, bool), instruction_sets()[0]).block_until_ready()


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_plain_arrays_equal_numpy(blocks, dtype):
    x, weight, _ = operands(5, blocks, 7, 9)
    product = matmul(x, jnp.asarray(weight, dtype), np.ones(5, bool))
    np.testing.assert_allclose(product, in_float64(x.astype(dtype), weight), atol=1e-5)


def test_rows_come_back_out_of_panels():
    _, weight, panels = operands(1, 1, 70, 9)
    rows = np.array([[0, 31], [32, 69]])
    np.testing.assert_array_equal(take_rows(panels, rows), weight[0, rows].astype(np.float32))
