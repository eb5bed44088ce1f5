"""The JAX side of the C++ matrix kernel in `cpu/`: its weight layout and its call."""

import ctypes
import functools
import importlib.util
import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import BFloat16, Bool, Float, Float32, Int, UInt16

PANEL = 32  # Outputs in a panel: one cache line of bfloat16 for each input.
_TARGET = "griffin_panel_matmul"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Panels:
    """A bfloat16 matrix in the order in which the kernel reads it.

    It is held as raw bits, because XLA's CPU back end widens a whole bfloat16 array to index it.
    """

    bits: UInt16[Array, "blocks panels in 32"]
    out: int = field(metadata={"static": True})  # Outputs of a block, without the padding.


def panel_shape(blocks: int, out: int, inputs: int) -> tuple[int, int, int, int]:
    return blocks, -(-out // PANEL), inputs, PANEL


def pack_panels(
    rows: Float[np.ndarray, "blocks out in"],
) -> UInt16[np.ndarray, "blocks panels in 32"]:
    """Round to bfloat16 and reorder. The result is a strided view, to be copied into place."""
    blocks, out, inputs = rows.shape
    bits = rows.astype(jnp.bfloat16, copy=False).view(np.uint16)
    if out % PANEL:
        bits = np.pad(bits, ((0, 0), (0, -out % PANEL), (0, 0)))
    return bits.reshape(blocks, -1, PANEL, inputs).swapaxes(2, 3)


def panel_rows(weight: Panels, rows: Int[Array, "*tokens"]) -> BFloat16[Array, "*tokens in"]:
    return weight.bits[0, rows // PANEL, :, rows % PANEL].view(jnp.bfloat16)


def panel_matmul(
    x: Float32[Array, "tokens blocks*in"], weight: Panels, live: Bool[Array, " tokens"]
) -> Float32[Array, "tokens blocks*out"]:
    if available := instruction_sets():
        return native_panel_matmul(x, weight, live, available[0])
    return jax_panel_matmul(x, weight, live)


def jax_panel_matmul(
    x: Float32[Array, "tokens blocks*in"], weight: Panels, live: Bool[Array, " tokens"]
) -> Float32[Array, "tokens blocks*out"]:
    """The kernel's twin, for an install without it. It widens only a few panels at a time."""
    blocks, panels, inputs, _ = weight.bits.shape
    span = math.gcd(panels, 8)
    x_blocks = x.reshape(len(x), blocks, inputs)

    def multiply(first: Array) -> Float32[Array, "tokens blocks span*32"]:
        bits = lax.dynamic_slice_in_dim(weight.bits, first, span, axis=1)
        wide = (bits.astype(jnp.uint32) << 16).view(jnp.float32)
        return jnp.einsum("tbi,bio->tbo", x_blocks, wide.swapaxes(1, 2).reshape(blocks, inputs, -1))

    spans = lax.map(multiply, jnp.arange(0, panels, span))
    product = jnp.moveaxis(spans, 0, 2).reshape(len(x), blocks, -1)[:, :, : weight.out]
    return jnp.where(live[:, None], product.reshape(len(x), -1), 0.0)


def native_panel_matmul(
    x: Float32[Array, "tokens blocks*in"],
    weight: Panels,
    live: Bool[Array, " tokens"],
    instruction_set: str,
) -> Float32[Array, "tokens blocks*out"]:
    """Tokens that are not live cost nothing, and come out as zeros."""
    product = jax.ShapeDtypeStruct((len(x), len(weight.bits) * weight.out), jnp.float32)
    scratch = jax.ShapeDtypeStruct(x.shape, jnp.float32)  # XLA reuses it; malloc would not.
    call = jax.ffi.ffi_call(_TARGET, (product, scratch))
    return call(x, weight.bits, live, instruction_set=instruction_set)[0]


def instruction_sets() -> list[str]:
    """The kernel's versions that this processor runs, best first. Empty if it was not built."""
    library = load_library()
    if library is None:
        return []
    library.griffin_instruction_set.restype = ctypes.c_char_p
    names: list[str] = []
    while name := library.griffin_instruction_set(len(names)):
        names.append(name.decode())
    return names


@functools.cache
def load_library() -> ctypes.CDLL | None:
    spec = importlib.util.find_spec("griffin_serve.kernels._cpu")
    if spec is None:
        return None
    library = ctypes.CDLL(spec.origin)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.GriffinPanelMatmul), "cpu")
    return library
