"""The Mosaic GPU scan. Each thread keeps one channel's state in a register."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from griffin_serve.kernels.planes import Planes, index, multiply_add

THREADS = 128  # A warpgroup. Its loads of one step are one contiguous run.
SLAB = 8  # Steps that are loaded before the first is used, to hide the memory's latency.


def gpu_scan(
    decay: Planes, drive: Planes, initial: Planes, *, interpret: Any = None
) -> tuple[Planes, Planes]:
    """The arguments and results are those of `scan.scan`."""
    planes = len(decay)
    rows, steps, channels = decay[0].shape
    padding = ((0, 0), (0, -steps % SLAB), (0, -channels % THREADS))
    inputs = [jnp.pad(plane, padding) for plane in (*decay, *drive)]
    inputs += [jnp.pad(plane, padding[::2]) for plane in initial]
    shape = inputs[0].shape

    def scan_channels(*references: Any) -> None:
        decay, drive, initial, states = (
            references[n * planes : (n + 1) * planes] for n in range(4)
        )
        row, mine = lax.axis_index("row"), pl.ds(lax.axis_index("block") * THREADS, THREADS)

        def scan_slab(number: Array, state: Planes) -> Planes:
            places = [(row, number * SLAB + step, mine) for step in range(SLAB)]
            loaded = [(index(decay, *place), index(drive, *place)) for place in places]
            for place, (step_decay, step_drive) in zip(places, loaded, strict=True):
                state = multiply_add(step_decay, state, step_drive)
                for reference, plane in zip(states, state, strict=True):
                    reference[place] = plane
            return state

        lax.fori_loop(0, shape[1] // SLAB, scan_slab, index(initial, row, mine))

    states = plgpu.kernel(
        scan_channels,
        out_type=(jax.ShapeDtypeStruct(shape, jnp.float32),) * planes,
        grid=(rows, shape[2] // THREADS),
        grid_names=("row", "block"),
        interpret=interpret,
    )(*inputs)
    every, real = slice(None), slice(channels)
    return index(states, every, slice(steps), real), index(states, every, steps - 1, real)
