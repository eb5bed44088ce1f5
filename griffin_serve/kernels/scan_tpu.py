"""The Pallas TPU scan. The state stays in VMEM while the inputs stream through in blocks."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from griffin_serve.kernels.planes import Planes, index, multiply_add

LANES = 128
# Mosaic loads only aligned groups of rows at a dynamic index, so the loop moves a slab at a time.
SLAB = 16
# Three double-buffered float32 blocks of this size take 6 MiB of TPU v3's 16 MiB of VMEM.
# Complex blocks have two planes, so they get half the steps.
MAX_BLOCK_STEPS = 256
MAX_BLOCK_CHANNELS = 1024


def pallas_scan(
    decay: Planes, drive: Planes, initial: Planes, *, interpret: bool = False
) -> tuple[Planes, Planes]:
    """The arguments and results are those of `scan.scan`."""
    planes = len(decay)
    rows, steps, channels = decay[0].shape
    block_steps, time_blocks = _split(steps, SLAB, MAX_BLOCK_STEPS // planes)
    block_channels, channel_blocks = _split(channels, LANES, MAX_BLOCK_CHANNELS)

    # Decay 1 and drive 0 carry the state through the padding unchanged.
    extra_channels = (0, block_channels * channel_blocks - channels)
    padding = ((0, 0), (0, block_steps * time_blocks - steps), extra_channels)
    one = (1.0, 0.0)
    decay = tuple(jnp.pad(plane, padding, constant_values=one[n]) for n, plane in enumerate(decay))
    drive = tuple(jnp.pad(plane, padding) for plane in drive)
    initial = tuple(jnp.pad(plane, ((0, 0), extra_channels))[:, None] for plane in initial)

    steps_block = pl.BlockSpec((None, block_steps, block_channels), lambda r, c, t: (r, t, c))
    # This block ignores the time index, which is what keeps it in VMEM between time blocks.
    state_block = pl.BlockSpec((None, 1, block_channels), lambda r, c, t: (r, 0, c))
    steps_blocks, state_blocks = (steps_block,) * planes, (state_block,) * planes
    states, final = pl.pallas_call(
        _scan_block,
        name="rg_lru_scan",
        grid=(rows, channel_blocks, time_blocks),
        in_specs=[steps_blocks, steps_blocks, state_blocks],
        out_specs=(steps_blocks, state_blocks),
        out_shape=jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (drive, initial)),
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary")
        ),
        cost_estimate=pl.CostEstimate(
            flops=2 * planes**2 * drive[0].size,
            transcendentals=0,
            bytes_accessed=3 * planes * drive[0].nbytes,
        ),
        interpret=interpret,
    )(decay, drive, initial)
    every, real = slice(None), slice(channels)
    return index(states, every, slice(steps), real), index(final, every, 0, real)


def _split(size: int, unit: int, limit: int) -> tuple[int, int]:
    """Block size and count: the largest block that divides `size` rounded up to whole units."""
    units = pl.cdiv(size, unit)
    block_units = max(n for n in range(1, limit // unit + 1) if units % n == 0)
    return block_units * unit, units // block_units


def _scan_block(decay: Any, drive: Any, initial: Any, states: Any, carry: Any) -> None:
    """One grid step. Each argument holds, for each plane, a reference to a block in VMEM."""

    def store(references: Any, values: Planes, where: Any = ...) -> None:
        for reference, value in zip(references, values, strict=True):
            reference[where] = value

    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        store(carry, index(initial, ...))

    def scan_slab(number: Array, state: Planes) -> Planes:
        slab = pl.ds(pl.multiple_of(number * SLAB, SLAB), SLAB)
        slab_decay, slab_drive = index(decay, slab), index(drive, slab)
        results = []
        for step in range(SLAB):
            row = slice(step, step + 1)
            state = multiply_add(index(slab_decay, row), state, index(slab_drive, row))
            results.append(state)
        store(states, tuple(map(jnp.concatenate, zip(*results, strict=True))), slab)
        return state

    store(carry, lax.fori_loop(0, decay[0].shape[0] // SLAB, scan_slab, index(carry, ...)))
