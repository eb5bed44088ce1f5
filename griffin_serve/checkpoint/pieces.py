"""Weights are read a few rows at a time, so that loading needs little memory to spare."""

import math
import zlib
from collections.abc import Callable, Iterator

import numpy as np
from ml_dtypes import bfloat16

from griffin_serve.config import WeightFormat
from griffin_serve.errors import CheckpointError
from griffin_serve.kernels.formats import QuantizedRows, count_groups
from griffin_serve.kernels.layouts import PANEL, Piece
from griffin_serve.kernels.rounding import quantize
from griffin_serve.model.random_weights import random_weight

Shape = tuple[int, ...]
# (name, shape, rows) -> a whole weight, or these rows of each block of a matrix.
ReadWeight = Callable[[str, Shape, slice | None], Piece]

_PIECE_VALUES = 1 << 20


def is_matrix(name: str) -> bool:
    return name.endswith(".matrix")


def is_quantizable(name: str) -> bool:
    """The RG-LRU's gates keep their precision: an error in a decay compounds at every token."""
    return is_matrix(name) and ".lru." not in name


def row_pieces(rows: int, row_size: int) -> Iterator[slice]:
    step = max(_PIECE_VALUES // row_size // PANEL, 1) * PANEL
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def matrix_pieces(
    name: str, shape: Shape, read: ReadWeight, format: WeightFormat | None
) -> Iterator[tuple[slice, Piece]]:
    """Pieces that are not yet in `format` are rounded to it."""
    blocks, out, inputs = shape
    for rows in row_pieces(out, blocks * inputs):
        piece = read(name, shape, rows)
        if format and not isinstance(piece, QuantizedRows):
            if not np.isfinite(piece := piece.astype(np.float32)).all():
                raise CheckpointError(f"{name} holds NaN or infinity, which cannot be quantised.")
            piece = quantize(piece, format)
        yield rows, piece


def random_piece(format: WeightFormat | None, name: str, shape: Shape, rows: slice | None) -> Piece:
    """For `--load-format dummy`. Matrices are drawn as bits, many times quicker than as floats."""
    source = np.random.SFC64([zlib.crc32(name.encode()), rows.start if rows else 0])
    if rows is None:
        return random_weight(name, shape, np.random.Generator(source))

    def random_bits(dtype: type, *size: int) -> np.ndarray:
        count = math.prod(size)
        words = source.random_raw(count * np.dtype(dtype).itemsize // 8 + 1)
        return words.view(dtype)[:count].reshape(size)

    blocks, out, inputs = shape[0], rows.stop - rows.start, shape[2]
    if format and is_quantizable(name):
        groups = count_groups(inputs)
        largest = 2 ** (format.bits - 1) if format.exponent_bits is None else 2
        scales = np.full((1, out, groups), math.sqrt(3 / inputs) / largest, bfloat16)
        scales[:, :, ::2] *= -1  # An integer's codes have a mean of -0.5, which would add up.
        return QuantizedRows(random_bits(np.uint32, 1, out, groups, format.bits), scales)
    # A random sign and size, over two octaves whose root mean square is about 1 / sqrt(inputs).
    bits = random_bits(np.uint16, blocks, out, inputs)
    bits &= 0x80FF
    bits += bfloat16(0.43 / math.sqrt(inputs)).view(np.uint16)
    return bits.view(bfloat16)
