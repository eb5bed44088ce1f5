"""The Pallas TPU product with quantised weights, which are widened only in VMEM."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Float32

from griffin_serve.config import WeightFormat, round_up
from griffin_serve.kernels.formats import GROUP
from griffin_serve.kernels.layouts import BFLOAT16_ROWS, TILE_COLUMNS, TILE_ROWS, QuantizedColumns
from griffin_serve.kernels.matmul_columns import in_unpacked_order, largest_part, multiply_columns

_BLOCK_TOKENS, _BLOCK_GROUPS, _BLOCK_COLUMNS = 512, 16, 768
_RESIDENT_BYTES = 2 << 20


def pallas_matmul(
    x: Float32[Array, "tokens in"], weight: QuantizedColumns
) -> Float32[Array, "tokens out"]:
    bits, all_groups, all_columns = weight.codes.shape
    groups = largest_part(all_groups, TILE_ROWS, _BLOCK_GROUPS)
    columns = largest_part(all_columns, TILE_COLUMNS, _BLOCK_COLUMNS)
    tokens = min(round_up(len(x), BFLOAT16_ROWS), _BLOCK_TOKENS)
    shuffled = jnp.pad(in_unpacked_order(x, weight, groups), ((0, -len(x) % tokens), (0, 0)))
    count = len(shuffled)
    grid = (count // tokens, all_columns // columns, all_groups // groups)
    parts = shuffled.reshape(count, grid[2], -1).swapaxes(0, 1)
    # A decode step's few tokens stay in VMEM, and are not fetched again for each block of columns.
    stays = parts.nbytes <= _RESIDENT_BYTES
    x_block = (grid[2] if stays else 1, tokens, groups * GROUP)
    weight_bytes = weight.codes.nbytes + weight.scales.nbytes
    product = pl.pallas_call(
        partial(_multiply_block, weight.format),
        name="quantized_matmul",
        grid=grid,
        in_specs=[
            pl.BlockSpec(x_block, lambda t, c, g: (0 if stays else g, t, 0)),
            pl.BlockSpec((bits, groups, columns), lambda t, c, g: (0, g, c)),
            pl.BlockSpec((groups, columns), lambda t, c, g: (g, c)),
        ],
        out_specs=pl.BlockSpec((tokens, columns), lambda t, c, g: (t, c)),
        out_shape=jax.ShapeDtypeStruct((count, all_columns), jnp.float32),
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary")
        ),
        cost_estimate=pl.CostEstimate(
            flops=2 * shuffled.size * all_columns,
            transcendentals=0,
            bytes_accessed=grid[0] * weight_bytes
            + (1 if stays else grid[1]) * parts.nbytes
            + 4 * count * all_columns,
        ),
    )(parts, weight.codes, weight.scales)
    return product[: len(x), : weight.out]


def _multiply_block(format: WeightFormat, x: Any, codes: Any, scales: Any, product: Any) -> None:
    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        product[...] = jnp.zeros_like(product)

    part = x[pl.program_id(2) if x.shape[0] > 1 else 0]
    # v3 takes only float32 here. The matrix unit rounds both sides to bfloat16 by itself.
    product[...] += multiply_columns(part.astype(jnp.float32), codes[...], scales[...], format)
