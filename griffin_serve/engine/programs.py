"""The two device programs, and their compilation for every shape before serving starts."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.stages import Compiled, Lowered
from jaxtyping import Float32, Int32

from griffin_serve.engine.sampling import NOT_FORCED, Choices, SamplingRows, choose
from griffin_serve.engine.shapes import BatchShape, Shapes
from griffin_serve.kernels.choice import Kernels
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.stack import Model, Weights
from griffin_serve.model.state import State
from griffin_serve.progress import track

# In place of a token: the one last sampled for this slot, which the host may not have seen yet.
FEED_BACK = -1

LastTokens = Int32[Array, " slots"]
Hidden = Float32[Array, "rows width"]


@partial(jax.jit, static_argnames="model", donate_argnames="state")
def forward(
    model: Model, weights: Weights, state: State, last_tokens: LastTokens, chunk: Chunk
) -> tuple[State, Hidden, Float32[Array, "rows time width"]]:
    """Read a chunk. Returns the hidden vector of each row's last token, and of all its tokens."""
    tokens = jnp.where(chunk.tokens == FEED_BACK, last_tokens[chunk.slots, None], chunk.tokens)
    hidden, state = model.forward(weights, state, replace(chunk, tokens=tokens))
    return state, hidden[jnp.arange(len(hidden)), chunk.lengths - 1], hidden


@partial(jax.jit, static_argnames="model", donate_argnames="last_tokens")
def sample(
    model: Model,
    weights: Weights,
    last_tokens: LastTokens,
    hidden: Hidden,
    slots: Int32[Array, " rows"],
    rows: SamplingRows,
) -> tuple[LastTokens, Choices]:
    """Choose a token for each row that has a slot, and score each row that has a forced token."""
    live = (slots < len(last_tokens)) | (rows.forced != NOT_FORCED)
    choices = choose(model.logits(weights, hidden, live), rows)
    return last_tokens.at[slots].set(choices.tokens, mode="drop"), choices


def idle_chunk(shape: BatchShape, slots: int, kernels: Kernels) -> Chunk:
    """Host arrays in which every row is padding, for the caller to fill."""
    zeros = partial(np.zeros, shape.rows, np.int32)
    arrays = (np.zeros(shape, np.int32), zeros() + slots, zeros(), zeros())
    return Chunk(*arrays, kernels=kernels)  # type: ignore[arg-type]


def idle_sampling(rows: int, slots: int) -> tuple[Int32[np.ndarray, " rows"], SamplingRows]:
    """The same for `sample`: its slots and its rows."""
    arrays = (
        np.zeros(rows, np.float32),
        np.ones(rows, np.float32),
        np.zeros(rows, np.int32),
        np.zeros((rows, 2), np.uint32),
        np.full(rows, NOT_FORCED, np.int32),
        np.zeros(rows, bool),
    )
    return np.full(rows, slots, np.int32), SamplingRows(*arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Lowerer:
    """Needs only shapes and shardings, so it can also target a chip that is not present."""

    model: Model
    weights: Weights
    state: State
    last_tokens: LastTokens
    kernels: Kernels

    def forward(self, shape: BatchShape) -> Lowered:
        chunk = idle_chunk(shape, self.last_tokens.size, self.kernels)
        return forward.lower(self.model, self.weights, self.state, self.last_tokens, chunk)

    def sample(self, rows: int) -> Lowered:
        hidden = jax.ShapeDtypeStruct((rows, self.model.config.width), jnp.float32)
        inputs = idle_sampling(rows, self.last_tokens.size)
        return sample.lower(self.model, self.weights, self.last_tokens, hidden, *inputs)


def compile_programs(
    lowerer: Lowerer, shapes: Shapes
) -> tuple[dict[BatchShape, Compiled], dict[int, Compiled]]:
    """A compiled program refuses any other shape, so serving cannot compile by accident."""
    batch_shapes = list(dict.fromkeys(shapes.decode + shapes.prefill))
    jobs = [partial(lowerer.forward, shape) for shape in batch_shapes]
    jobs += [partial(lowerer.sample, rows) for rows in shapes.sampling_rows]
    # XLA releases the GIL. More threads than these would add memory, not speed.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        results = pool.map(lambda lower: lower().compile(), jobs)
        compiled = list(track(results, "Compiling programs", [1] * len(jobs)))
    return (
        dict(zip(batch_shapes, compiled, strict=False)),
        dict(zip(shapes.sampling_rows, compiled[len(batch_shapes) :], strict=True)),
    )
