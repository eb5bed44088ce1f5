"""How a matrix lies in a device's memory. The layout decides which kernel multiplies it.

A matrix is its diagonal blocks, each [out, in]; an ordinary one is a single block. On a CPU,
bfloat16 is held as raw bits, because XLA there widens a whole bfloat16 array to index it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import BFloat16, Float, Int32, UInt16, UInt32

from griffin_serve.config import WeightFormat, round_up
from griffin_serve.kernels.formats import QuantizedRows, count_groups

PANEL = 32  # Outputs in a panel: one cache line of bfloat16 for each input.
TILE_ROWS, TILE_COLUMNS = 8, 128  # A TPU's vector register.
BFLOAT16_ROWS = 2 * TILE_ROWS
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Panels:
    """bfloat16, in the order in which the C++ kernel reads it."""

    bits: UInt16[Array, "blocks panels in 32"]
    out: int = field(metadata=_STATIC)  # Outputs of a block, without the padding.


@dataclass(frozen=True, kw_only=True)
class _Quantized:
    format: WeightFormat = field(metadata=_STATIC)
    out: int = field(metadata=_STATIC)
    inputs: int = field(metadata=_STATIC)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class QuantizedPanels(_Quantized):
    """The same order for quantised weights."""

    codes: UInt32[Array, "panels groups bits 32"]
    scales: UInt16[Array, "panels groups 32"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class QuantizedColumns(_Quantized):
    """For an accelerator. Each word has a scale's shape, so unpacking moves nothing sideways."""

    codes: Int32[Array, "bits groups out"]
    scales: BFloat16[Array, "groups out"]
    platform: str = field(metadata=_STATIC)


Weight = Float[Array, "blocks out in"] | Panels | QuantizedPanels | QuantizedColumns
Piece = Float[np.ndarray, "blocks out in"] | QuantizedRows
Allocate = Callable[[tuple[int, ...], DTypeLike], Any]


@dataclass(frozen=True)
class Storage:
    platform: str
    dtype: str  # Of the rings, and of the matrices that are not quantised.
    format: WeightFormat | None = None

    @property
    def name(self) -> str:
        return str(self.format or self.dtype)

    @property
    def is_raw_bfloat16(self) -> bool:
        return self.platform == "cpu" and self.dtype == "bfloat16"

    @property
    def ring_dtype(self) -> DTypeLike:
        return jnp.uint16 if self.is_raw_bfloat16 else jnp.dtype(self.dtype)


def empty_matrix(shape: tuple[int, ...], storage: Storage, allocate: Allocate) -> Weight:
    """`allocate` gives zeros on the host for `fill`, or only a shape for a compiler."""
    blocks, out, inputs = shape
    panels, groups = -(-out // PANEL), count_groups(inputs)
    if storage.format is None:
        if storage.is_raw_bfloat16:
            return Panels(allocate((blocks, panels, inputs, PANEL), jnp.uint16), out)
        return allocate(shape, jnp.dtype(storage.dtype))
    sizes: dict[str, Any] = {"format": storage.format, "out": out, "inputs": inputs}
    if storage.platform == "cpu":
        codes = allocate((panels, groups, storage.format.bits, PANEL), jnp.uint32)
        return QuantizedPanels(codes, allocate((panels, groups, PANEL), jnp.uint16), **sizes)
    tiles = (round_up(groups, TILE_ROWS), round_up(out, TILE_COLUMNS))
    codes = allocate((storage.format.bits, *tiles), jnp.int32)
    return QuantizedColumns(codes, allocate(tiles, jnp.bfloat16), storage.platform, **sizes)


def fill(matrix: Any, rows: slice, piece: Piece) -> None:
    """Write rows into a matrix on the host. They start at a multiple of `PANEL`."""
    panels = slice(rows.start // PANEL, -(-rows.stop // PANEL))
    if not isinstance(piece, QuantizedRows):
        if isinstance(matrix, Panels):
            matrix.bits[:, panels] = _in_panels(piece.astype(jnp.bfloat16, copy=False).view("u2"))
        else:
            matrix[:, rows] = piece
    elif isinstance(matrix, QuantizedPanels):
        matrix.codes[panels] = _in_panels(piece.codes)[0]
        matrix.scales[panels] = _in_panels(piece.scales.view("u2"))[0]
    else:
        groups = piece.scales.shape[2]
        matrix.codes[:, :groups, rows] = piece.codes[0].view("i4").T
        matrix.scales[:groups, rows] = piece.scales[0].T


def _in_panels(rows: np.ndarray) -> np.ndarray:
    """[blocks, out, ...] as [blocks, panels, ..., 32]."""
    blocks, out, *rest = rows.shape
    if out % PANEL:
        rows = np.pad(rows, [(0, 0), (0, -out % PANEL)] + [(0, 0)] * len(rest))
    return np.moveaxis(rows.reshape(blocks, -1, PANEL, *rest), 2, -1)
