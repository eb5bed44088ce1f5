from contextlib import nullcontext

import jax
from jax.experimental.pallas import tpu as pltpu


def tpu_or_interpreter():
    """Two cores in a random order would expose a sequential axis that was marked as parallel."""
    if jax.default_backend() == "tpu":
        return nullcontext()
    checks = pltpu.InterpretParams(num_cores_or_threads=2, random_seed=0, detect_races=True)
    return pltpu.force_tpu_interpret_mode(checks)
