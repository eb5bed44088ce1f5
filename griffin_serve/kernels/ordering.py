"""Keep updates of the state pool in place."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int


def after(result: Float[Array, "..."], slots: Int[Array, " rows"]) -> Int[Array, " rows"]:
    """`slots`, unchanged, but not available until `result` is.

    XLA copies a whole pool unless it can prove that every read of it comes before the write.
    Indexing the write with this gives it the proof. An optimization barrier does not, because the
    CPU back end removes barriers before it looks.
    """
    zero_or_less = -jnp.isnan(result.ravel()[0]).astype(slots.dtype)
    return jnp.maximum(slots, zero_or_less)
