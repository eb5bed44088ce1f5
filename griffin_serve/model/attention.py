"""The attention block: local or global, with any number of key/value heads."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float32, Int

from griffin_serve.config import ModelConfig
from griffin_serve.kernels.attention import Ring, ring_attention
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.layers import Activations, Linear, SummedLinear, project

Heads = Float32[Array, "rows time heads head_dim"]


class AttentionBlock(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.query = Linear(config.width, config.heads * config.head_dim, bias=config.qkv_bias)
        self.key = Linear(config.width, config.kv_heads * config.head_dim, bias=config.qkv_bias)
        self.value = Linear(config.width, config.kv_heads * config.head_dim, bias=config.qkv_bias)
        self.output = SummedLinear(
            config.heads * config.head_dim, config, bias=config.attention_output_bias
        )

    def __call__(self, x: Activations, ring: Ring, chunk: Chunk) -> tuple[Activations, Ring]:
        config = self.config
        rows, time, _ = x.shape
        queries, keys, values = (
            heads.reshape(rows, time, -1, config.head_dim)
            for heads in project(x, chunk.live, self.query, self.key, self.value)
        )
        queries = rotate(queries, chunk.positions, config)
        keys = rotate(keys, chunk.positions, config)
        queries = queries.reshape(rows, time, config.kv_heads, -1, config.head_dim)
        place = (chunk.slots, chunk.starts, chunk.lengths)
        y, ring = ring_attention(
            queries, keys, values, ring, *place, config.window, chunk.kernels.attention
        )
        return self.output(y.reshape(rows, time, -1), chunk.live), ring


def rotate(x: Heads, positions: Int[Array, "rows time"], config: ModelConfig) -> Heads:
    """RoPE on the leading part of each head, whose two halves are the pairs' coordinates."""
    pairs = int(config.head_dim * config.rope_fraction) // 2
    frequencies = 1.0 / config.rope_base ** (jnp.arange(pairs) / pairs)
    angles = positions[:, :, None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(x, [pairs, 2 * pairs], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
