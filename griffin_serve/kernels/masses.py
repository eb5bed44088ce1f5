"""The sampler's pass over the vocabulary: a C++ kernel for the CPU, and its twin in plain JAX."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float32

from griffin_serve.kernels import native

Blocks = Float32[Array, "rows blocks block"]
Masses = Float32[Array, "rows blocks"]
PerRow = Float32[Array, " rows"]


def weights_above(logits: Blocks, floor: PerRow, peak: PerRow, temperature: PerRow) -> Blocks:
    """Unnormalised probabilities, or 0 for a logit at or below the floor. None is above `peak`."""
    weights = jnp.exp((logits - peak[:, None, None]) / temperature[:, None, None])
    return jnp.where(logits > floor[:, None, None], weights, 0.0)


def masses_above(logits: Blocks, floor: PerRow, peak: PerRow, temperature: PerRow) -> Masses:
    """Each block's sum of those weights. At an infinite temperature it is a count."""
    inputs = (logits, floor, peak, temperature)
    if not native.instruction_sets():
        return _jax_masses(*inputs)
    return lax.platform_dependent(*inputs, cpu=_native_masses, default=_jax_masses)


def _jax_masses(*inputs: Array) -> Masses:
    return weights_above(*inputs).sum(-1)


def _native_masses(*inputs: Array) -> Masses:
    masses = jax.ShapeDtypeStruct(inputs[0].shape[:2], jnp.float32)
    return native.call("masses", [], inputs, [masses])[0]
