"""Quantised weights: what a code means, and how codes are packed (eXmY: arXiv 2405.13938).

Each 32 inputs of an output are a group, with one bfloat16 scale. A weight is scale * value(code).

    integer    value = code - 2^(bits - 1)
    eXmY       the top bit is the sign. With exponent e, its largest value E, and the mantissa as
               a fraction m: value = 2^(e - E) (1 + m), or 2^(1 - E) m where e is 0

A group fills exactly `bits` words of 32 bits. The codes are cut into planes whose widths are
powers of two (7 = 4 + 2 + 1), widest and lowest first, and a plane of width w takes w words. There
input 4q + b lies in byte b of word q w / 8, from bit q w % 8. So one shift and one mask give four
neighbouring inputs as four bytes, which is what a processor's dot-product instruction takes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import BFloat16, Float32, Int32, UInt32

from griffin_serve.config import WeightFormat

GROUP = 32


class QuantizedRows(NamedTuple):
    """Rows of a matrix on the host, as they are also stored in a file."""

    codes: UInt32[np.ndarray, "1 out groups bits"]
    scales: BFloat16[np.ndarray, "1 out groups"]


def count_groups(inputs: int) -> int:
    return -(-inputs // GROUP)


def pack(codes: Int32[Array, "32 ..."], bits: int) -> Int32[Array, "bits ..."]:
    words = []
    for low, width in _planes(bits):
        fields = (codes >> low & (1 << width) - 1).reshape(width, -1, *codes.shape[1:])
        words.append((fields << _shifts(fields.shape, width)).sum(1))
    return jnp.concatenate(words)


def unpack(words: Int32[Array, "bits ..."]) -> Int32[Array, "32 ..."]:
    bits, *rest = words.shape
    codes = jnp.zeros((GROUP, *rest), jnp.int32)
    for low, width in _planes(bits):
        shifts = _shifts((width, GROUP // width, *rest), width)
        fields = words[low : low + width][:, None] >> shifts & (1 << width) - 1
        codes |= fields.reshape(codes.shape) << low
    return codes


def decode(codes: Int32[Array, "..."], format: WeightFormat) -> Float32[Array, "..."]:
    half = 1 << format.bits - 1
    if format.exponent_bits is None:
        return (codes - half).astype(jnp.float32)
    # The fields move to their places in a float32, whose exponent bias is then made up.
    bias, spare_bits = _float32_layout(format)
    normal = lax.bitcast_convert_type(((codes & half - 1) << spare_bits) + bias, jnp.float32)
    magnitude = jnp.minimum(normal, 2 * (normal - np.int32(bias).view(np.float32)))
    return jnp.where(codes >= half, -magnitude, magnitude)


def encode(values: Float32[Array, "..."], format: WeightFormat) -> Int32[Array, "..."]:
    """The nearest codes. Values out of range take the outermost."""
    half = 1 << format.bits - 1
    if format.exponent_bits is None:
        return jnp.clip(jnp.round(values), -half, half - 1).astype(jnp.int32) + half
    bias, spare_bits = _float32_layout(format)
    magnitude = jnp.abs(values)
    normal = jnp.maximum(magnitude, magnitude / 2 + np.int32(bias).view(np.float32))
    rounded = (normal.view(jnp.int32) - bias + (1 << spare_bits - 1)) >> spare_bits
    return jnp.minimum(rounded, half - 1) + jnp.where(values < 0, half, 0)


def dequantize(
    words: Int32[Array, "bits ..."], scales: Float32[Array, "..."], format: WeightFormat
) -> Float32[Array, "32 ..."]:
    return decode(unpack(words), format) * scales


def _planes(bits: int) -> Iterator[tuple[int, int]]:
    """Each plane's lowest bit in a code, which is also its first word, and its width."""
    return ((bits & -2 * width, width) for width in (8, 4, 2, 1) if bits & width)


def _shifts(shape: tuple[int, ...], width: int) -> Int32[Array, "words fields ..."]:
    field = lax.broadcasted_iota(jnp.int32, shape, 1)
    return (field & 3) * 8 + (field >> 2) * width


def _float32_layout(format: WeightFormat) -> tuple[int, int]:
    """The bits of the format's lowest power of two, and how many mantissa bits it lacks."""
    exponent_bits = format.exponent_bits or 0
    return 128 - (1 << exponent_bits) << 23, 24 + exponent_bits - format.bits
