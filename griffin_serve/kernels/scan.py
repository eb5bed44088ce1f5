"""The linear recurrence h[t] = decay[t] * h[t - 1] + drive[t], three ways."""

from typing import Literal

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float32

from griffin_serve.config import ScanChoice

ScanKernel = Literal["pallas", "pallas-interpreted", "linear", "associative"]

Steps = Float32[Array, "rows time channels"]
Carry = Float32[Array, "rows channels"]


def choose_scan(choice: ScanChoice, platform: str) -> ScanKernel:
    if choice == "auto":
        return "pallas" if platform == "tpu" else "linear"
    if choice == "pallas" and platform != "tpu":
        return "pallas-interpreted"
    return choice


def scan(decay: Steps, drive: Steps, initial: Carry, kernel: ScanKernel) -> tuple[Steps, Carry]:
    """Return every state, and the last one."""
    if decay.shape[1] == 1:  # A decode step has nothing to scan, and fuses with its neighbours.
        final = decay[:, 0] * initial + drive[:, 0]
        return final[:, None], final
    if kernel == "linear":
        return linear_scan(decay, drive, initial)
    if kernel == "associative":
        return associative_scan(decay, drive, initial)
    # Pallas is slow to import, and most CPU runs never need it.
    from griffin_serve.kernels.scan_tpu import pallas_scan

    return pallas_scan(decay, drive, initial, interpret=kernel == "pallas-interpreted")


def linear_scan(decay: Steps, drive: Steps, initial: Carry) -> tuple[Steps, Carry]:
    def step(state: Carry, inputs: tuple[Carry, Carry]) -> tuple[Carry, Carry]:
        state = inputs[0] * state + inputs[1]
        return state, state

    final, states = lax.scan(step, initial, (decay.swapaxes(0, 1), drive.swapaxes(0, 1)))
    return states.swapaxes(0, 1), final


def associative_scan(decay: Steps, drive: Steps, initial: Carry) -> tuple[Steps, Carry]:
    def compose(first: tuple[Steps, Steps], then: tuple[Steps, Steps]) -> tuple[Steps, Steps]:
        return first[0] * then[0], first[1] * then[0] + then[1]

    total_decay, from_zero = lax.associative_scan(compose, (decay, drive), axis=1)
    states = total_decay * jnp.expand_dims(initial, 1) + from_zero
    return states, states[:, -1]
