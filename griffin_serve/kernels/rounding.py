"""Round weights to a format. Each group tries several scales, and keeps the one that errs least."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import BFloat16, Float, Float32, Int32

from griffin_serve.config import WeightFormat
from griffin_serve.kernels.formats import GROUP, QuantizedRows, decode, encode, pack

_BATCH = 8192  # Groups in a call. One shape needs one compilation, and this one fits the cache.


def quantize(rows: Float[np.ndarray, "1 out in"], format: WeightFormat) -> QuantizedRows:
    _, out, inputs = rows.shape
    padded = np.pad(np.asarray(rows[0], np.float32), ((0, 0), (0, -inputs % GROUP)))
    groups = padded.reshape(-1, GROUP)
    batches = np.pad(groups, ((0, -len(groups) % _BATCH), (0, 0))).reshape(-1, _BATCH, GROUP)
    results = jax.device_get([_quantize_groups(batch, format) for batch in batches])
    words, scales = (np.concatenate(parts)[: len(groups)] for parts in zip(*results, strict=True))
    codes = words.view(np.uint32).reshape(1, out, -1, format.bits)
    return QuantizedRows(codes, scales.reshape(1, out, -1))


@partial(jax.jit, static_argnames="format")
def _quantize_groups(
    groups: Float32[Array, "groups 32"], format: WeightFormat
) -> tuple[Int32[Array, "groups bits"], BFloat16[Array, " groups"]]:
    weights = groups.T  # A sum over a group is then a sum of whole vectors.
    lowest, highest = weights.min(0), weights.max(0)
    # An integer has one more negative value than positive, so the largest weight takes that side.
    largest = jnp.where(-lowest > highest, lowest, highest)
    plain_scales = largest / decode(jnp.arange(1 << format.bits), format).min()
    unit = jnp.where(largest == 0, 0, 1 / largest)  # So that no square underflows.

    def scaled(stretch: Array) -> Float32[Array, " groups"]:
        return lax.reduce_precision(plain_scales * stretch, exponent_bits=8, mantissa_bits=7)

    def codes_for(scales: Float32[Array, " groups"]) -> Int32[Array, "32 groups"]:
        return encode(weights * jnp.where(scales == 0, 0, 1 / scales), format)

    def error(stretch: Array) -> Float32[Array, " groups"]:
        scales = scaled(stretch)
        errors = decode(codes_for(scales), format) * scales - weights
        # Large weights matter most: the plain squared error would clip them, and cost perplexity.
        return jnp.square((errors * unit) * (weights * unit)).sum(0)

    stretches = jnp.linspace(0.9, 1.2, 13) if format.bits < 8 else jnp.ones(1)
    scales = scaled(stretches[lax.map(error, stretches).argmin(0)])
    return pack(codes_for(scales), format.bits).T, scales.astype(jnp.bfloat16)
