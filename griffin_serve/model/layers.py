"""The layers that keep no state.

A layer declares only the shapes of its parameters. The values come from a checkpoint, so a model
of any size is built without allocating it.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Bool, Float32

from griffin_serve.config import ModelConfig
from griffin_serve.kernels.matmul import matmul

Activations = Float32[Array, "*tokens features"]
Live = Bool[Array, "*tokens"]


def parameter(*shape: int) -> nnx.Param[Any]:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


class Linear(nnx.Module):
    """An affine map, which is block-diagonal if `blocks` is more than one."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, blocks: int = 1) -> None:
        self.matrix = parameter(blocks, outputs // blocks, inputs // blocks)
        self.bias = parameter(outputs) if bias else None

    def __call__(self, x: Activations, live: Live) -> Activations:
        product = matmul(x, self.matrix.get_value(), live)
        return product if self.bias is None else product + self.bias[...]


class RMSNorm(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.scale = parameter(config.width)
        self.eps = config.norm_eps

    def __call__(self, x: Activations) -> Activations:
        mean_square = jnp.mean(x * x, axis=-1, keepdims=True)
        return x * lax.rsqrt(mean_square + self.eps) * (1 + self.scale[...])


class GatedMLP(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.gate = Linear(config.width, config.mlp_width)
        self.up = Linear(config.width, config.mlp_width)
        self.down = Linear(config.mlp_width, config.width)

    def __call__(self, x: Activations, live: Live) -> Activations:
        return self.down(jax.nn.gelu(self.gate(x, live)) * self.up(x, live), live)
