"""The model's device programs, and their compilation for every shape before serving starts."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled, Lowered
from jaxtyping import Bool, Float32, Int32, UInt16

from griffin_serve.engine.blueprint import Blueprint
from griffin_serve.engine.reply import FREEZING_TOKENS
from griffin_serve.engine.sampling import NOT_FORCED, Choices, SamplingRows, choose
from griffin_serve.engine.shapes import BatchShape, Shapes
from griffin_serve.engine.steering import Steering, count_tokens
from griffin_serve.kernels.choice import Kernels
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.sharding import state_specs
from griffin_serve.model.stack import Model, Weights
from griffin_serve.model.state import State
from griffin_serve.progress import map_in_threads

# In place of a token: the one last sampled for this slot, which the host may not have seen yet.
FEED_BACK = -1
_FROZEN = -2  # In place of that last token, if it ended the reply.

Jobs = Mapping[Hashable, Callable[[], Lowered]]


class Sampled(NamedTuple):
    """What the sampler remembers of each slot."""

    last_tokens: Int32[Array, " slots"]
    counts: UInt16[Array, "slots vocab"]


class Read(NamedTuple):
    hidden: Float32[Array, "rows time width"]
    last_hidden: Float32[Array, "rows width"]
    is_finite: Bool[Array, " rows"]


class Targets(NamedTuple):
    slots: Int32[Array, " rows"]  # Past the last slot for a row that samples nothing.
    freezing_tokens: Int32[Array, "rows ends"]

    @classmethod
    def none(cls, rows: int, slots: int) -> "Targets":
        """Host arrays, for the caller to fill."""
        arrays = np.full(rows, slots, np.int32), np.full((rows, FREEZING_TOKENS), -1, np.int32)
        return cls(*arrays)  # type: ignore[arg-type]


def forward(
    model: Model, weights: Weights, state: State, last_tokens: Int32[Array, " slots"], chunk: Chunk
) -> tuple[State, Read]:
    tokens = jnp.where(chunk.tokens == FEED_BACK, last_tokens[chunk.slots, None], chunk.tokens)
    # A recurrence cannot be rewound, so a step that was launched past a reply's end is padding.
    lengths = jnp.where(tokens[:, 0] == _FROZEN, 0, chunk.lengths)
    chunk = replace(chunk, tokens=jnp.maximum(tokens, 0), lengths=lengths)
    hidden, state = model.forward(weights, state, chunk)
    last = hidden[jnp.arange(len(hidden)), lengths - 1]
    return state, Read(hidden, last, jnp.isfinite(last).all(-1) | (lengths == 0))


def sample(
    model: Model,
    weights: Weights,
    sampled: Sampled,
    hidden: Float32[Array, "rows width"],
    targets: Targets,
    rows: SamplingRows,
    steering: Steering,
) -> tuple[Sampled, Choices]:
    """Choose a token for each row that has a slot, and score each row that has a forced token."""
    slots = targets.slots
    live = (slots < len(sampled.last_tokens)) | (rows.forced != NOT_FORCED)
    logits = model.uncapped_logits(weights, hidden, live)
    choices = choose(logits, rows, steering, sampled.counts, model.config.logit_cap)
    ends = (choices.tokens[:, None] == targets.freezing_tokens).any(-1)
    last = sampled.last_tokens.at[slots].set(jnp.where(ends, _FROZEN, choices.tokens), mode="drop")
    return Sampled(last, count_tokens(sampled.counts, slots, choices.tokens)), choices


def reset_counts(sampled: Sampled, slot: Array, counts: UInt16[Array, " vocab"]) -> Sampled:
    return sampled._replace(counts=sampled.counts.at[slot].set(counts))


def idle_chunk(shape: BatchShape, slots: int, kernels: Kernels) -> Chunk:
    """Host arrays in which every row is padding, for the caller to fill."""
    zeros = partial(np.zeros, shape.rows, np.int32)
    arrays = (np.zeros(shape, np.int32), zeros() + slots, zeros(), zeros())
    return Chunk(*arrays, kernels=kernels)  # type: ignore[arg-type]


class Lowerer:
    """Needs only shapes and shardings, so it can also target a chip that is not present."""

    def __init__(self, blueprint: Blueprint, kernels: Kernels, mesh: Mesh, shapes: Shapes) -> None:
        self.config, self.kernels, self.shapes = blueprint.model.config, kernels, shapes
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.weights, self.state = blueprint.weights(mesh), blueprint.state(mesh, shapes.slots)
        self.sampled = Sampled(
            self._array((shapes.slots,), jnp.int32),
            self._array((shapes.slots, self.config.vocab_size), jnp.uint16),
        )

        def on_each_device(program: Callable[..., Any], inputs: tuple, outputs: tuple) -> Any:
            """Its first input is the weights. Its second is updated in place."""
            specs: Any = {"in_specs": (blueprint.weight_specs, *inputs), "out_specs": outputs}
            local = partial(program, blueprint.model)
            sharded = jax.shard_map(local, mesh=mesh, check_vma=False, **specs)
            return jax.jit(sharded, donate_argnums=1)

        whole, state = PartitionSpec(), state_specs(self.config)
        self._forward = on_each_device(forward, (state, whole, whole), (state, whole))
        self._sample = on_each_device(sample, (whole,) * 5, (whole, whole))

    def forward(self, shape: BatchShape) -> Lowered:
        chunk = idle_chunk(shape, self.shapes.slots, self.kernels)
        return self._forward.lower(self.weights, self.state, self.sampled.last_tokens, chunk)

    def sample(self, rows: int) -> Lowered:
        return self._sample.lower(
            self.weights,
            self.sampled,
            self._array((rows, self.config.width), jnp.float32),
            Targets.none(rows, self.shapes.slots),
            SamplingRows.greedy(rows),
            Steering.neutral(rows, self.config.vocab_size),
        )

    def reset_counts(self) -> Lowered:
        counts = self._array((self.config.vocab_size,), jnp.uint16)
        return jax.jit(reset_counts, donate_argnums=0).lower(self.sampled, np.int32(0), counts)

    def jobs(self) -> Jobs:
        batches = self.shapes.decode + self.shapes.prefill
        return {
            **{("forward", shape): partial(self.forward, shape) for shape in batches},
            **{("sample", rows): partial(self.sample, rows) for rows in self.shapes.sampling_rows},
            "reset_counts": self.reset_counts,
        }

    def _array(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=self.everywhere)


def compile_programs(jobs: Jobs) -> dict[Hashable, Compiled]:
    """A compiled program refuses any other shape, so serving cannot compile by accident."""
    # XLA releases the GIL. More threads than these would add memory, not speed.
    threads = min(os.cpu_count() or 1, 4)
    sizes = dict.fromkeys(jobs, 1)
    return map_in_threads(lambda key: jobs[key]().compile(), sizes, threads, "Compiling programs")
