"""The layers that keep no state.

A layer declares only the shapes of its parameters. The values come from a checkpoint, so a model
of any size is built without allocating it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Bool, Float32

from griffin_serve.config import ModelConfig
from griffin_serve.kernels.matmul import matmuls
from griffin_serve.model.sharding import TENSOR_AXIS

Activations = Float32[Array, "*tokens features"]
Live = Bool[Array, "*tokens"]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"gelu": jax.nn.gelu, "silu": jax.nn.silu}


def parameter(*shape: int) -> nnx.Param[Any]:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


class Linear(nnx.Module):
    """An affine map, which is block-diagonal if `blocks` is more than one."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, blocks: int = 1) -> None:
        self.matrix = parameter(blocks, outputs // blocks, inputs // blocks)
        self.bias = parameter(outputs) if bias else None

    def __call__(self, x: Activations, live: Live) -> Activations:
        return project(x, live, self)[0]


class SummedLinear(Linear):
    """A block's last map. Each device has some of its inputs, so the products are summed."""

    def __init__(self, inputs: int, config: ModelConfig, *, bias: bool = True) -> None:
        super().__init__(inputs, config.width, bias=bias)
        self.shards = config.shards

    def __call__(self, x: Activations, live: Live) -> Activations:
        (product,) = matmuls(x, [self.matrix.get_value()], live)
        if self.shards > 1:
            product = lax.psum(product, TENSOR_AXIS)
        return product if self.bias is None else product + self.bias[...]


def project(x: Activations, live: Live, *maps: Linear) -> list[Activations]:
    """Apply several maps to one input, which a kernel then prepares only once."""
    products = matmuls(x, [one.matrix.get_value() for one in maps], live)
    return [
        product if one.bias is None else product + one.bias[...]
        for one, product in zip(maps, products, strict=True)
    ]


def soft_cap(logits: Float32[Array, "..."], cap: float | None) -> Float32[Array, "..."]:
    return cap * jnp.tanh(logits / cap) if cap else logits


class RMSNorm(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.scale = parameter(config.width)
        self.eps = config.norm_eps
        self.offset = config.norm_offset

    def __call__(self, x: Activations) -> Activations:
        mean_square = jnp.mean(x * x, axis=-1, keepdims=True)
        return x * lax.rsqrt(mean_square + self.eps) * (self.offset + self.scale[...])


class GatedMLP(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.gate = Linear(config.width, config.mlp_width, bias=config.mlp_bias)
        self.up = Linear(config.width, config.mlp_width, bias=config.mlp_bias)
        self.down = SummedLinear(config.mlp_width, config, bias=config.mlp_bias)
        self.activation = config.activation

    def __call__(self, x: Activations, live: Live) -> Activations:
        gate, up = project(x, live, self.gate, self.up)
        return self.down(_ACTIVATIONS[self.activation](gate) * up, live)
