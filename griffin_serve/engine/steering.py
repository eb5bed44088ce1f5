"""Penalties, biases and masks. They change which token is chosen, never a reported logprob."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float32, Int32, UInt16, UInt32

from griffin_serve.engine.request import MAX_LISTED_TOKENS, SamplingParams
from griffin_serve.text.grammar import TokenMask

# A slot's entry for a token: twice the times it was generated, plus 1 if the prompt holds it.
Counts = UInt16[Array, "slots vocab"]


class Steering(NamedTuple):
    slots: Int32[Array, " rows"]
    penalties: Float32[Array, "rows 3"]  # Repetition, presence and frequency.
    biased_tokens: Int32[Array, "rows biases"]
    biases: Float32[Array, "rows biases"]
    allowed: UInt32[Array, "rows words"]

    @classmethod
    def neutral(cls, rows: int, vocab_size: int) -> "Steering":
        """Host arrays, for `set_row` to fill."""
        arrays = (
            np.zeros(rows, np.int32),
            np.tile(np.array([1, 0, 0], np.float32), (rows, 1)),
            np.zeros((rows, MAX_LISTED_TOKENS), np.int32),
            np.zeros((rows, MAX_LISTED_TOKENS), np.float32),
            np.full((rows, -(-vocab_size // 32)), 2**32 - 1, np.uint32),
        )
        return cls(*arrays)  # type: ignore[arg-type]

    def set_row(
        self, row: int, slot: int, params: SamplingParams, allowed: TokenMask | None
    ) -> None:
        penalties = (params.repetition_penalty, params.presence_penalty, params.frequency_penalty)
        self.slots[row] = slot
        self.penalties[row] = penalties
        self.biased_tokens[row, : len(params.logit_bias)] = list(params.logit_bias)
        self.biases[row, : len(params.logit_bias)] = list(params.logit_bias.values())
        if allowed is not None:
            self.allowed[row] = allowed[: self.allowed.shape[1]]


def prompt_counts(prompt: Sequence[int], vocab_size: int) -> UInt16[np.ndarray, " vocab"]:
    counts = np.zeros(vocab_size, np.uint16)
    counts[prompt] = 1
    return counts


def count_tokens(counts: Counts, slots: Int32[Array, " rows"], tokens: Array) -> Counts:
    old = counts[slots, tokens]
    return counts.at[slots, tokens].set(jnp.where(old < 2**16 - 2, old + 2, old), mode="drop")


def steer(
    logits: Float32[Array, "rows vocab"], steering: Steering, counts: Counts
) -> Float32[Array, "rows vocab"]:
    """As in vLLM, repetition looks at the prompt too, and the other two at the reply alone."""
    rows, vocab = logits.shape
    counts = lax.map(counts.__getitem__, steering.slots)  # A TPU's gather would copy the table.
    repetition, presence, frequency = steering.penalties.T[:, :, None]
    logits = logits.at[jnp.arange(rows)[:, None], steering.biased_tokens].add(steering.biases)
    weakened = jnp.where(logits > 0, logits / repetition, logits * repetition)
    generated = (counts >> 1).astype(jnp.float32)
    logits = jnp.where(counts > 0, weakened, logits)
    logits -= frequency * generated + presence * (generated > 0)
    allowed = steering.allowed[:, :, None] >> jnp.arange(32, dtype=jnp.uint32) & 1
    return jnp.where(allowed.reshape(rows, -1)[:, :vocab] == 1, logits, -jnp.inf)
