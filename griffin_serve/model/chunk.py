"""Where the tokens of one model call belong."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from griffin_serve.kernels.choice import Kernels


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chunk:
    """Row r continues slot `slots[r]` from position `starts[r]` with `lengths[r]` tokens.

    The rest of a row is padding. A row that is all padding names a slot past the last one, so
    that its writes are dropped. A row that starts at 0 ignores what its slot held before.
    """

    tokens: Int[Array, "rows time"]
    slots: Int[Array, " rows"]
    starts: Int[Array, " rows"]
    lengths: Int[Array, " rows"]
    kernels: Kernels = field(default=Kernels(), metadata={"static": True})

    @property
    def positions(self) -> Int[Array, "rows time"]:
        return self.starts[:, None] + jnp.arange(self.tokens.shape[1])

    @property
    def live(self) -> Bool[Array, "rows time"]:
        return jnp.arange(self.tokens.shape[1]) < self.lengths[:, None]
