"""Products with matrices in panels: the call of the C++ kernel, and its twin in plain JAX."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float32, Int, UInt16, UInt32

from griffin_serve.config import round_up
from griffin_serve.kernels import native
from griffin_serve.kernels.formats import GROUP, dequantize
from griffin_serve.kernels.layouts import PANEL, Panels, QuantizedPanels

Paneled = Panels | QuantizedPanels
Tokens = Float32[Array, "tokens features"]


def native_matmuls(
    x: Tokens, weights: Sequence[Paneled], live: Bool[Array, " tokens"]
) -> Sequence[Tokens]:
    """The matrices share a format. Tokens that are not live cost nothing, and come out as zeros."""
    bits, exponent_bits = 16, 8
    if isinstance(weights[0], QuantizedPanels):
        format = weights[0].format
        bits = format.bits
        exponent_bits = -1 if format.exponent_bits is None else format.exponent_bits
    # The first output is scratch space for the packed tokens. XLA reuses it; malloc would not.
    widths = [round_up(x.shape[1], GROUP), *(_blocks(one) * one.out for one in weights)]
    outputs = [jax.ShapeDtypeStruct((len(x), width), jnp.float32) for width in widths]
    inputs = [x, live, *jax.tree.leaves(weights)]
    return native.call("matmul", [len(weights), bits, exponent_bits], inputs, outputs)[1:]


def jax_matmul(x: Tokens, weight: Paneled, live: Bool[Array, " tokens"]) -> Tokens:
    """The twin, which an install without the kernel runs. It widens a few panels at a time."""
    blocks, panels = _blocks(weight), -(-weight.out // PANEL)
    span = math.gcd(panels, 8)
    if isinstance(weight, QuantizedPanels) and weight.format.exponent_bits is None:
        x = round_activations(x, weight.format.bits)

    def multiply(first: Array) -> Float32[Array, "tokens blocks span*32"]:
        columns = _widen_span(weight, first, span).swapaxes(1, 2).reshape(blocks, -1, span * PANEL)
        return jnp.einsum("tbi,bio->tbo", x.reshape(len(x), blocks, -1), columns)

    spans = lax.map(multiply, jnp.arange(0, panels, span))
    product = jnp.moveaxis(spans, 0, 2).reshape(len(x), blocks, -1)[:, :, : weight.out]
    return jnp.where(live[:, None], product.reshape(len(x), -1), 0.0)


def round_activations(x: Tokens, weight_bits: int) -> Tokens:
    """To int8 with a scale for each group. `RoundGroups` in cpu/loops/integer.h says why so."""
    groups = jnp.pad(x, ((0, 0), (0, -x.shape[1] % GROUP))).reshape(len(x), -1, GROUP)
    largest = jnp.abs(groups).max(-1, keepdims=True)
    if weight_bits == 8:
        pairs = groups[..., ::2] + groups[..., 1::2]
        largest = jnp.maximum(largest, jnp.abs(pairs).max(-1, keepdims=True))
    rounded = jnp.round(groups * jnp.where(largest > 1e-30, 127 / largest, 0)) * (largest / 127)
    return rounded.reshape(len(x), -1)[:, : x.shape[1]]


def panel_rows(weight: Paneled, rows: Int[Array, " tokens"]) -> Float32[Array, "tokens in"]:
    panels, lanes = rows // PANEL, rows % PANEL
    if isinstance(weight, Panels):
        return _as_float32(weight.bits[0, panels, :, lanes])
    codes, scales = weight.codes[panels, :, :, lanes], weight.scales[panels, :, lanes]
    return _dequantize(weight, codes, scales)


def _widen_span(weight: Paneled, first: Array, span: int) -> Float32[Array, "blocks span in 32"]:
    if isinstance(weight, Panels):
        return _as_float32(lax.dynamic_slice_in_dim(weight.bits, first, span, axis=1))
    parts = (lax.dynamic_slice_in_dim(part, first, span) for part in (weight.codes, weight.scales))
    return _dequantize(weight, *parts)[None]


def _dequantize(
    weight: QuantizedPanels,
    codes: UInt32[Array, "n groups bits *lanes"],
    scales: UInt16[Array, "n groups *lanes"],
) -> Float32[Array, "n in *lanes"]:
    words = jnp.moveaxis(codes.view(jnp.int32), 2, 0)
    values = jnp.moveaxis(dequantize(words, _as_float32(scales), weight.format), 0, 2)
    return values.reshape(len(codes), -1, *codes.shape[3:])[:, : weight.inputs]


def _as_float32(bits: UInt16[Array, "..."]) -> Float32[Array, "..."]:
    return (bits.astype(jnp.uint32) << 16).view(jnp.float32)


def _blocks(weight: Paneled) -> int:
    return len(weight.bits) if isinstance(weight, Panels) else 1
