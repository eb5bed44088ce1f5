"""Choose and score one token a row, on the device. Exact, and with no sort of the vocabulary.

The vocabulary is viewed as a square of blocks. Each search first picks a block from one summary
a block, and then looks inside that block alone.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float32, Int32, UInt32

from griffin_serve.engine.request import MAX_TOP_LOGPROBS
from griffin_serve.engine.steering import Counts, Steering, steer
from griffin_serve.kernels.masses import Blocks, Masses, PerRow, masses_above, weights_above
from griffin_serve.model.layers import soft_cap

GREEDY_BELOW = 1e-5  # Dividing by a smaller temperature could overflow.
NOT_FORCED = -1
_GROUP_LOGITS = 1 << 19
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Its multiples are far apart, so nearby seeds share no key.

Tokens = Int32[Array, " rows"]


class SamplingRows(NamedTuple):
    temperature: PerRow
    top_p: PerRow
    min_p: PerRow
    top_k: Int32[Array, " rows"]  # 0 or less: no limit.
    key: UInt32[Array, "rows 2"]  # From `random_key`.
    forced: Tokens  # A prompt's token to score instead of choosing one, or NOT_FORCED.
    wants_top: Bool[Array, " rows"]
    is_steered: Bool[Array, " rows"]

    @classmethod
    def greedy(cls, rows: int) -> "SamplingRows":
        """Host arrays, for the caller to fill."""
        arrays = (
            np.zeros(rows, np.float32),
            np.ones(rows, np.float32),
            np.zeros(rows, np.float32),
            np.zeros(rows, np.int32),
            np.zeros((rows, 2), np.uint32),
            np.full(rows, NOT_FORCED, np.int32),
            np.zeros(rows, bool),
            np.zeros(rows, bool),
        )
        return cls(*arrays)  # type: ignore[arg-type]


class Choices(NamedTuple):
    tokens: Tokens
    logprobs: PerRow
    top_tokens: Int32[Array, "rows top"]
    top_logprobs: Float32[Array, "rows top"]


def random_key(seed: int, position: int) -> tuple[int, int]:
    """A row's random numbers depend on these two alone, and so not on its batch or slot."""
    return divmod((seed + position * _GOLDEN_RATIO) % 2**64, 2**32)


def choose(
    logits: Float32[Array, "rows vocab"],
    rows: SamplingRows,
    steering: Steering,
    counts: Counts,
    cap: float | None = None,
) -> Choices:
    """On a CPU, a few rows at a time, so that the cap and the later passes stay in the cache."""
    count, vocab = logits.shape
    group = max(n for n in range(1, max(_GROUP_LOGITS // vocab, 1) + 1) if count % n == 0)

    def at_once(logits: Array, rows: SamplingRows, steering: Steering) -> Choices:
        return _choose_group(soft_cap(logits, cap), rows, steering, counts)

    def in_groups(*inputs: Any) -> Choices:
        groups = jax.tree.map(lambda array: array.reshape(-1, group, *array.shape[1:]), inputs)
        choices = lax.map(lambda one: at_once(*one), groups)
        return jax.tree.map(lambda array: array.reshape(count, *array.shape[2:]), choices)

    if group == count:
        return at_once(logits, rows, steering)
    return lax.platform_dependent(logits, rows, steering, cpu=in_groups, default=at_once)


def _in_blocks(
    logits: Float32[Array, "rows vocab"],
) -> tuple[Blocks, Float32[Array, "rows blocks"]]:
    """The blocks, and the peak of each."""
    count, vocab = logits.shape
    block = 1 << math.isqrt(vocab - 1).bit_length()
    padded = jnp.pad(logits, ((0, 0), (0, -vocab % block)), constant_values=-jnp.inf)
    blocks = padded.reshape(count, -1, block)
    return blocks, blocks.max(-1)


def _choose_group(
    logits: Float32[Array, "rows vocab"], rows: SamplingRows, steering: Steering, counts: Counts
) -> Choices:
    count, vocab = logits.shape
    blocks, block_peaks = _in_blocks(logits)
    peak = block_peaks.max(-1)

    steered, steered_peaks = lax.cond(
        rows.is_steered.any(),
        lambda: _in_blocks(steer(logits, steering, counts)),
        lambda: (blocks, block_peaks),
    )
    best_block = steered_peaks.argmax(-1)
    greedy = best_block * blocks.shape[2] + _take(steered, best_block).argmax(-1)
    is_random = rows.temperature >= GREEDY_BELOW
    tokens = _draw(steered, steered_peaks.max(-1), rows, is_random, otherwise=greedy)
    tokens = jnp.where(rows.forced == NOT_FORCED, tokens, rows.forced)

    top = min(MAX_TOP_LOGPROBS, vocab)
    top_logits, top_tokens = lax.cond(
        rows.wants_top.any(),
        lambda: _top(blocks, block_peaks, top),
        lambda: (jnp.zeros((count, top)), jnp.zeros((count, top), jnp.int32)),
    )
    masses = masses_above(blocks, jnp.full_like(peak, -jnp.inf), peak, jnp.ones_like(peak))
    normaliser = peak + jnp.log(masses.sum(-1))
    # One subtraction for both, since clients compare the two kinds of logprob for equality.
    logprobs = jnp.column_stack([_take(logits, tokens), top_logits]) - normaliser[:, None]
    return Choices(tokens, logprobs[:, 0], top_tokens, logprobs[:, 1:])


def _draw(
    blocks: Blocks, peak: PerRow, rows: SamplingRows, wanted: Array, otherwise: Tokens
) -> Tokens:
    """Top-p by rejection: if the tokens above a draw already fill p, draw again among those.

    The nucleus stays among the candidates in every round, so an accepted draw has exactly the
    nucleus's distribution. With p = 0.9, nine rows in ten need one round.
    """
    _, block_count, block = blocks.shape
    temperature = jnp.maximum(rows.temperature, GREEDY_BELOW)

    def gumbel(words: UInt32[Array, " 2"]) -> Array:
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        return jax.random.gumbel(key, (block_count + block,))

    def draw_once(search: _Search) -> _Search:
        noise = jax.vmap(gumbel)(rows.key + search.rounds)
        which = (jnp.log(search.masses) + noise[:, :block_count]).argmax(-1)
        inside = _take(blocks, which)
        weights = weights_above(inside[:, None], search.floor, peak, temperature)[:, 0]
        offset = (jnp.log(weights) + noise[:, block_count:]).argmax(-1)
        floor = _take(inside, offset)
        masses = masses_above(blocks, floor, peak, temperature)
        above = masses.sum(-1)
        rejected = (above >= search.nucleus) & (above > 0) & (rows.top_p < 1)
        tokens = jnp.where(search.open, which * block + offset, search.tokens)
        return _Search(
            search.rounds + 1, search.open & rejected, tokens, floor, masses, search.nucleus
        )

    def draw() -> Tokens:
        floor = _top_k_floor(blocks, peak, jnp.where(wanted, rows.top_k, 0))
        # The margin keeps the best token above the floor when min_p is 1.
        gap = jnp.minimum(temperature * jnp.log(rows.min_p), -2e-7 * (1 + jnp.abs(peak)))
        floor = jnp.maximum(floor, peak + gap)
        masses = masses_above(blocks, floor, peak, temperature)
        start = _Search(
            jnp.uint32(0), wanted, otherwise, floor, masses, rows.top_p * masses.sum(-1)
        )
        return lax.while_loop(lambda search: search.open.any(), draw_once, start).tokens

    return lax.cond(wanted.any(), draw, lambda: otherwise)


class _Search(NamedTuple):
    rounds: UInt32[Array, ""]
    open: Bool[Array, " rows"]  # Rows with no accepted draw yet.
    tokens: Tokens
    floor: PerRow  # The candidates are the tokens with a higher logit.
    masses: Masses  # The candidates' weight in each block.
    nucleus: PerRow  # The weight that the nucleus must reach.


def _top_k_floor(blocks: Blocks, peak: PerRow, top_k: Int32[Array, " rows"]) -> PerRow:
    """A logit with k tokens above it (more if the k-th is tied), found by bisection."""

    def narrow(bounds: tuple[PerRow, PerRow, Array]) -> tuple[PerRow, PerRow, Array]:
        low, high, is_open = bounds
        middle = (low + high) / 2
        above = masses_above(blocks, middle, peak, jnp.full_like(peak, jnp.inf)).sum(-1)
        is_open &= (low < middle) & (middle < high)
        low = jnp.where(is_open & (above >= top_k), middle, low)
        high = jnp.where(is_open & (above < top_k), middle, high)
        return low, high, is_open & (above != top_k)

    def bisect() -> PerRow:
        lowest = jnp.where(jnp.isfinite(blocks), blocks, jnp.inf).min((1, 2))
        start = (lowest - 1 - jnp.abs(lowest), peak, top_k > 0)
        return lax.while_loop(lambda bounds: bounds[2].any(), narrow, start)[0]

    return lax.cond((top_k > 0).any(), bisect, lambda: jnp.full_like(peak, -jnp.inf))


def _top(
    blocks: Blocks, block_peaks: Float32[Array, "rows blocks"], top: int
) -> tuple[Float32[Array, "rows top"], Int32[Array, "rows top"]]:
    """The best n tokens lie in the n blocks with the highest peaks."""
    count, block_count, block = blocks.shape
    _, best_blocks = lax.top_k(block_peaks, min(top, block_count))
    candidates = jnp.take_along_axis(blocks, best_blocks[:, :, None], axis=1)
    logits, index = lax.top_k(candidates.reshape(count, -1), top)
    return logits, jnp.take_along_axis(best_blocks, index // block, axis=1) * block + index % block


def _take(array: Float32[Array, "rows n ..."], index: Tokens) -> Float32[Array, "rows ..."]:
    return array[jnp.arange(len(index)), index]
