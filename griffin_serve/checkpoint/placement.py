"""Put weights on the devices in the layout that their kernels want."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.typing import DTypeLike

from griffin_serve.checkpoint.pieces import (
    ReadWeight,
    Shape,
    is_matrix,
    is_quantizable,
    matrix_pieces,
)
from griffin_serve.checkpoint.shards import shard_reader
from griffin_serve.kernels.layouts import Storage, Weight, empty_matrix, fill
from griffin_serve.model.sharding import weight_spec
from griffin_serve.model.stack import Model
from griffin_serve.progress import map_in_threads

_READERS = 4
_ALIGNMENT = 64  # JAX adopts a host array that is aligned like this, and copies any other.


def place_weights(
    model: Model, read: ReadWeight, storage: Storage, mesh: Mesh
) -> dict[str, Weight]:
    shapes, readers = model.shapes, [read]
    if mesh.size > 1:
        whole = Model(model.config)
        readers = [shard_reader(read, whole, index) for index in range(mesh.size)]

    def place(name: str) -> Weight:
        shards = []
        for device, read_shard in zip(mesh.devices.flat, readers, strict=True):
            on_host = read_weight(name, shapes[name], read_shard, _storage_of(name, storage))
            shards.append(jax.block_until_ready(jax.device_put(on_host, device, may_alias=True)))
        sharding = NamedSharding(mesh, weight_spec(name, model.config))
        return jax.tree.map(lambda *arrays: _join(arrays, sharding), *shards)

    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    return map_in_threads(place, sizes, _READERS, "Loading weights")


def abstract_weights(shapes: Mapping[str, Shape], storage: Storage) -> dict[str, Weight]:
    """The same arrays as shapes alone, for sizing and for a compiler."""
    return {
        name: empty_matrix(shape, _storage_of(name, storage), jax.ShapeDtypeStruct)
        if is_matrix(name)
        else jax.ShapeDtypeStruct(shape, np.float32)  # type: ignore[misc]
        for name, shape in shapes.items()
    }


def _join(shards: Sequence[jax.Array], sharding: NamedSharding) -> jax.Array:
    first, *rest = shards[0].shape
    shape = (first * len(shards) if sharding.spec else first, *rest)
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def _storage_of(name: str, storage: Storage) -> Storage:
    return storage if is_quantizable(name) else replace(storage, format=None)


def read_weight(name: str, shape: Shape, read: ReadWeight, storage: Storage) -> object:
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
