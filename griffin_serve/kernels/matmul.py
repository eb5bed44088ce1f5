"""Products with weight matrices. How a matrix is stored decides which kernel multiplies it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Float32, Int

from griffin_serve.kernels import native
from griffin_serve.kernels.layouts import QuantizedColumns, Weight
from griffin_serve.kernels.matmul_columns import column_matmul, column_rows
from griffin_serve.kernels.matmul_cpu import Paneled, jax_matmul, native_matmuls, panel_rows


def matmuls(
    x: Float32[Array, "*tokens blocks*in"], weights: Sequence[Any], live: Bool[Array, "*tokens"]
) -> list[Float32[Array, "*tokens blocks*out"]]:
    """Multiply each token by matrices of one layout. A kernel may skip tokens that are not live."""
    flat, live = x.reshape(-1, x.shape[-1]), live.reshape(-1)
    if isinstance(weights[0], QuantizedColumns):
        products = [_quantized_matmul(flat, weight) for weight in weights]
    elif not isinstance(weights[0], Paneled):
        products = [xla_matmul(flat, weight) for weight in weights]
    elif native.instruction_sets():
        products = list(native_matmuls(flat, weights, live))
    else:
        products = [jax_matmul(flat, weight, live) for weight in weights]
    return [product.reshape(*x.shape[:-1], -1) for product in products]


def _quantized_matmul(
    x: Float32[Array, "tokens in"], weight: QuantizedColumns
) -> Float32[Array, "tokens out"]:
    if weight.platform != "tpu":
        return column_matmul(x, weight)
    from griffin_serve.kernels.matmul_tpu import pallas_matmul  # Pallas is slow to import.

    return pallas_matmul(x, weight)


def xla_matmul(
    x: Float32[Array, "tokens blocks*in"], weight: Float[Array, "blocks out in"]
) -> Float32[Array, "tokens blocks*out"]:
    # An accelerator's matrix unit wants both sides narrow. On a CPU, bfloat16 comes as `Panels`.
    x = x.astype(weight.dtype)
    multiply = partial(
        jnp.einsum, precision=precision_for(weight), preferred_element_type=jnp.float32
    )
    if len(weight) == 1:
        return multiply("ti,oi->to", x, weight[0])
    return multiply("tbi,boi->tbo", x.reshape(len(x), len(weight), -1), weight).reshape(len(x), -1)


def precision_for(stored: Float[Array, "..."]) -> lax.Precision:
    """Accelerators round float32 operands by default, which would undo `--dtype float32`."""
    return lax.Precision.HIGHEST if stored.dtype == jnp.float32 else lax.Precision.DEFAULT


def take_rows(weight: Weight, rows: Int[Array, "*tokens"]) -> Float32[Array, "*tokens in"]:
    """Look up rows of a one-block matrix, so that a tied embedding is stored only once."""
    if isinstance(weight, Paneled):
        return panel_rows(weight, rows.ravel()).reshape(*rows.shape, -1)
    if isinstance(weight, QuantizedColumns):
        return column_rows(weight, rows.ravel()).reshape(*rows.shape, -1)
    return weight[0, rows].astype(jnp.float32)
