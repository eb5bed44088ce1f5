"""The Pallas TPU scan. The state stays in VMEM while the inputs stream through in blocks."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Float32

LANES = 128
# Mosaic loads only aligned groups of rows at a dynamic index, so the loop moves a slab at a time.
SLAB = 16
# Three double-buffered float32 blocks of this size take 6 MiB; TPU v3 has 16 MiB of VMEM.
MAX_BLOCK_STEPS = 256
MAX_BLOCK_CHANNELS = 1024


def pallas_scan(
    decay: Float32[Array, "rows time channels"],
    drive: Float32[Array, "rows time channels"],
    initial: Float32[Array, "rows channels"],
    *,
    interpret: bool = False,
) -> tuple[Float32[Array, "rows time channels"], Float32[Array, "rows channels"]]:
    rows, steps, channels = decay.shape
    block_steps, time_blocks = _split(steps, SLAB, MAX_BLOCK_STEPS)
    block_channels, channel_blocks = _split(channels, LANES, MAX_BLOCK_CHANNELS)

    # Decay 1 and drive 0 carry the state through the padding unchanged.
    extra_channels = (0, block_channels * channel_blocks - channels)
    padding = ((0, 0), (0, block_steps * time_blocks - steps), extra_channels)
    decay = jnp.pad(decay, padding, constant_values=1.0)
    drive = jnp.pad(drive, padding)
    initial = jnp.pad(initial, ((0, 0), extra_channels))[:, None]

    steps_block = pl.BlockSpec((None, block_steps, block_channels), lambda r, c, t: (r, t, c))
    # This block ignores the time index, which is what keeps it in VMEM between time blocks.
    state_block = pl.BlockSpec((None, 1, block_channels), lambda r, c, t: (r, 0, c))
    states, final = pl.pallas_call(
        _scan_block,
        name="rg_lru_scan",
        grid=(rows, channel_blocks, time_blocks),
        in_specs=[steps_block, steps_block, state_block],
        out_specs=[steps_block, state_block],
        out_shape=[jax.ShapeDtypeStruct(like.shape, jnp.float32) for like in (drive, initial)],
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary")
        ),
        interpret=interpret,
    )(decay, drive, initial)
    return states[:, :steps, :channels], final[:, 0, :channels]


def _split(size: int, unit: int, limit: int) -> tuple[int, int]:
    """Block size and count: the largest block that divides `size` rounded up to whole units."""
    units = pl.cdiv(size, unit)
    block_units = max(n for n in range(1, limit // unit + 1) if units % n == 0)
    return block_units * unit, units // block_units


def _scan_block(decay: Any, drive: Any, initial: Any, states: Any, carry: Any) -> None:
    """One grid step. Each argument is a reference to a block in VMEM."""

    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        carry[...] = initial[...]

    def scan_slab(index: Array, state: Float32[Array, "1 block"]) -> Float32[Array, "1 block"]:
        slab = pl.ds(pl.multiple_of(index * SLAB, SLAB), SLAB)
        slab_decay, slab_drive = decay[slab, :], drive[slab, :]
        results = []
        for step in range(SLAB):
            state = slab_decay[step : step + 1] * state + slab_drive[step : step + 1]
            results.append(state)
        states[slab, :] = jnp.concatenate(results)
        return state

    carry[...] = lax.fori_loop(0, decay.shape[0] // SLAB, scan_slab, carry[...])
