"""Copy a slot to the host and back: its recurrences, and the filled pages of its rings."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.stages import Compiled
from jaxtyping import Float32, Shaped

from griffin_serve.config import RING_UNIT, round_up
from griffin_serve.engine.programs import Jobs
from griffin_serve.engine.sizing import RING_PAGE
from griffin_serve.kernels.attention import Ring
from griffin_serve.model.state import Recurrence, State

Recurrences = Float32[Array, "layers conv_width rnn_width"]  # The hidden state, then the tail.
Page = Shaped[Array, "pools kv_heads entries head_dim"]


class SlotCopy(NamedTuple):
    recurrences: list[np.ndarray]  # One, or none for a Transformer.
    pages: list[np.ndarray]


class SlotCopier:
    def __init__(self, state: State) -> None:
        """`state` holds only shapes and shardings."""
        self._state = state
        self._has_recurrences = any(isinstance(layer, Recurrence) for layer in state)
        pools = _pools(state)
        self._capacity = pools[0].shape[2] if pools else 0
        self._page = min(self._capacity, RING_PAGE) or 1
        self._entry_bytes = sum(
            pool.dtype.itemsize * pool.shape[1] * pool.shape[3] for pool in pools
        )
        self._recurrence_bytes = sum(
            4 * (part.size // len(part))
            for one in state
            if isinstance(one, Recurrence)
            for part in one
        )

    def copy_bytes(self, length: int) -> int:
        return self._recurrence_bytes + self._entry_bytes * self._entries(length)

    def jobs(self) -> Jobs:
        state, index = self._state, np.int32(0)
        in_place: dict[str, Any] = {
            "donate_argnums": 0,
            "out_shardings": jax.tree.map(lambda leaf: leaf.sharding, state),
        }

        def pair(name: str, read: Any, write: Any, *where: np.int32) -> Jobs:
            part = jax.eval_shape(read, state, *where)
            part = jax.ShapeDtypeStruct(part.shape, part.dtype)
            return {
                ("read", name): lambda: jax.jit(read).lower(state, *where),
                ("write", name): lambda: jax.jit(write, **in_place).lower(state, *where, part),
            }

        jobs: dict[Hashable, Any] = {}
        if self._has_recurrences:
            jobs |= pair("recurrences", _read_recurrences, _write_recurrences, index)
        if self._capacity:
            jobs |= pair("page", _read_page, _write_page, index, index)
        return jobs

    def save(
        self, programs: Mapping[Hashable, Compiled], state: State, slot: int, length: int
    ) -> Callable[[], SlotCopy]:
        index, entries = np.int32(slot), self._entries(length)
        firsts = np.arange(0, entries, self._page, dtype=np.int32)
        pages = [programs["read", "page"](state, index, first) for first in firsts]
        recurrences = (
            [programs["read", "recurrences"](state, index)] if self._has_recurrences else []
        )
        for array in (*recurrences, *pages):
            array.copy_to_host_async()

        def fetch() -> SlotCopy:
            copy = SlotCopy(jax.device_get(recurrences), jax.device_get(pages))
            if filled := entries % self._page:
                copy.pages[-1] = copy.pages[-1][:, :, :filled].copy()
            return copy

        return fetch

    def restore(
        self, programs: Mapping[Hashable, Compiled], state: State, slot: int, copy: SlotCopy
    ) -> State:
        for recurrences in copy.recurrences:
            state = programs["write", "recurrences"](state, np.int32(slot), recurrences)
        for number, page in enumerate(copy.pages):
            if empty := self._page - page.shape[2]:
                page = np.pad(page, ((0, 0), (0, 0), (0, empty), (0, 0)))
            first = np.int32(number * self._page)
            state = programs["write", "page"](state, np.int32(slot), first, page)
        return state

    def _entries(self, length: int) -> int:
        return min(round_up(length, RING_UNIT), self._capacity)


def _pools(state: State) -> list[Array]:
    return [pool for layer in state if isinstance(layer, Ring) for pool in layer]


def _read_recurrences(state: State, slot: Array) -> Recurrences:
    layers = (layer for layer in state if isinstance(layer, Recurrence))
    return jnp.stack([jnp.vstack([one.hidden[slot], one.conv_tail[slot]]) for one in layers])


def _write_recurrences(state: State, slot: Array, recurrences: Recurrences) -> State:
    saved = iter(recurrences)

    def write(layer: Recurrence, rows: Array) -> Recurrence:
        return Recurrence(
            layer.hidden.at[slot].set(rows[0]), layer.conv_tail.at[slot].set(rows[1:])
        )

    return tuple(write(one, next(saved)) if isinstance(one, Recurrence) else one for one in state)


def _read_page(state: State, slot: Array, first: Array) -> Page:
    pools = _pools(state)
    _, heads, capacity, head_dim = pools[0].shape
    size = (1, heads, min(capacity, RING_PAGE), head_dim)
    return jnp.concatenate([lax.dynamic_slice(pool, (slot, 0, first, 0), size) for pool in pools])


def _write_page(state: State, slot: Array, first: Array, page: Page) -> State:
    saved = iter(page)

    def write(pool: Array) -> Array:
        return lax.dynamic_update_slice(pool, next(saved)[None], (slot, 0, first, 0))

    return tuple(Ring(*map(write, one)) if isinstance(one, Ring) else one for one in state)
