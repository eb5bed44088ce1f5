"""Matrices in each layout, and a reading of the packed format that shares no code with ours."""

import numpy as np
from ml_dtypes import bfloat16

from griffin_serve.config import WeightFormat
from griffin_serve.kernels.formats import QuantizedRows
from griffin_serve.kernels.layouts import Storage, empty_matrix, fill

EXMY = [f"e{x}m{y}" for x in range(8) for y in range(8) if 2 <= x + y <= 7]


def code_values(name):
    """What each code stands for, by the definition in docs/quantization.md."""
    if name.startswith("int"):
        return np.arange(2 ** int(name[3:])) - 2.0 ** (int(name[3:]) - 1)
    top, steps = 2 ** int(name[1]) - 1, 2 ** int(name[3])
    sizes = [
        2.0 ** (e - top) * (1 + m / steps) if e else 2.0 ** (1 - top) * m / steps
        for e in range(top + 1)
        for m in range(steps)
    ]
    return np.concatenate([sizes, np.negative(sizes)])


def read_rows(rows, name):
    """Packed rows as float64, a bit at a time."""
    codes = np.zeros((*rows.scales.shape, 32), int)
    low = 0
    for width in (width for width in (8, 4, 2, 1) if rows.codes.shape[-1] & width):
        for q, b, bit in np.ndindex(8, 4, width):
            word = rows.codes[..., low + q * width // 8].astype(int)
            codes[..., 4 * q + b] += (word >> (8 * b + q * width % 8 + bit) & 1) << (low + bit)
        low += width
    values = code_values(name)[codes] * rows.scales.astype(float)[..., None]
    return values.reshape(*values.shape[:2], -1)


def random_matrix(shape, name, platform="cpu", seed=0):
    """A matrix as the device holds it, and its values."""
    rng = np.random.default_rng(seed)
    _, out, inputs = shape
    if name in ("bfloat16", "float32"):
        storage = Storage(platform, name)
        piece = (rng.standard_normal(shape) / inputs**0.5).astype(bfloat16)
        values = piece.astype(float)
    else:
        storage = Storage(platform, "bfloat16", format := WeightFormat.parse(name))
        groups = (1, out, -(-inputs // 32))
        scales = rng.standard_normal(groups) / inputs**0.5 / code_values(name).max()
        words = rng.integers(0, 2**32, (*groups, format.bits), np.uint32)
        piece = QuantizedRows(words, scales.astype(bfloat16))
        values = read_rows(piece, name)[:, :, :inputs]
    matrix = empty_matrix(shape, storage, np.zeros)
    fill(matrix, slice(0, out), piece)
    return matrix, values
