"""Put weights on the device in the layout that its kernels want."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
from jax.typing import DTypeLike

from griffin_serve.checkpoint.pieces import (
    ReadWeight,
    Shape,
    is_matrix,
    is_quantizable,
    matrix_pieces,
)
from griffin_serve.kernels.layouts import Storage, Weight, empty_matrix, fill
from griffin_serve.progress import track

_READERS = 4
_ALIGNMENT = 64  # JAX adopts a host array that is aligned like this, and copies any other.


def place_weights(
    shapes: Mapping[str, Shape], read: ReadWeight, storage: Storage, device: jax.Device
) -> dict[str, Weight]:
    def place(name: str) -> Weight:
        on_host = _read_weight(name, shapes[name], read, _storage_of(name, storage))
        return jax.block_until_ready(jax.device_put(on_host, device, may_alias=True))

    pool = ThreadPoolExecutor(_READERS)
    try:
        sizes = [math.prod(shape) for shape in shapes.values()]
        placed = track(pool.map(place, shapes), "Loading weights", sizes)
        return dict(zip(shapes, placed, strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest.


def abstract_weights(shapes: Mapping[str, Shape], storage: Storage) -> dict[str, Weight]:
    """The same arrays as shapes alone, for sizing and for a compiler."""
    return {
        name: empty_matrix(shape, _storage_of(name, storage), jax.ShapeDtypeStruct)
        if is_matrix(name)
        else jax.ShapeDtypeStruct(shape, np.float32)  # type: ignore[misc]
        for name, shape in shapes.items()
    }


def _storage_of(name: str, storage: Storage) -> Storage:
    return storage if is_quantizable(name) else replace(storage, format=None)


def _read_weight(name: str, shape: Shape, read: ReadWeight, storage: Storage) -> object:
    if not is_matrix(name):  # These are tiny, and stay float32.
        return np.asarray(read(name, shape, None), np.float32)
    matrix = empty_matrix(shape, storage, _allocate)
    for rows, piece in matrix_pieces(name, shape, read, storage.format):
        fill(matrix, rows, piece)
    return matrix


def _allocate(shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """NumPy asks Linux for huge pages, which XLA's own allocator does not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % _ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)
