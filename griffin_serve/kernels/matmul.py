"""Products with weight matrices. How a matrix is stored decides which kernel multiplies it."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Float32, Int

from griffin_serve.kernels.matmul_cpu import Panels, panel_matmul, panel_rows

# The diagonal blocks of a matrix, each [out, in]. An ordinary matrix is one block.
Weight = Float[Array, "blocks out in"] | Panels


def matmul(
    x: Float32[Array, "*tokens blocks*in"], weight: Weight, live: Bool[Array, "*tokens"]
) -> Float32[Array, "*tokens blocks*out"]:
    """Multiply each token by the matrix. A kernel may skip the tokens that are not live."""
    flat = x.reshape(-1, x.shape[-1])
    if isinstance(weight, Panels):
        product = panel_matmul(flat, weight, live.reshape(-1))
    else:
        product = xla_matmul(flat, weight)
    return product.reshape(*x.shape[:-1], -1)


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
    taken = panel_rows(weight, rows) if isinstance(weight, Panels) else weight[0, rows]
    return taken.astype(jnp.float32)
