"""The linear recurrence h[t] = decay[t] * h[t - 1] + drive[t], several ways.

Each argument is `Planes`, real or complex. `decay` and `drive` are [rows, time, channels], and
`initial` is [rows, channels].
"""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

from griffin_serve.config import ScanChoice
from griffin_serve.kernels.planes import Planes, conjugate, index, multiply, multiply_add

ScanKernel = Literal["pallas", "pallas-gpu", "pallas-interpreted", "linear", "associative"]

_ALL = slice(None)


def choose_scan(choice: ScanChoice, platform: str) -> ScanKernel:
    if choice == "auto":  # The GPU kernel is no default until it has been run on a card.
        return "pallas" if platform == "tpu" else "linear"
    if choice == "pallas" and platform != "tpu":
        return "pallas-gpu" if platform == "gpu" else "pallas-interpreted"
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
    return _kernel_scan(kernel, decay, drive, initial)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _kernel_scan(
    kernel: ScanKernel, decay: Planes, drive: Planes, initial: Planes
) -> tuple[Planes, Planes]:
    # Pallas is slow to import, and most CPU runs never need it.
    if kernel == "pallas-gpu":
        from griffin_serve.kernels.scan_gpu import gpu_scan

        return gpu_scan(decay, drive, initial)
    from griffin_serve.kernels.scan_tpu import pallas_scan

    return pallas_scan(decay, drive, initial, interpret=kernel == "pallas-interpreted")


def _scan_forward(
    kernel: ScanKernel, decay: Planes, drive: Planes, initial: Planes
) -> tuple[tuple[Planes, Planes], tuple[Planes, ...]]:
    states, final = _kernel_scan(kernel, decay, drive, initial)
    return (states, final), (decay, initial, states)


def _scan_backward(
    kernel: ScanKernel, kept: tuple[Planes, ...], gradients: tuple[Planes, Planes]
) -> tuple[Planes, Planes, Planes]:
    """The gradient is the same recurrence backwards, with the conjugate of the next decay."""
    (decay, initial, states), (of_states, of_final) = kept, gradients
    backwards = (_ALL, slice(None, None, -1))
    one = tuple(jnp.full_like(plane, n == 0) for n, plane in enumerate(initial))
    later_decay = _delayed(conjugate(index(decay, *backwards)), one)
    reversed_sums, at_start = _kernel_scan(
        kernel, later_decay, index(of_states, *backwards), of_final
    )
    of_drive = index(reversed_sums, *backwards)
    of_decay = multiply(of_drive, conjugate(_delayed(states, initial)))
    return of_decay, of_drive, multiply(conjugate(index(decay, _ALL, 0)), at_start)


_kernel_scan.defvjp(_scan_forward, _scan_backward)


def _delayed(steps: Planes, first: Planes) -> Planes:
    pairs = zip(first, steps, strict=True)
    return tuple(jnp.concatenate([head[:, None], rest[:, :-1]], axis=1) for head, rest in pairs)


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
