"""Train the demo on the corpus from `models.corpus`, with the model code that serves it.

python -m models.train
"""

import argparse
import time
from pathlib import Path
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax

from griffin_serve.config import GRIFFIN_PATTERN, ModelConfig, ScanChoice, repeat_pattern
from griffin_serve.kernels.scan import choose_scan
from griffin_serve.model.presets import recurrent_gemma_scale
from griffin_serve.model.random_weights import random_weight
from griffin_serve.model.stack import Model
from models.corpus import VOCAB_SIZE, WORK
from models.export import export
from models.trainer import Parameters, Trainer, training_mesh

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


def train(trainer: Trainer, tokens: np.ndarray, is_reply: np.ndarray, steps: int) -> Parameters:
    rng = np.random.default_rng(0)
    shapes = Model(trainer.config).shapes
    weights = {name: jnp.asarray(random_weight(name, shape, rng)) for name, shape in shapes.items()}
    weights, moments, update = trainer.start(weights, make_optimizer(weights, steps))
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
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--scan", choices=get_args(ScanChoice), default="auto")
    parser.add_argument(
        "--tensor-parallel-size", type=int, default=1, help="the rest share the batch"
    )
    arguments = parser.parse_args()

    mesh = training_mesh(jax.devices(), arguments.tensor_parallel_size)
    scan = choose_scan(arguments.scan, jax.default_backend())
    trainer = Trainer(DEMO, mesh, arguments.dtype, scan)
    weights = train(trainer, **np.load(WORK / "train.npz"), steps=arguments.steps)
    stored = {name: np.asarray(value).astype(jnp.bfloat16) for name, value in weights.items()}
    export(DEMO, stored, WORK, arguments.out)

    rounded = {name: jnp.asarray(value, jnp.float32) for name, value in stored.items()}
    for name in ("new_chats", "new_words"):
        chats = np.load(WORK / f"{name}.npz")
        rows = slice(len(chats["tokens"]) // mesh.size * mesh.size)
        loss = trainer.loss(rounded, chats["tokens"][rows].astype(int), chats["is_reply"][rows])
        print(f"held-out loss on {name}: {loss:.3f}")


if __name__ == "__main__":
    main()
