"""The runner: sole owner of the device's state and programs. It turns batches into arrays."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float32

from griffin_serve.engine.engine import RowResult
from griffin_serve.engine.programs import (
    FEED_BACK,
    Lowerer,
    Read,
    Targets,
    compile_programs,
    idle_chunk,
)
from griffin_serve.engine.reply import Reply
from griffin_serve.engine.request import ScoredToken
from griffin_serve.engine.sampling import Choices, SamplingRows, random_key
from griffin_serve.engine.scheduler import Batch, Row
from griffin_serve.engine.shapes import SCORING_ROWS
from griffin_serve.engine.slot_copies import SlotCopier, SlotCopy
from griffin_serve.engine.steering import Steering, prompt_counts
from griffin_serve.model.stack import Weights

_MAX_TEMPERATURE = 1e30  # Fits float32, and is as flat as any higher one.


class Runner:
    def __init__(self, lowerer: Lowerer, weights: Weights, copier: SlotCopier | None) -> None:
        """`copier` is None if no snapshot will be taken."""
        self._weights = weights
        self._copier = copier
        self._kernels = lowerer.kernels
        self._slots = lowerer.shapes.slots
        self._vocab_size = lowerer.config.vocab_size
        self._programs = compile_programs({**lowerer.jobs(), **(copier.jobs() if copier else {})})
        self._state, self._sampled = jax.tree.map(
            lambda like: jnp.zeros(like.shape, like.dtype, device=like.sharding),
            (lowerer.state, lowerer.sampled),
        )
        # These are large, and most steps need no other.
        self._neutral = {
            rows: jax.device_put(Steering.neutral(rows, self._vocab_size), lowerer.everywhere)
            for rows in lowerer.shapes.sampling_rows
        }

    def launch(self, batch: Batch) -> "_Call":
        chunk = idle_chunk(batch.shape, self._slots, self._kernels)
        for index, row in enumerate(batch.rows):
            prompt = row.request.prompt.tokens[row.start : row.start + row.length]
            chunk.tokens[index, : row.length] = prompt or FEED_BACK
            chunk.slots[index] = row.slot
            chunk.starts[index] = row.start
            chunk.lengths[index] = row.length
        self._state, read = self._programs["forward", batch.shape](
            self._weights, self._state, self._sampled.last_tokens, chunk
        )
        return _Call(self, batch, read)

    def save(self, slot: int, length: int) -> Callable[[], SlotCopy]:
        assert self._copier
        return self._copier.save(self._programs, self._state, slot, length)

    def restore(self, slot: int, state: SlotCopy) -> None:
        assert self._copier
        self._state = self._copier.restore(self._programs, self._state, slot, state)

    def sample(self, hidden: jax.Array, wanted: Sequence[tuple[int, Row, Reply]]) -> Choices:
        """`wanted` holds the rows that need a token, each after its index."""
        count = len(hidden)
        targets, rows = Targets.none(count, self._slots), SamplingRows.greedy(count)
        steering = None
        for index, row, reply in wanted:
            params = row.request.params
            targets.slots[index] = row.slot
            targets.freezing_tokens[index, : len(reply.freezing_tokens)] = reply.freezing_tokens
            rows.temperature[index] = min(params.temperature, _MAX_TEMPERATURE)
            rows.top_p[index] = params.top_p
            rows.min_p[index] = params.min_p
            rows.top_k[index] = params.top_k if params.top_k < self._vocab_size else 0
            rows.key[index] = random_key(row.request.seed, row.start + row.length)
            rows.wants_top[index] = bool(params.logprobs)
            allowed = reply.allowed()
            if params.penalises or params.logit_bias or allowed is not None:
                steering = steering or Steering.neutral(count, self._vocab_size)
                steering.set_row(index, row.slot, params, allowed)
                rows.is_steered[index] = True
            if params.penalises and not reply.tokens:
                counts = prompt_counts(row.request.prompt.tokens, self._vocab_size)
                reset = self._programs["reset_counts"]
                self._sampled = reset(self._sampled, np.int32(row.slot), counts)
        return self._choose(hidden, targets, rows, steering)

    def score(
        self, hidden: Float32[np.ndarray, "tokens width"], tokens: Sequence[int], top: int
    ) -> list[ScoredToken]:
        """Score each token from the hidden vector before it, a few at a time."""
        hidden = np.pad(hidden, ((0, SCORING_ROWS), (0, 0)))
        scores = []
        for first in range(0, len(tokens), SCORING_ROWS):
            piece = tokens[first : first + SCORING_ROWS]
            rows = SamplingRows.greedy(SCORING_ROWS)
            rows.forced[: len(piece)] = piece
            rows.wants_top[:] = bool(top)
            targets = Targets.none(SCORING_ROWS, self._slots)
            choices = jax.device_get(
                self._choose(hidden[first : first + SCORING_ROWS], targets, rows)
            )
            scores += [_scored(choices, index, top) for index in range(len(piece))]
        return scores

    def _choose(
        self,
        hidden: jax.Array | np.ndarray,
        targets: Targets,
        rows: SamplingRows,
        steering: Steering | None = None,
    ) -> Choices:
        steering = steering or self._neutral[len(hidden)]
        self._sampled, choices = self._programs["sample", len(hidden)](
            self._weights, self._sampled, hidden, targets, rows, steering
        )
        return choices


class _Call:
    def __init__(self, runner: Runner, batch: Batch, read: Read) -> None:
        self._runner, self._rows, self._read = runner, batch.rows, read
        self._choices: Choices | None = None

    def sample(self, replies: Sequence[Reply | None]) -> None:
        pairs = enumerate(zip(self._rows, replies, strict=True))
        # The head is a quarter of the 2B's weights, so a chunk in mid-prompt does without it.
        if wanted := [
            (index, row, reply) for index, (row, reply) in pairs if reply and row.samples
        ]:
            self._choices = self._runner.sample(self._read.last_hidden, wanted)

    def collect(self, replies: Sequence[Reply | None]) -> list[RowResult]:
        choices, finite = jax.device_get((self._choices, self._read.is_finite))
        results = []
        for index, (row, reply) in enumerate(zip(self._rows, replies, strict=True)):
            params = row.request.params
            token = _scored(choices, index, params.logprobs) if reply and row.samples else None
            result = RowResult(token, bool(finite[index]))
            if reply and params.prompt_logprobs and row.reads_prompt:
                result = self._with_scores(result, index, row, reply)
            results.append(result)
        return results

    def _with_scores(self, result: RowResult, index: int, row: Row, reply: Reply) -> RowResult:
        hidden = np.asarray(self._read.hidden)[index, : row.length]
        before = np.vstack([reply.prompt_scores.hidden, hidden[:-1]]) if row.start else hidden[:-1]
        tokens = row.request.prompt.tokens[max(row.start, 1) : row.start + row.length]
        scores = self._runner.score(before, tokens, reply.prompt_scores.top)
        return result._replace(prompt_scores=scores, hidden=hidden[-1].copy())


def _scored(choices: Choices, index: int, top: int | None) -> ScoredToken:
    best = {}
    if top:
        tokens, logprobs = choices.top_tokens[index, :top], choices.top_logprobs[index, :top]
        best = dict(zip(tokens.tolist(), logprobs.tolist(), strict=True))
    return ScoredToken(int(choices.tokens[index]), float(choices.logprobs[index]), best)
