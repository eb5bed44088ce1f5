"""This machine's device, measured with the server's own matrix product."""

import time
from dataclasses import replace
from functools import partial
from statistics import median

import jax
import numpy as np

from griffin_serve.checkpoint.pieces import random_piece
from griffin_serve.checkpoint.placement import read_weight
from griffin_serve.engine.memory import device_bytes
from griffin_serve.kernels.layouts import Storage, Weight
from griffin_serve.kernels.matmul import matmuls
from griffin_serve.model.state import tree_bytes
from griffin_serve.planning.devices import Device

_WIDTH = 4096
_MATRICES = 24  # More than any cache holds.
_REPEATS = 7


def measure_device(storage: Storage) -> Device:
    """Bandwidth comes from one token at a time, and the peak from many."""
    device = jax.devices()[0]
    storage = replace(storage, platform=device.platform)
    shape, read = (1, _WIDTH, _WIDTH), partial(random_piece, storage.format)
    matrices = [
        jax.device_put(read_weight(f"{number}.matrix", shape, read, storage), may_alias=True)
        for number in range(_MATRICES)
    ]
    tokens, few = (96, 3) if device.platform == "cpu" else (4096, _MATRICES)
    bandwidth = tree_bytes(matrices) / _seconds(1, matrices)
    peak = 2 * tokens * few * _WIDTH**2 / _seconds(tokens, matrices[:few])
    name = f"this machine's {device.device_kind}, as measured"
    return Device(name, device.platform, device_bytes(device), bandwidth, peak)


@jax.jit
def _chain(x: jax.Array, matrices: list[Weight]) -> jax.Array:
    for matrix in matrices:
        (x,) = matmuls(x, [matrix], np.ones(len(x), bool))  # type: ignore[arg-type]
    return x


def _seconds(tokens: int, matrices: list[Weight]) -> float:
    x, times = jax.device_put(np.ones((tokens, _WIDTH), np.float32)), []
    for _ in range(_REPEATS + 1):  # The first one compiles.
        started = time.perf_counter()
        _chain(x, matrices).block_until_ready()
        times.append(time.perf_counter() - started)
    return median(times[1:])
