"""The JAX side of the C++ attention kernel, which reads and writes bfloat16 rings in place.

It keeps each 32 keys as one panel, [head_dim, 32], in the memory of those 32 ring entries.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import BFloat16, Float32, Int, UInt16

from griffin_serve.config import round_up
from griffin_serve.kernels import native
from griffin_serve.kernels.layouts import PANEL

Pools = tuple[UInt16[Array, "slots kv_heads capacity head_dim"], ...]


def native_attention(
    queries: Float32[Array, "rows time kv_heads group head_dim"],
    keys: BFloat16[Array, "rows time kv_heads head_dim"],
    values: BFloat16[Array, "rows time kv_heads head_dim"],
    ring: Pools,
    slots: Int[Array, " rows"],
    starts: Int[Array, " rows"],
    lengths: Int[Array, " rows"],
    window: int | None,
) -> tuple[Float32[Array, "rows time kv_heads group head_dim"], Pools]:
    rows, time, kv_heads, head_dim = keys.shape
    # The new keys and values, after the older ones of the panel in which they begin.
    scratch = (2, rows, kv_heads, round_up(time + PANEL - 1, PANEL), head_dim)
    outputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (queries, *ring)]
    y, *pools, _ = native.call(
        "attention",
        [-1 if window is None else window],
        [queries, keys.view(jnp.uint16), values.view(jnp.uint16), slots, starts, lengths, *ring],
        [*outputs, jax.ShapeDtypeStruct(scratch, jnp.uint16)],
        in_place={6: 1, 7: 2},
    )
    return y, tuple(pools)
