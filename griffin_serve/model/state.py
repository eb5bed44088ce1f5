"""What the model remembers of each request. Every array has a leading slot axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float32

from griffin_serve.config import ModelConfig
from griffin_serve.kernels.attention import Ring


class Recurrence(NamedTuple):
    hidden: Float32[Array, "slots rnn_width"]
    conv_tail: Float32[Array, "slots conv_width-1 rnn_width"]


LayerState = Recurrence | Ring
State = tuple[LayerState, ...]


def empty_state(config: ModelConfig, slots: int, ring_capacity: int, dtype: DTypeLike) -> State:
    """`dtype` is the rings'. The recurrence is float32 always."""

    def recurrence() -> Recurrence:
        return Recurrence(
            hidden=jnp.zeros((slots, config.rnn_width), jnp.float32),
            conv_tail=jnp.zeros((slots, config.conv_width - 1, config.rnn_width), jnp.float32),
        )

    def ring() -> Ring:
        return Ring.empty(slots, config.kv_heads, ring_capacity, config.head_dim, dtype)

    return tuple(recurrence() if kind == "recurrent" else ring() for kind in config.blocks)


def tree_bytes(tree: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
