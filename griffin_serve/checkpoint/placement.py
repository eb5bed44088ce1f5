"""Put weights on the device in the form that its kernels want, with little memory to spare."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from griffin_serve.kernels.matmul import Weight
from griffin_serve.kernels.matmul_cpu import PANEL, Panels, pack_panels, panel_shape
from griffin_serve.progress import track

Shape = tuple[int, ...]
# (name, shape, rows) -> a whole weight, or these rows of each block of a matrix.
ReadWeight = Callable[[str, Shape, slice | None], Float[np.ndarray, "..."]]

_PIECE_VALUES = 1 << 20
_READERS = 4
_ALIGNMENT = 64  # JAX adopts a host array that is aligned like this, and copies any other.


def place_weights(
    shapes: Mapping[str, Shape], read: ReadWeight, dtype: DTypeLike, device: jax.Device
) -> dict[str, Weight]:
    """Matrices take `dtype`. The other weights are tiny, and stay float32."""

    def place(name: str) -> Weight:
        shape = shapes[name]
        if not name.endswith(".matrix"):
            return jax.device_put(read(name, shape, None).astype(np.float32), device)
        blocks, out, inputs = shape
        packed = uses_panels(dtype, device.platform)
        host = _allocate(panel_shape(*shape), np.uint16) if packed else _allocate(shape, dtype)
        for rows in row_pieces(out, blocks * inputs):
            piece = read(name, shape, rows)
            if packed:
                host[:, rows.start // PANEL : -(-rows.stop // PANEL)] = pack_panels(piece)
            else:
                host[:, rows] = piece
        placed = jax.device_put(host, device, may_alias=True).block_until_ready()
        return Panels(placed, out) if packed else placed

    with ThreadPoolExecutor(_READERS) as pool:
        sizes = [math.prod(shape) for shape in shapes.values()]
        placed = track(pool.map(place, shapes), "Loading weights", sizes)
        return dict(zip(shapes, placed, strict=True))


def uses_panels(dtype: DTypeLike, platform: str) -> bool:
    return platform == "cpu" and jnp.dtype(dtype) == jnp.bfloat16


def row_pieces(rows: int, row_size: int) -> Iterator[slice]:
    step = max(_PIECE_VALUES // row_size // PANEL, 1) * PANEL
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def _allocate(shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """NumPy asks Linux for huge pages, which XLA's own allocator does not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % _ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)
