"""How far a quantised model's predictions are from the original's, on a text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float32, Int

from griffin_serve.checkpoint.load import Checkpoint
from griffin_serve.checkpoint.placement import place_weights
from griffin_serve.errors import ConfigError
from griffin_serve.kernels.choice import choose_kernels
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.sharding import tensor_mesh
from griffin_serve.model.stack import Model, Weights
from griffin_serve.model.state import empty_state
from griffin_serve.progress import track
from griffin_serve.text.codec import TextCodec

WINDOW = 512  # Tokens that are read together. Each window starts afresh.
_HEAD_ROWS = 64  # Positions whose logits are in memory at once.


@dataclass(frozen=True)
class Reading:
    """What is left of a model once it has read the text, so that two never share the memory."""

    model: Model
    head: Weights
    hidden: Float32[np.ndarray, "tokens width"]


@dataclass(frozen=True)
class Quality:
    tokens: int
    original_perplexity: float
    perplexity: float
    kl_divergence: float  # From the original, in nats a token.
    top_1_agreement: float


def cut_windows(text: str, codec: TextCodec, most_tokens: int) -> list[list[int]]:
    tokens = codec.tokenizer.encode(text)[:most_tokens]
    step = WINDOW - (codec.bos is not None)
    windows = [codec.prompt(tokens[at : at + step]).tokens for at in range(0, len(tokens), step)]
    if not text.strip() or len(windows[0]) < 2:
        raise ConfigError("the text for --eval is empty, or too short to score")
    return windows


def read_windows(checkpoint: Checkpoint, windows: Sequence[list[int]], label: str) -> Reading:
    """With the kernels that the server would use."""
    model, storage = checkpoint.model, checkpoint.storage(jax.default_backend())
    weights = place_weights(model, checkpoint.read, storage, tensor_mesh(jax.devices(), 1))
    kernels = choose_kernels("auto", storage)

    @jax.jit
    def read(weights: Weights, tokens: Int[Array, "1 window"], length: Int[Array, " 1"]) -> Array:
        state = empty_state(model.config, 1, WINDOW, storage.ring_dtype)
        zero = jnp.zeros(1, int)
        return model.forward(weights, state, Chunk(tokens, zero, zero, length, kernels))[0][0]

    hidden = []
    for window in track(windows, label, [1] * len(windows)):
        padded = np.pad(window, (0, WINDOW - len(window)))[None]
        hidden.append(np.asarray(read(weights, padded, np.array([len(window)])))[: len(window) - 1])
    name = "embedding.matrix" if model.config.tie_embeddings else "head.matrix"
    head = dict.fromkeys(weights, np.float32(0)) | {name: weights[name]}
    return Reading(model, head, np.concatenate(hidden))  # type: ignore[arg-type]


def compare(original: Reading, quantized: Reading, windows: Sequence[list[int]]) -> Quality:
    targets = np.concatenate([window[1:] for window in windows]).astype(np.int32)
    figures = []
    for first in range(0, len(targets), _HEAD_ROWS):
        rows = slice(first, first + _HEAD_ROWS)
        logprobs = (
            _logprobs(one.model, one.head, one.hidden[rows]) for one in (original, quantized)
        )
        figures.append(np.asarray(_compare_rows(*logprobs, targets[rows]), float))
    original_loss, loss, divergence, agreement = np.concatenate(figures).mean(0)
    return Quality(len(targets), np.exp(original_loss), np.exp(loss), divergence, agreement)


@partial(jax.jit, static_argnames="model")
def _logprobs(model: Model, head: Weights, hidden: Array) -> Float32[Array, "rows vocab"]:
    return jax.nn.log_softmax(model.logits(head, hidden, jnp.ones(len(hidden), bool)))


@jax.jit
def _compare_rows(original: Array, quantized: Array, targets: Array) -> Float32[Array, "rows 4"]:
    losses = (-one[jnp.arange(len(targets)), targets] for one in (original, quantized))
    divergence = (jnp.exp(original) * (original - quantized)).sum(-1)
    return jnp.column_stack([*losses, divergence, original.argmax(-1) == quantized.argmax(-1)])
