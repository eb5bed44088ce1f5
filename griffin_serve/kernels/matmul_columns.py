"""Products with an accelerator's quantised matrices, which are unpacked a few columns at a time."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import BFloat16, Float32, Int, Int32

from griffin_serve.config import WeightFormat
from griffin_serve.kernels.formats import GROUP, dequantize
from griffin_serve.kernels.layouts import TILE_COLUMNS, QuantizedColumns

_SPAN_WEIGHTS = 1 << 23  # Widened at a time. They stay in a GPU's second-level cache.


def column_matmul(
    x: Float32[Array, "tokens in"], weight: QuantizedColumns
) -> Float32[Array, "tokens out"]:
    span = column_span(weight, _SPAN_WEIGHTS)
    shuffled = in_unpacked_order(x, weight)

    def multiply(first: Array) -> Float32[Array, "tokens span"]:
        codes = lax.dynamic_slice_in_dim(weight.codes, first, span, axis=2)
        scales = lax.dynamic_slice_in_dim(weight.scales, first, span, axis=1)
        return multiply_columns(shuffled, codes, scales, weight.format)

    spans = lax.map(multiply, jnp.arange(0, weight.scales.shape[1], span))
    return spans.swapaxes(0, 1).reshape(len(x), -1)[:, : weight.out]


def column_span(weight: QuantizedColumns, most_weights: int) -> int:
    """The most whole tiles of columns that divide the matrix and hold no more weights than this."""
    groups, columns = weight.scales.shape
    most = max(most_weights // (groups * GROUP), TILE_COLUMNS)
    return max(n for n in range(TILE_COLUMNS, most + 1, TILE_COLUMNS) if columns % n == 0)


def in_unpacked_order(
    x: Float32[Array, "tokens in"], weight: QuantizedColumns
) -> BFloat16[Array, "tokens 32*groups"]:
    """Each group's first input, then each one's second. Reordering the tokens is the cheap side."""
    padded = jnp.pad(x, ((0, 0), (0, len(weight.scales) * GROUP - x.shape[1])))
    return padded.astype(jnp.bfloat16).reshape(len(x), -1, GROUP).swapaxes(1, 2).reshape(len(x), -1)


def multiply_columns(
    x: BFloat16[Array, "tokens 32*groups"],
    codes: Int32[Array, "bits groups span"],
    scales: BFloat16[Array, "groups span"],
    format: WeightFormat,
) -> Float32[Array, "tokens span"]:
    weights = dequantize(codes, scales.astype(jnp.float32), format).reshape(x.shape[1], -1)
    return jnp.dot(x, weights.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def column_rows(
    weight: QuantizedColumns, rows: Int[Array, " tokens"]
) -> Float32[Array, "tokens in"]:
    scales = weight.scales[:, rows].astype(jnp.float32)
    values = dequantize(weight.codes[:, :, rows], scales, weight.format)
    return values.T.reshape(len(rows), -1)[:, : weight.inputs]
