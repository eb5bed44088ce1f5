from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from griffin_serve.kernels.attention import Ring, ring_attention
from tests.support.kernel_versions import VERSIONS, on_version
from tests.support.tpu_or_interpreter import tpu_or_interpreter

KV_HEADS = 2


def dense_attention(queries, keys, values, window):
    distance = np.subtract.outer(np.arange(len(keys)), np.arange(len(keys)))
    scores = np.einsum("thgd,khd->hgtk", queries, keys.astype(float)) / keys.shape[-1] ** 0.5
    weights = np.exp(scores) * ((distance >= 0) & (distance <= (window or len(keys))))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("hgtk,khd->thgd", weights, values.astype(float))


def check(attend, stored, window, chunk, total, group=3, head_dim=8, atol=1e-5):
    """Two sequences in ragged chunks, in slots full of NaN, beside a row of padding."""
    rng = np.random.default_rng(0)
    draw = partial(rng.standard_normal, dtype=np.float32)
    more = ((0, 0), (0, chunk), (0, 0), (0, 0))
    queries = np.pad(draw((3, total, KV_HEADS, group, head_dim)), (*more, (0, 0)))
    keys, values = (np.pad(draw((3, total, KV_HEADS, head_dim)), more) for _ in range(2))
    empty = Ring.empty(3, KV_HEADS, window or total, head_dim, stored)
    dirty = np.full(empty.keys.shape, np.nan, empty.dtype).view(stored)
    ring = Ring(dirty, dirty)
    slots, starts = np.array([2, 0, 3]), np.zeros(3, int)
    results = [[], []]

    while starts[:2].min() < total:
        lengths = np.minimum(rng.integers(0, 2 * chunk, 3).clip(0, chunk), total - starts)
        lengths[2] = 0
        pick = (np.arange(3)[:, None], starts[:, None] + np.arange(chunk))
        y, ring = attend(queries[pick], keys[pick], values[pick], ring, slots, starts, lengths)
        for row in range(2):
            results[row].append(np.asarray(y)[row, : lengths[row]])
        starts = starts + lengths

    outputs = np.stack([np.concatenate(pieces) for pieces in results])
    for row in range(2):
        rounded = (heads[row].astype(empty.dtype) for heads in (keys, values))
        expected = dense_attention(queries[row], *rounded, window)
        np.testing.assert_allclose(outputs[row], expected[:total], atol=atol)
    assert np.asarray(ring.keys)[1].tobytes() == dirty[1].tobytes()
    return outputs


@pytest.mark.parametrize(
    "stored", [pytest.param(jnp.float32, marks=pytest.mark.device), jnp.uint16]
)
@pytest.mark.parametrize(("window", "chunk"), [(1, 40), (5, 1), (128, 50), (200, 64), (None, 64)])
def test_xla_equals_dense_attention(window, chunk, stored):
    attend = jax.jit(partial(ring_attention, window=window, kernel="xla"))
    check(attend, stored, window, chunk, total=2 * (window or 100) + 80)


@pytest.mark.device
@pytest.mark.parametrize(
    ("window", "chunk", "total", "stored"),
    [
        (2, 1, 4, jnp.float32),
        (32, 30, 50, jnp.bfloat16),
        (512, 300, 800, jnp.float32),
        (None, 200, 512, jnp.float32),
    ],
)
def test_the_tpu_kernel_equals_dense_attention(window, chunk, total, stored):
    # A TPU rounds the queries and the softmax to the ring's type. The interpreter does not.
    is_rounded = jax.default_backend() != "cpu" and stored == jnp.bfloat16
    with tpu_or_interpreter():
        attend = jax.jit(partial(ring_attention, window=window, kernel="pallas"))
        check(attend, stored, window, chunk, total, atol=0.03 if is_rounded else 1e-5)


def native(version, window):
    return on_version(version, partial(ring_attention, window=window, kernel="c++"))


@pytest.mark.native
@pytest.mark.parametrize("version", VERSIONS)
@settings(max_examples=6)
@given(st.none() | st.integers(1, 300), st.integers(1, 90), st.integers(1, 14), st.integers(1, 70))
@example(288, 70, 10, 64)
def test_the_kernel_equals_dense_attention(version, window, chunk, group, head_dim):
    total = min(9 * chunk, 2 * (window or 150) + 40)
    check(native(version, window), jnp.uint16, window, chunk, total, group, head_dim)


@pytest.mark.native
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("window", "chunks", "total"), [(32, (1, 40), 40), (300, (47, 256), 700)])
def test_the_kernel_gives_the_same_bits_wherever_chunks_fall(window, chunks, total, version):
    small, large = (check(native(version, window), jnp.uint16, window, n, total) for n in chunks)
    np.testing.assert_array_equal(small, large)
