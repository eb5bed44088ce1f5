"""Attention over a chunk of new tokens and a ring of older keys and values.

Position p lives at ring index p % capacity. A chunk attends first and writes afterwards, so a
ring of W entries gives each token its full window: itself and the W tokens before it. Global
attention is the same with no window, and a ring that is too long ever to wrap.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float, Float32, Int, Shaped

from griffin_serve.config import RING_UNIT, round_up
from griffin_serve.kernels.attention_cpu import native_attention
from griffin_serve.kernels.matmul import precision_for
from griffin_serve.kernels.ordering import after

AttentionKernel = Literal["xla", "c++", "pallas"]

RING_BLOCK = 128  # Ring entries read at a time. The cost follows the filled part in these steps.
MASKED = -1e30  # Finite, so that a block with no visible key gives no NaN.

Queries = Float32[Array, "rows time kv_heads group head_dim"]
HeadQueries = Float32[Array, "rows kv_heads time group head_dim"]
PerRow = Int[Array, " rows"]
NewEntries = Float[Array, "rows time kv_heads head_dim"]
Entries = Float[Array, "rows kv_heads keys head_dim"]
RingPool = Shaped[Array, "slots kv_heads capacity head_dim"]


class Ring(NamedTuple):
    """A pool of uint16 holds bfloat16 as raw bits: XLA's CPU back end would widen all of it."""

    keys: RingPool
    values: RingPool

    @classmethod
    def empty(
        cls, slots: int, kv_heads: int, capacity: int, head_dim: int, stored: DTypeLike
    ) -> "Ring":
        shape = (slots, kv_heads, round_up(capacity, RING_UNIT), round_up(head_dim, RING_UNIT))
        return cls(jnp.zeros(shape, stored), jnp.zeros(shape, stored))

    @property
    def dtype(self) -> DTypeLike:
        return jnp.bfloat16 if self.keys.dtype == jnp.uint16 else self.keys.dtype


class _Softmax(NamedTuple):
    """A softmax-weighted sum over the keys seen so far."""

    peak: Float32[Array, "rows kv_heads time group 1"]
    mass: Float32[Array, "rows kv_heads time group 1"]
    total: Float32[Array, "rows kv_heads time group head_dim"]


def ring_attention(
    queries: Queries,
    keys: Float32[Array, "rows time kv_heads head_dim"],
    values: Float32[Array, "rows time kv_heads head_dim"],
    ring: Ring,
    slots: PerRow,
    starts: PerRow,
    lengths: PerRow,
    window: int | None,
    kernel: AttentionKernel,
) -> tuple[Queries, Ring]:
    """Attend, then write the chunk's first `lengths` entries into each row's slot.

    Each kernel may order a ring's entries in its own way, so a ring stays with one kernel.
    """
    head_dim = queries.shape[-1]

    def widen(heads: Array) -> Array:
        return jnp.pad(heads, [(0, 0)] * (heads.ndim - 1) + [(0, -head_dim % RING_UNIT)])

    # Round first, so that a result does not depend on whether a key came from the ring.
    new = (widen(keys).astype(ring.dtype), widen(values).astype(ring.dtype))
    attend = {"xla": _xla_attention, "c++": native_attention, "pallas": _tpu_attention}[kernel]
    y, pools = attend(widen(queries * head_dim**-0.5), *new, ring, slots, starts, lengths, window)
    return y[..., :head_dim], Ring(*pools)


def _xla_attention(
    queries: Queries,
    keys: NewEntries,
    values: NewEntries,
    ring: Ring,
    slots: PerRow,
    starts: PerRow,
    lengths: PerRow,
    window: int | None,
) -> tuple[Queries, Ring]:
    queries, keys, values = (heads.swapaxes(1, 2) for heads in (queries, keys, values))
    offsets = jnp.arange(keys.shape[2])
    positions = starts[:, None] + offsets

    at = jnp.where(offsets < lengths[:, None], positions, -1)
    softmax = _fold_keys(None, queries, positions, keys, values, at, window)

    if ring.keys.shape[2]:  # Training runs whole sequences, and has no ring.
        rows = (softmax, queries, positions, slots)
        fold = partial(_fold_ring, ring, window)
        # A CPU gains nothing from batching here, so each row pays only for its own filled part.
        softmax = lax.platform_dependent(*rows, cpu=partial(_row_by_row, fold), default=fold)
        ring = _append(ring, keys, values, after(softmax.mass, slots), starts, lengths)

    return (softmax.total / softmax.mass).swapaxes(1, 2), ring


def _tpu_attention(
    queries: Queries,
    keys: NewEntries,
    values: NewEntries,
    ring: Ring,
    slots: PerRow,
    starts: PerRow,
    lengths: PerRow,
    window: int | None,
) -> tuple[Queries, Ring]:
    # Pallas is slow to import, and most CPU runs never need it.
    from griffin_serve.kernels.attention_tpu import pallas_attention

    queries, keys, values = (heads.swapaxes(1, 2) for heads in (queries, keys, values))
    y = pallas_attention(queries, keys, values, ring, slots, starts, lengths, window)
    return y.swapaxes(1, 2), _append(ring, keys, values, after(y, slots), starts, lengths)


def _append(
    ring: Ring, keys: Entries, values: Entries, slots: PerRow, starts: PerRow, lengths: PerRow
) -> Ring:
    capacity, offsets = ring.keys.shape[2], jnp.arange(keys.shape[2])
    # Padding, and entries that this same chunk would overwrite, are sent out of range.
    kept = (offsets < lengths[:, None]) & (offsets >= lengths[:, None] - capacity)
    index = jnp.where(kept, (starts[:, None] + offsets) % capacity, capacity)
    return Ring(_write(ring.keys, slots, index, keys), _write(ring.values, slots, index, values))


def _row_by_row(fold: Callable[..., _Softmax], *rows: Any) -> _Softmax:
    batches_of_one = jax.tree.map(lambda array: array[:, None], rows)
    return jax.tree.map(lambda array: array[:, 0], lax.map(lambda row: fold(*row), batches_of_one))


def _fold_ring(
    ring: Ring,
    window: int | None,
    so_far: _Softmax,
    queries: HeadQueries,
    positions: Int[Array, "rows time"],
    slots: PerRow,
) -> _Softmax:
    """Add the ring's keys a block at a time, as far as the fullest of these rows needs."""
    capacity = ring.keys.shape[2]
    block = min(RING_BLOCK, capacity)
    newest = positions[:, :1] - 1

    def fold_block(number: Array, so_far: _Softmax) -> _Softmax:
        index = number * block + jnp.arange(block)
        at = jnp.where(index < capacity, newest - (newest - index) % capacity, -1)
        keys, values = (_read(pool, slots, index).view(ring.dtype) for pool in ring)
        return _fold_keys(so_far, queries, positions, keys, values, at, window)

    filled = jnp.minimum(newest.max() + 1, capacity)
    return lax.fori_loop(0, (filled + block - 1) // block, fold_block, so_far)


def _fold_keys(
    so_far: _Softmax | None,
    queries: HeadQueries,
    positions: Int[Array, "rows time"],
    keys: Entries,
    values: Entries,
    at: Int[Array, "rows keys"],
    window: int | None,
) -> _Softmax:
    """Add keys whose positions are `at`. A negative position is an empty entry."""
    distance = positions[:, :, None] - at[:, None, :]
    visible = (distance >= 0) & (at[:, None, :] >= 0)
    if window is not None:
        visible &= distance <= window
    # A slot's last user may have left NaN behind, which a weight of zero would not remove.
    values = jnp.where(at[:, None, :, None] >= 0, values, 0)

    precision = precision_for(keys)
    scores = jnp.einsum("rhtgd,rhkd->rhtgk", queries, keys.astype(jnp.float32), precision=precision)
    scores = jnp.where(visible[:, None, :, None, :], scores, MASKED)
    peak = scores.max(-1, keepdims=True)
    if so_far is not None:
        peak = jnp.maximum(peak, so_far.peak)
    weights = jnp.exp(scores - peak)
    mass = weights.sum(-1, keepdims=True)
    total = jnp.einsum(
        "rhtgk,rhkd->rhtgd", weights, values.astype(jnp.float32), precision=precision
    )
    if so_far is None:
        return _Softmax(peak, mass, total)
    shrink = jnp.exp(so_far.peak - peak)
    return _Softmax(peak, so_far.mass * shrink + mass, so_far.total * shrink + total)


def _read(pool: RingPool, slots: PerRow, index: Int[Array, " keys"]) -> RingPool:
    # Entry by entry: for a gather of longer slices, the TPU compiler transposes the whole pool.
    return pool.at[slots[:, None], :, index].get(mode="clip").swapaxes(1, 2)


def _write(
    pool: RingPool, slots: PerRow, index: Int[Array, "rows keys"], entries: Entries
) -> RingPool:
    stored = entries.swapaxes(1, 2).view(pool.dtype)
    return pool.at[slots[:, None], :, index].set(stored, mode="drop")
