"""Read one device's share of each weight, with no whole copy on any device."""

import jax
import numpy as np

from griffin_serve.checkpoint.pieces import ReadWeight, Shape, row_pieces
from griffin_serve.errors import ConfigError
from griffin_serve.kernels.formats import GROUP, QuantizedRows
from griffin_serve.kernels.layouts import Piece
from griffin_serve.model.sharding import split_axis
from griffin_serve.model.stack import Model


def shard_reader(read: ReadWeight, whole: Model, index: int) -> ReadWeight:
    """It takes a shard's shapes, and gives zeros for the padding."""

    def read_shard(name: str, shape: Shape, rows: slice | None) -> Piece:
        axis, whole_shape = split_axis(name, whole.config), whole.shapes[name]
        if axis is None:
            return read(name, shape, rows)
        first, count = index * shape[axis], shape[axis]
        if rows and axis == 1:
            return _read_rows(read, name, whole_shape, first + rows.start, rows.stop - rows.start)
        if rows is None:
            return _cut(read(name, whole_shape, None), axis, first, count)
        piece = _read_rows(read, name, whole_shape, rows.start, rows.stop - rows.start)
        if isinstance(piece, QuantizedRows):
            if count % GROUP:
                raise ConfigError(f"{name} cannot be sharded: its groups would be cut in two")
            first, count = first // GROUP, count // GROUP
        return _cut(piece, axis, first, count)

    return read_shard


def _read_rows(read: ReadWeight, name: str, shape: Shape, first: int, count: int) -> Piece:
    """In the pieces that one device would read, so that random weights are the same too."""
    pieces = list(row_pieces(shape[1], shape[0] * shape[2]))
    needed = [one for one in pieces if one.stop > first and one.start < first + count] or pieces[:1]
    parts = [read(name, shape, rows) for rows in needed]
    joined = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *parts)
    return _cut(joined, 1, first - needed[0].start, count)


def _cut(piece: Piece, axis: int, first: int, count: int) -> Piece:
    def cut(array: np.ndarray) -> np.ndarray:
        present = array[(slice(None),) * axis + (slice(first, first + count),)]
        missing = [(0, count - size if n == axis else 0) for n, size in enumerate(present.shape)]
        return np.pad(present, missing)

    return jax.tree.map(cut, piece)
