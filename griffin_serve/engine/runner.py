"""The runner: sole owner of the device's state and programs. It turns batches into arrays."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float32

from griffin_serve.engine.engine import Collect, RowResult
from griffin_serve.engine.programs import (
    FEED_BACK,
    Lowerer,
    compile_programs,
    idle_chunk,
    idle_sampling,
)
from griffin_serve.engine.request import ScoredToken
from griffin_serve.engine.sampling import Choices, SamplingRows, random_key
from griffin_serve.engine.scheduler import Batch, Row
from griffin_serve.engine.shapes import SCORING_ROWS, Shapes
from griffin_serve.kernels.choice import Kernels
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.stack import Model, Weights
from griffin_serve.model.state import State

_MAX_TEMPERATURE = 1e30  # Fits float32, and is as flat as any higher one.


class Runner:
    def __init__(
        self, model: Model, weights: Weights, state: State, shapes: Shapes, kernels: Kernels
    ) -> None:
        self._weights = weights
        self._state = state
        self._slots = shapes.slots
        self._vocab_size = model.config.vocab_size
        self._kernels = kernels
        self._last_tokens = jax.device_put(np.zeros(shapes.slots, np.int32))
        lowerer = Lowerer(model, weights, state, self._last_tokens, kernels)
        self._forward, self._sample = compile_programs(lowerer, shapes)

    def launch(self, batch: Batch) -> Collect:
        self._state, last_hidden, all_hidden = self._forward[batch.shape](
            self._weights, self._state, self._last_tokens, self._chunk(batch)
        )
        # The head is a quarter of the 2B's weights, so a chunk in mid-prompt does without it.
        choices = None
        if any(row.samples for row in batch.rows):
            choices = self._choose(last_hidden, *self._sampling_inputs(batch))

        def collect() -> list[RowResult]:
            last_hidden.block_until_ready()  # So that the engine runs only one call ahead.
            on_host = jax.device_get(choices) if choices else None
            results = []
            for index, row in enumerate(batch.rows):
                params = row.request.params
                token = (
                    _scored(on_host, index, params.logprobs) if on_host and row.samples else None
                )
                scores: Sequence[ScoredToken] = ()
                if params.prompt_logprobs and row.reads_prompt:
                    scores = self._score_prompt(row, np.asarray(all_hidden)[index])
                results.append(RowResult(token, scores))
            return results

        return collect

    def _chunk(self, batch: Batch) -> Chunk:
        chunk = idle_chunk(batch.shape, self._slots, self._kernels)
        for index, row in enumerate(batch.rows):
            prompt = row.request.prompt.tokens[row.start : row.start + row.length]
            chunk.tokens[index, : row.length] = prompt or FEED_BACK
            chunk.slots[index] = row.slot
            chunk.starts[index] = row.start
            chunk.lengths[index] = row.length
        return chunk

    def _sampling_inputs(self, batch: Batch) -> tuple[np.ndarray, SamplingRows]:
        slots, rows = idle_sampling(batch.shape.rows, self._slots)
        for index, row in enumerate(batch.rows):
            if row.samples:
                params = row.request.params
                slots[index] = row.slot
                rows.temperature[index] = min(params.temperature, _MAX_TEMPERATURE)
                rows.top_p[index] = params.top_p
                rows.top_k[index] = params.top_k if params.top_k < self._vocab_size else 0
                rows.key[index] = random_key(row.request.seed, row.start + row.length)
                rows.wants_top[index] = bool(params.logprobs)
        return slots, rows

    def _score_prompt(
        self, row: Row, hidden: Float32[np.ndarray, "time width"]
    ) -> list[ScoredToken]:
        """Score the prompt tokens that follow each of this row's, a few at a time."""
        targets = row.request.prompt.tokens[row.start + 1 : row.start + row.length + 1]
        top = row.request.params.logprobs
        hidden = np.pad(hidden, ((0, SCORING_ROWS), (0, 0)))
        scores = []
        for first in range(0, len(targets), SCORING_ROWS):
            piece = targets[first : first + SCORING_ROWS]
            no_slots, rows = idle_sampling(SCORING_ROWS, self._slots)
            rows.forced[: len(piece)] = piece
            rows.wants_top[:] = bool(top)
            choices = jax.device_get(
                self._choose(hidden[first : first + SCORING_ROWS], no_slots, rows)
            )
            scores += [_scored(choices, index, top) for index in range(len(piece))]
        return scores

    def _choose(
        self, hidden: jax.Array | np.ndarray, slots: np.ndarray, rows: SamplingRows
    ) -> Choices:
        self._last_tokens, choices = self._sample[len(slots)](
            self._weights, self._last_tokens, hidden, slots, rows
        )
        return choices


def _scored(choices: Choices, index: int, top: int | None) -> ScoredToken:
    best = {}
    if top:
        tokens, logprobs = choices.top_tokens[index, :top], choices.top_logprobs[index, :top]
        best = dict(zip(tokens.tolist(), logprobs.tolist(), strict=True))
    return ScoredToken(int(choices.tokens[index]), float(choices.logprobs[index]), best)
