"""Train the demo on the corpus from `models.corpus`, with the model code that serves it.

python -m models.train
"""

import argparse
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Bool, Float32, Int

from griffin_serve.config import GRIFFIN_PATTERN, ModelConfig, repeat_pattern
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.presets import recurrent_gemma_scale
from griffin_serve.model.random_weights import random_weight
from griffin_serve.model.stack import Model
from griffin_serve.model.state import empty_state
from models.corpus import VOCAB_SIZE, WORK
from models.export import export

DEMO = ModelConfig(
    blocks=repeat_pattern(GRIFFIN_PATTERN, 6),
    vocab_size=VOCAB_SIZE,
    width=256,
    mlp_width=512,
    rnn_width=256,
    gate_blocks=4,
    heads=4,
    head_dim=64,
    embedding_scale=recurrent_gemma_scale(256),
    logit_cap=30.0,
    window=64,  # Half a training chat, so that the model learns to work with a full window.
)
BATCH = 32

Parameters = dict[str, Array]
Tokens = Int[Array, "chats tokens"]
Mask = Bool[Array, "chats tokens"]


def reply_loss(model: Model, weights: Parameters, tokens: Tokens, is_reply: Mask) -> Array:
    """Mean cross-entropy, in nats, of the tokens that the model writes."""
    rows, length = tokens[:, 1:].shape
    chunk = Chunk(tokens[:, :-1], jnp.arange(rows), jnp.zeros(rows, int), jnp.full(rows, length))
    state = empty_state(model.config, rows, ring_capacity=0, dtype=jnp.float32)
    hidden, _ = model.forward(weights, state, chunk)
    logits = model.logits(weights, hidden, chunk.live)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:])
    return jnp.mean(losses, where=is_reply[:, 1:])


def make_optimizer(weights: Parameters, steps: int) -> optax.GradientTransformation:
    """Muon for the layers' matrices, which learns the most from few tokens. Adam for the rest."""
    rate = optax.join_schedules(
        [optax.linear_schedule(0, 4e-3, steps // 50), optax.linear_schedule(4e-3, 0, steps // 2)],
        [steps - steps // 2],
    )
    matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1)
    layouts = {
        name: matrix if name.startswith("layers.") and name.endswith(".matrix") else None
        for name in weights
    }
    muon = optax.contrib.muon(
        rate, weight_decay=0.05, muon_weight_dimension_numbers=layouts, consistent_rms=0.2
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def train(model: Model, tokens: np.ndarray, is_reply: np.ndarray, steps: int) -> Parameters:
    rng = np.random.default_rng(0)
    weights = {
        name: jnp.asarray(random_weight(name, shape, rng)) for name, shape in model.shapes.items()
    }
    optimizer = make_optimizer(weights, steps)

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(
        weights: Parameters, moments: optax.OptState, tokens: Tokens, is_reply: Mask
    ) -> tuple[Parameters, optax.OptState, Float32[Array, ""]]:
        loss, gradients = jax.value_and_grad(reply_loss, 1)(model, weights, tokens, is_reply)
        changes, moments = optimizer.update(gradients, moments, weights)
        return optax.apply_updates(weights, changes), moments, loss

    moments = optimizer.init(weights)
    started = time.monotonic()
    for step in range(steps):
        rows = (step * BATCH + np.arange(BATCH)) % len(tokens)
        weights, moments, loss = update(weights, moments, tokens[rows].astype(int), is_reply[rows])
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.3f}, {time.monotonic() - started:.0f} s", flush=True)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--out", type=Path, default=Path("griffin_serve/demo"))
    arguments = parser.parse_args()

    model = Model(DEMO)
    weights = train(model, **np.load(WORK / "train.npz"), steps=arguments.steps)
    stored = {name: np.asarray(value).astype(jnp.bfloat16) for name, value in weights.items()}
    export(DEMO, stored, WORK, arguments.out)

    rounded = {name: jnp.asarray(value, jnp.float32) for name, value in stored.items()}
    for name in ("new_chats", "new_words"):
        chats = np.load(WORK / f"{name}.npz")
        loss = reply_loss(model, rounded, chats["tokens"].astype(int), chats["is_reply"])
        print(f"held-out loss on {name}: {loss:.3f}")


if __name__ == "__main__":
    main()
