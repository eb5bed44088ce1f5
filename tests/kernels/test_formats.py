import gguf
import jax
import ml_dtypes
import numpy as np
import pytest

from griffin_serve.config import WeightFormat
from griffin_serve.errors import ConfigError
from griffin_serve.kernels.formats import decode, encode, pack, unpack
from griffin_serve.kernels.rounding import quantize
from tests.support.matrices import EXMY, code_values, read_rows

WEIGHTS = np.random.default_rng(0).standard_t(6, (1, 50, 320)).astype(np.float32)


@pytest.mark.parametrize("name", ["int8", "int4", *EXMY])
def test_a_value_gets_its_nearest_code(name):
    format, table = WeightFormat.parse(name), code_values(name)
    assert str(format) == name
    values = np.float32(np.outer(np.resize(table, 256), [0.7, 0.97, 1, 1.2, 3]).ravel())
    decoded, codes = jax.jit(lambda c, v: (decode(c, format), encode(v, format)))(
        np.arange(len(table)), values
    )
    np.testing.assert_array_equal(decoded, table)
    nearest = np.abs(values[:, None] - table).min(1)
    np.testing.assert_allclose(np.abs(table[codes] - values), nearest, rtol=1e-5, atol=2e-38)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("e2m1", ml_dtypes.float4_e2m1fn),
        ("e2m3", ml_dtypes.float6_e2m3fn),
        ("e3m2", ml_dtypes.float6_e3m2fn),
    ],
)
def test_codes_are_those_of_the_standard_small_floats(name, dtype):
    format = WeightFormat.parse(name)
    codes = np.arange(2**format.bits, dtype=np.uint8)
    ours, theirs = np.asarray(decode(codes.astype(int), format)), codes.view(dtype).astype(float)
    np.testing.assert_array_equal(ours / ours[1], theirs / theirs[1])


@pytest.mark.parametrize("bits", range(3, 9))
def test_packing_wastes_no_bit(bits):
    codes = np.random.default_rng(0).integers(0, 2**bits, (32, 50), np.int32)
    words = jax.jit(pack, static_argnums=1)(codes, bits)
    assert words.nbytes * 8 == codes.size * bits
    np.testing.assert_array_equal(jax.jit(unpack)(words), codes)


@pytest.mark.parametrize(("name", "theirs"), [("int4", "Q4_0"), ("int8", "Q8_0")])
def test_integers_are_as_small_and_as_close_as_llama_cpps(name, theirs):
    rows, kind = quantize(WEIGHTS, WeightFormat.parse(name)), gguf.GGMLQuantizationType[theirs]
    blocks = gguf.quantize(WEIGHTS, kind)
    assert rows.codes.nbytes + rows.scales.nbytes == blocks.nbytes
    # By the measure that the rounding minimises. Trained weights are in tests/slow/test_trained.py.
    emphasis = WEIGHTS if name == "int4" else 1
    their_error = np.std((gguf.dequantize(blocks, kind) - WEIGHTS) * emphasis)
    assert np.std((read_rows(rows, name) - WEIGHTS) * emphasis) < their_error


def test_odd_sizes_zeros_and_any_magnitude():
    weights = WEIGHTS[:, :3, :45] * np.float32([0, 1e-20, 1e15])[:, None]
    values = read_rows(quantize(weights, WeightFormat.parse("e3m3")), "e3m3")
    assert not values[:, 0].any() and not values[:, :, 45:].any()
    for row in (1, 2):
        assert np.std(values[0, row, :45] - weights[0, row]) < 0.04 * np.std(
            weights[0, row].astype(float)
        )


@pytest.mark.parametrize("name", ["int3", "e1m0", "e4m4", "fp8", ""])
def test_an_unknown_format_is_refused(name):
    with pytest.raises(ConfigError, match="quantization must be"):
        WeightFormat.parse(name)
