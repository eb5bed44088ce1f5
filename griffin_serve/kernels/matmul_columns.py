"""Products with an accelerator's quantised matrices, which are unpacked a few columns at a time."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import BFloat16, Float, Float32, Int, Int32

from griffin_serve.config import WeightFormat
from griffin_serve.kernels.formats import GROUP, dequantize
from griffin_serve.kernels.layouts import TILE_COLUMNS, QuantizedColumns

_SPAN_WEIGHTS = 1 << 23  # Widened at a time. They stay in a GPU's second-level cache.


def column_matmul(
    x: Float32[Array, "tokens in"], weight: QuantizedColumns
) -> Float32[Array, "tokens out"]:
    groups, columns = weight.scales.shape
    span = largest_part(columns, TILE_COLUMNS, _SPAN_WEIGHTS // (groups * GROUP))
    shuffled = in_unpacked_order(x, weight, groups)

    def multiply(first: Array) -> Float32[Array, "tokens span"]:
        codes = lax.dynamic_slice_in_dim(weight.codes, first, span, axis=2)
        scales = lax.dynamic_slice_in_dim(weight.scales, first, span, axis=1)
        return multiply_columns(shuffled, codes, scales, weight.format)

    spans = lax.map(multiply, jnp.arange(0, columns, span))
    return spans.swapaxes(0, 1).reshape(len(x), -1)[:, : weight.out]


def largest_part(size: int, unit: int, limit: int) -> int:
    """The largest multiple of `unit` that divides `size`, within the limit if one is."""
    return max(n for n in range(unit, max(limit, unit) + 1, unit) if size % n == 0)


def in_unpacked_order(
    x: Float32[Array, "tokens in"], weight: QuantizedColumns, groups: int
) -> BFloat16[Array, "tokens padded_in"]:
    """Within each block of `groups`: every group's first input, then every group's second.

    That is how codes unpack, and reordering the tokens is cheaper than reordering the weights.
    """
    padded = jnp.pad(x, ((0, 0), (0, len(weight.scales) * GROUP - x.shape[1])))
    blocks = padded.astype(jnp.bfloat16).reshape(len(x), -1, groups, GROUP)
    return blocks.swapaxes(2, 3).reshape(len(x), -1)


def multiply_columns(
    x: Float[Array, "tokens 32*groups"],
    codes: Int32[Array, "bits groups span"],
    scales: BFloat16[Array, "groups span"],
    format: WeightFormat,
) -> Float32[Array, "tokens span"]:
    weights = dequantize(codes, scales.astype(jnp.float32), format).reshape(x.shape[1], -1)
    return jnp.dot(x, weights.astype(x.dtype), preferred_element_type=jnp.float32)


def column_rows(
    weight: QuantizedColumns, rows: Int[Array, " tokens"]
) -> Float32[Array, "tokens in"]:
    # A tile at a time: for a gather of columns, the TPU compiler transposes the whole matrix.
    def column(array: Array, row: Array) -> Array:
        tile = lax.dynamic_slice_in_dim(array, row - row % TILE_COLUMNS, TILE_COLUMNS, axis=-1)
        return jnp.where(jnp.arange(TILE_COLUMNS) == row % TILE_COLUMNS, tile, 0).sum(-1)

    codes, scales = lax.map(
        lambda row: (column(weight.codes, row), column(weight.scales, row)), rows
    )
    values = dequantize(jnp.moveaxis(codes, 0, -1), scales.T.astype(jnp.float32), weight.format)
    return values.T.reshape(len(rows), -1)[:, : weight.inputs]
