"""Time the scans on this machine's device, as in the Griffin paper's Figure 8."""

import time
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import jax
import numpy as np

from griffin_serve.kernels.scan import ScanKernel, choose_scan, scan

_CALLS_IN_FLIGHT = 4  # So that launching one hides behind running another.


def time_scans(batch: int, width: int, lengths: Sequence[int], repeats: int) -> dict[str, Any]:
    device = jax.devices()[0]
    kernels: list[ScanKernel] = ["linear", "associative"]
    if device.platform != "cpu":  # An interpreter's time says nothing about the kernel.
        kernels.append(choose_scan("pallas", device.platform))
    rng, points = np.random.default_rng(0), []
    for length in lengths:
        decay, drive = rng.random((2, batch, length, width), np.float32)
        inputs = jax.device_put(((decay,), (drive,), (drive[:, 0],)))
        for kernel in kernels:
            run = jax.jit(partial(scan, kernel=kernel))
            times = []
            for _ in range(repeats + 1):  # The first one compiles.
                started = time.perf_counter()
                jax.block_until_ready([run(*inputs) for _ in range(_CALLS_IN_FLIGHT)])
                times.append((time.perf_counter() - started) / _CALLS_IN_FLIGHT)
            points.append({"kernel": kernel, "length": length, "seconds": median(times[1:])})
    return {"device": device.device_kind, "batch": batch, "width": width, "points": points}
