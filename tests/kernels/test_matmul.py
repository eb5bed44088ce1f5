import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from griffin_serve.kernels.matmul import matmuls, take_rows
from tests.support.kernel_versions import VERSIONS, on_version
from tests.support.matrices import EXMY, code_values, random_matrix
from tests.support.tpu_or_interpreter import tpu_or_interpreter

each_version = pytest.mark.parametrize("version", VERSIONS)


def tokens_for(count, width):
    return np.random.default_rng(1).standard_normal((count, width), np.float32)


def in_float64(x, values):
    blocks = x.astype(float).reshape(len(x), len(values), -1)
    return np.einsum("tbi,boi->tbo", blocks, values).reshape(len(x), -1)


def on_the_int8_grid(x):
    """Tokens that rounding leaves alone, so that no tie can fall two ways."""
    steps = np.round(np.clip(x * 40, -63, 63))
    steps[:, ::32], steps[:, 1::32] = 127, -abs(steps[:, 1::32])  # No pair's sum is larger.
    group_scales = 2.0 ** -(6 + np.arange(x.shape[1]) // 32 % 3)
    return (steps * group_scales).astype(np.float32)


def check_every_version(name, tokens, shape):
    """Two matrices at once, with some tokens that are not live."""
    blocks, out, inputs = shape
    pairs = [random_matrix(size, name) for size in (shape, (blocks, out // 2 + 1, inputs))]
    x, live = tokens_for(tokens, blocks * inputs), np.arange(tokens) % 5 != 3
    exact = x
    if name.startswith("int"):
        exact = on_the_int8_grid(x)
        x = exact * np.float32(1 - 0.003 * (np.arange(inputs) % 2))  # Under half a step off.
    expected = [in_float64(exact, values) * live[:, None] for _, values in pairs]
    x[~live] = np.nan
    for version in [None, *VERSIONS]:
        products = on_version(version, matmuls)(x, [matrix for matrix, _ in pairs], live)
        for product, reference in zip(products, expected, strict=True):
            np.testing.assert_allclose(product, reference, atol=1e-5, err_msg=str(version))


def test_the_kernels_were_built():
    assert VERSIONS


@pytest.mark.native
@settings(max_examples=12)
@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 300), st.integers(1, 70))
@example(130, 2, 515, 300)  # Enough for several threads and groups of tiles.
def test_bfloat16_kernel_and_twin_equal_numpy(tokens, blocks, out, inputs):
    check_every_version("bfloat16", tokens, (blocks, out, inputs))


@pytest.mark.native
@pytest.mark.parametrize("name", ["int8", "int4", "e3m3"])
@settings(max_examples=5)
@given(st.integers(1, 30), st.integers(1, 300), st.integers(1, 140))
@example(70, 515, 300)
def test_quantized_kernel_and_twin_equal_numpy(name, tokens, out, inputs):
    check_every_version(name, tokens, (1, out, inputs))


@pytest.mark.native
@pytest.mark.parametrize("name", EXMY)
def test_every_exmy_format_is_unpacked_exactly(name):
    matrix, values = random_matrix((1, 40, 64), name)
    for version in VERSIONS:
        (rows,) = on_version(version, matmuls)(np.eye(64, dtype="f4"), [matrix], np.ones(64, bool))
        np.testing.assert_allclose(rows.T, values[0], rtol=1e-7, atol=2e-38)


@pytest.mark.native
@each_version
@pytest.mark.parametrize("name", ["bfloat16", "int8", "int4", "e2m2"])
def test_a_token_does_not_depend_on_its_neighbours(name, version):
    x, (matrix, _) = tokens_for(26, 300), random_matrix((1, 200, 300), name)
    multiply = on_version(version, lambda live: matmuls(x, [matrix], live)[0])
    together = np.asarray(multiply(np.ones(26, bool)))
    for count in range(14):  # Every size of tile, and no token at all.
        some = np.asarray(multiply(np.arange(26) < count))
        np.testing.assert_array_equal(some[:count], together[:count])
        assert not some[count:].any()


@pytest.mark.native
@each_version
def test_an_outlier_costs_only_its_group_and_a_nan_only_its_token(version):
    x, (matrix, values) = tokens_for(3, 256), random_matrix((1, 32, 256), "int8")
    x[0, :32], x[0, 5], x[1, 7] = 0, 1000, np.nan
    (product,) = on_version(version, matmuls)(x, [matrix], np.ones(3, bool))
    np.testing.assert_allclose(product, in_float64(x, values), atol=0.02)


@pytest.mark.native
@pytest.mark.parametrize("name", ["int8", "int4"])
def test_the_largest_products_do_not_overflow(name):
    matrix, values = random_matrix((1, 32, 64), name)
    matrix.codes[:], matrix.scales[:] = 0xFFFFFFFF, np.array(1, jnp.bfloat16).view("u2")
    pairs = [(1, 1), (-1, -1), (1, -1), (1, 0), (1, 0.01), (63.5, 63.5), (-100.5, -26.5)]
    x = np.tile(np.float32(pairs), 32)
    expected = in_float64(x, np.full_like(values, code_values(name).max()))
    for version in [None, *VERSIONS]:
        (product,) = on_version(version, matmuls)(x, [matrix], np.ones(len(x), bool))
        np.testing.assert_allclose(product, expected, rtol=0.01, atol=1e-3, err_msg=str(version))


def test_shapes_that_disagree_are_refused():
    matrix, _ = random_matrix((1, 40, 30), "bfloat16")
    with pytest.raises(Exception, match="do not agree"):
        jax.block_until_ready(matmuls(tokens_for(2, 29), [matrix], np.ones(2, bool)))


@pytest.mark.device
@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_plain_arrays_equal_numpy(blocks, name):
    x, (matrix, values) = tokens_for(5, blocks * 9), random_matrix((blocks, 7, 9), name, "gpu")
    (product,) = matmuls(x, [jnp.asarray(matrix)], np.ones(5, bool))
    np.testing.assert_allclose(product, in_float64(x.astype(matrix.dtype), values), atol=1e-5)


@pytest.mark.device
@pytest.mark.parametrize("name", ["int8", "int4", "e4m2"])
@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_an_accelerators_quantized_product_equals_numpy(name, platform):
    x, (matrix, values) = tokens_for(5, 600), random_matrix((1, 800, 600), name, platform)
    with tpu_or_interpreter():
        (product,) = jax.jit(matmuls)(x, [matrix], np.ones(5, bool))
    if platform == "gpu" or jax.default_backend() == "tpu":  # The interpreter does not round them.
        values = values.astype(jnp.bfloat16).astype(float)
    expected = in_float64(x.astype(jnp.bfloat16), values)
    np.testing.assert_allclose(product, expected, atol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ["bfloat16", "int4", "e3m3"])
def test_rows_come_back_out_of_each_layout(name, platform):
    matrix, values = random_matrix((1, 70, 41), name, platform)
    rows = np.array([[0, 31], [32, 69]])
    np.testing.assert_array_equal(jax.jit(take_rows)(matrix, rows), values[0, rows])
