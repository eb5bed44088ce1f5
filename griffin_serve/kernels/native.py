"""Calls into the C++ kernels in `cpu/`, from inside a jitted program."""

import ctypes
import functools
import importlib.util
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

_TARGET = "griffin_kernel"


def call(
    kernel: str,
    settings: Sequence[int],
    inputs: Sequence[Array],
    outputs: Sequence[jax.ShapeDtypeStruct],
    in_place: dict[int, int] | None = None,
) -> Sequence[Array]:
    """`in_place` maps an input's index to the output that shares its memory."""
    run = jax.ffi.ffi_call(_TARGET, outputs, input_output_aliases=in_place)
    numbers = np.array(settings, np.int64)
    return run(*inputs, kernel=kernel, instruction_set=instruction_sets()[0], settings=numbers)


@functools.cache
def instruction_sets() -> list[str]:
    """The kernels' versions that this processor runs, best first. Empty if they were not built."""
    spec = importlib.util.find_spec("griffin_serve.kernels._cpu")
    if spec is None:
        return []
    library = ctypes.CDLL(spec.origin)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.GriffinKernel), "cpu")
    library.griffin_instruction_set.restype = ctypes.c_char_p
    names: list[str] = []
    while name := library.griffin_instruction_set(len(names)):
        names.append(name.decode())
    return names
