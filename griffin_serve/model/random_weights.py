"""Random weights of a healthy scale, for `--load-format dummy` and as a start for training."""

import math

import numpy as np
from jaxtyping import Float32

from griffin_serve.model.recurrent import DECAY_POWER


def random_weight(
    name: str, shape: tuple[int, ...], rng: np.random.Generator
) -> Float32[np.ndarray, "..."]:
    leaf = name.rpartition(".")[2]
    if leaf in ("bias", "scale"):
        return np.zeros(shape, np.float32)
    if leaf == "decay":  # As in the paper, the slowest decay of a channel is in [0.9, 0.999].
        log_a = np.log(rng.uniform(0.9, 0.999, shape))
        return np.log(np.expm1(-log_a / DECAY_POWER)).astype(np.float32)
    if leaf == "angle":
        return rng.uniform(0, math.pi / 10, shape).astype(np.float32)
    fan_in = shape[0] if leaf == "taps" else shape[-1]
    # Uniform, because it is several times quicker to draw than normal.
    values = rng.random(shape, np.float32)
    values -= 0.5
    values *= math.sqrt(12 / fan_in)
    return values
