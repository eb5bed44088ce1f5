"""The Pallas TPU attention kernel. It reads each row's ring in place, by slot and filled length.

A block of queries visits only its halo: the blocks of the ring, and then of the chunk, that its
window reaches. At any other grid step the index map names the block that is already in VMEM, so
nothing is fetched.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Float, Float32, Int

from griffin_serve.config import round_up
from griffin_serve.kernels.attention import MASKED
from griffin_serve.kernels.layouts import BFLOAT16_ROWS
from griffin_serve.kernels.matmul import precision_for

_QUERY_TOKENS = 64
_KEY_BLOCK = 256
_NEVER = 2**31 - 1


@dataclass(frozen=True)
class _Tiling:
    """Which blocks of keys a block of queries needs. Blocks are numbered by position."""

    window: int | None
    query_tokens: int
    ring_block: int
    ring_steps: int
    chunk_block: int

    def ring_range(self, start: Array, query_block: Array) -> tuple[Array, Array]:
        """In a ring that has wrapped, the last block also holds the oldest keys."""
        oldest = self._oldest(start + query_block * self.query_tokens)
        end = pl.cdiv(start, self.ring_block)
        return jnp.maximum(oldest // self.ring_block, end - self.ring_steps), end

    def chunk_range(self, query_block: Array) -> tuple[Array, Array]:
        first = query_block * self.query_tokens
        return self._oldest(first) // self.chunk_block, pl.cdiv(
            first + self.query_tokens, self.chunk_block
        )

    def _oldest(self, position: Array) -> Array:
        return position * 0 if self.window is None else jnp.maximum(position - self.window, 0)


def pallas_attention(
    queries: Float32[Array, "rows kv_heads time group head_dim"],
    keys: Float[Array, "rows kv_heads time head_dim"],
    values: Float[Array, "rows kv_heads time head_dim"],
    ring: tuple[Float[Array, "slots kv_heads capacity head_dim"], ...],
    slots: Int[Array, " rows"],
    starts: Int[Array, " rows"],
    lengths: Int[Array, " rows"],
    window: int | None,
) -> Float32[Array, "rows kv_heads time group head_dim"]:
    rows, heads, time, group, head_dim = queries.shape
    slot_count, _, capacity, _ = ring[0].shape
    query_tokens, ring_block = min(time, _QUERY_TOKENS), min(capacity, _KEY_BLOCK)
    query_time = round_up(time, query_tokens)
    chunk_block = min(round_up(query_time, BFLOAT16_ROWS), _KEY_BLOCK)
    key_time, ring_blocks = round_up(query_time, chunk_block), capacity // ring_block
    tiling = _Tiling(window, query_tokens, ring_block, ring_blocks, chunk_block)

    def padded(array: Array, length: int) -> Array:
        return jnp.pad(
            array, [(0, length - time if axis == 2 else 0) for axis in range(array.ndim)]
        )

    def ring_index(
        row: Any, head: Any, block: Any, step: Any, slots: Any, starts: Any, _: Any
    ) -> Any:
        first, end = tiling.ring_range(starts[row], block)
        number = jnp.maximum(jnp.minimum(first + step, end - 1), 0)
        return jnp.minimum(slots[row], slot_count - 1), head, number % ring_blocks, 0

    def chunk_index(row: Any, head: Any, block: Any, step: Any, *_: Any) -> Any:
        first, end = tiling.chunk_range(block)
        return row, head, jnp.clip(first + step - tiling.ring_steps, first, end - 1), 0

    flat = padded(queries, query_time).reshape(rows, heads, -1, head_dim)
    count = query_tokens * group
    query_spec = pl.BlockSpec((None, None, count, head_dim), lambda r, h, b, *_: (r, h, b, 0))
    ring_spec = pl.BlockSpec((None, None, ring_block, head_dim), ring_index)
    chunk_spec = pl.BlockSpec((None, None, chunk_block, head_dim), chunk_index)
    grid = (rows, heads, query_time // query_tokens, tiling.ring_steps + key_time // chunk_block)
    most_keys = rows * heads * grid[2] * (tiling.ring_steps * ring_block + key_time)
    y = pl.pallas_call(
        partial(_attend_block, tiling),
        name="ring_attention",
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=3,
            grid=grid,
            in_specs=[
                pl.BlockSpec((count, 1), lambda r, h, b, *_: (b, 0)),
                query_spec,
                *(ring_spec, ring_spec, chunk_spec, chunk_spec),
            ],
            out_specs=query_spec,
            scratch_shapes=[pltpu.VMEM((count, 1), jnp.float32)] * 2,
        ),
        out_shape=jax.ShapeDtypeStruct(flat.shape, jnp.float32),
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel",) * 3 + ("arbitrary",)
        ),
        cost_estimate=pl.CostEstimate(  # With full rings.
            flops=4 * most_keys * count * head_dim,
            transcendentals=most_keys * count,
            bytes_accessed=2 * most_keys * head_dim * keys.dtype.itemsize + 2 * flat.nbytes,
        ),
    )(
        *(slots, starts, lengths),
        jnp.arange(query_time).repeat(group)[:, None],
        flat,
        *ring,
        *(padded(keys, key_time), padded(values, key_time)),
    )
    return y.reshape(rows, heads, query_time, group, head_dim)[:, :, :time]


def _attend_block(tiling: _Tiling, _: Any, starts: Any, lengths: Any, *blocks: Any) -> None:
    """One grid step. The output block holds the running sum of weighted values."""
    offsets, queries, ring_keys, ring_values, keys, values, total, peak, mass = blocks
    row, query_block, step = pl.program_id(0), pl.program_id(2), pl.program_id(3)
    start, length = starts[row], lengths[row]
    is_live = query_block * tiling.query_tokens < length

    @pl.when(step == 0)
    def _begin() -> None:
        total[...], mass[...] = jnp.zeros_like(total), jnp.zeros_like(mass)
        peak[...] = jnp.full_like(peak, MASKED)

    def fold(keys: Any, values: Any, first: Array, end: Array, lap: int) -> None:
        """The block starts at position `first`. From `end` on, its entries are `lap` older."""

        def positions(shape: tuple[int, ...], axis: int) -> Array:
            at = first + lax.broadcasted_iota(jnp.int32, shape, axis)
            return jnp.where(at < end, at, at - lap)  # A negative one is an empty entry.

        dot = partial(lax.dot_general, precision=precision_for(keys))
        scores = dot(queries[...], keys[...].astype(jnp.float32), (((1,), (1,)), ((), ())))
        at = positions(scores.shape, 1)
        distance = start + offsets[...] - at
        visible = (distance >= 0) & (at >= 0)
        if tiling.window is not None:
            visible &= distance <= tiling.window
        scores = jnp.where(visible, scores, MASKED)
        # A slot's last user may have left NaN behind, which a weight of zero would not remove.
        is_real = positions(values.shape, 0) >= 0
        real_values = jnp.where(is_real, values[...].astype(jnp.float32), 0)

        new_peak = jnp.maximum(peak[...], scores.max(-1, keepdims=True))
        weights, shrink = jnp.exp(scores - new_peak), jnp.exp(peak[...] - new_peak)
        total[...] = total[...] * shrink + dot(weights, real_values, (((1,), (0,)), ((), ())))
        mass[...] = mass[...] * shrink + weights.sum(-1, keepdims=True)
        peak[...] = new_peak

    first, end = tiling.ring_range(start, query_block)
    capacity = tiling.ring_steps * tiling.ring_block
    pl.when(is_live & (step < tiling.ring_steps) & (first + step < end))(
        lambda: fold(ring_keys, ring_values, (first + step) * tiling.ring_block, start, capacity)
    )
    first_new, end_new = tiling.chunk_range(query_block)
    number = first_new + step - tiling.ring_steps
    pl.when(is_live & (step >= tiling.ring_steps) & (number < end_new))(
        lambda: fold(keys, values, start + number * tiling.chunk_block, start + length, _NEVER)
    )

    @pl.when(is_live & (step == pl.num_programs(3) - 1))
    def _finish() -> None:
        total[...] /= mass[...]
