"""Run a function on one version of the C++ kernels.

With KERNEL_DRIVER set to a command, the calls go to that build of kernel_driver.cc instead.
"""

import io
import os
import shlex
import subprocess
from unittest.mock import patch

import jax
import numpy as np

from griffin_serve.kernels import native

DRIVER = shlex.split(os.environ.get("KERNEL_DRIVER", ""))
VERSIONS = (
    subprocess.check_output(DRIVER, text=True).split() if DRIVER else native.instruction_sets()
)


def on_version(version, function):
    """`version` None is an install without the kernels."""

    def traced(*arguments):
        with (
            patch.object(native, "instruction_sets", lambda: [version] if version else []),
            patch.object(native, "call", call_driver if DRIVER else native.call),
        ):
            return function(*arguments)

    return jax.jit(traced)


def call_driver(kernel, settings, inputs, outputs, in_place=None):
    command = [*DRIVER, kernel, native.instruction_sets()[0]]

    def numbers(*values):
        return np.array(values, np.int64).tobytes()

    def encode(arrays):
        return numbers(len(arrays)) + b"".join(
            numbers(one.itemsize, one.ndim, *one.shape, one.nbytes) + one.tobytes()
            for one in arrays
        )

    def run(*arrays):
        arrays = [np.asarray(array) for array in arrays]
        results = [np.full(output.shape, 0x7FC1, output.dtype) for output in outputs]  # Rubbish.
        for source, target in (in_place or {}).items():
            results[target] = arrays[source]
        request = numbers(len(settings), *settings) + encode(arrays) + encode(results)
        reply = io.BytesIO(subprocess.check_output(command, input=request))
        return [np.frombuffer(reply.read(r.nbytes), r.dtype).reshape(r.shape) for r in results]

    return jax.pure_callback(run, list(outputs), *inputs)
