"""The linear recurrence h[t] = decay[t] * h[t - 1] + drive[t], three ways.

Each argument is `Planes`, real or complex. `decay` and `drive` are [rows, time, channels], and
`initial` is [rows, channels].
"""

from typing import Literal

from jax import lax

from griffin_serve.config import ScanChoice
from griffin_serve.kernels.planes import Planes, index, multiply, multiply_add

ScanKernel = Literal["pallas", "pallas-interpreted", "linear", "associative"]

_ALL = slice(None)


def choose_scan(choice: ScanChoice, platform: str) -> ScanKernel:
    if choice == "auto":
        return "pallas" if platform == "tpu" else "linear"
    if choice == "pallas" and platform != "tpu":
        return "pallas-interpreted"
    return choice


def scan(
    decay: Planes, drive: Planes, initial: Planes, kernel: ScanKernel
) -> tuple[Planes, Planes]:
    """Return every state, and the last one."""
    if decay[0].shape[1] == 1:  # A decode step has nothing to scan, and fuses with its neighbours.
        final = multiply_add(index(decay, _ALL, 0), initial, index(drive, _ALL, 0))
        return index(final, _ALL, None), final
    if kernel == "linear":
        return linear_scan(decay, drive, initial)
    if kernel == "associative":
        return associative_scan(decay, drive, initial)
    # Pallas is slow to import, and most CPU runs never need it.
    from griffin_serve.kernels.scan_tpu import pallas_scan

    return pallas_scan(decay, drive, initial, interpret=kernel == "pallas-interpreted")


def linear_scan(decay: Planes, drive: Planes, initial: Planes) -> tuple[Planes, Planes]:
    def step(state: Planes, inputs: tuple[Planes, Planes]) -> tuple[Planes, Planes]:
        state = multiply_add(inputs[0], state, inputs[1])
        return state, state

    def swap_rows_and_time(planes: Planes) -> Planes:
        return tuple(plane.swapaxes(0, 1) for plane in planes)

    final, states = lax.scan(step, initial, (swap_rows_and_time(decay), swap_rows_and_time(drive)))
    return swap_rows_and_time(states), final


def associative_scan(decay: Planes, drive: Planes, initial: Planes) -> tuple[Planes, Planes]:
    def compose(first: tuple[Planes, Planes], then: tuple[Planes, Planes]) -> tuple[Planes, Planes]:
        return multiply(first[0], then[0]), multiply_add(then[0], first[1], then[1])

    total_decay, from_zero = lax.associative_scan(compose, (decay, drive), axis=1)
    states = multiply_add(total_decay, index(initial, _ALL, None), from_zero)
    return states, index(states, _ALL, -1)
