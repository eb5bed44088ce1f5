import jax
import jax.numpy as jnp
import numpy as np
import pytest

from griffin_serve.kernels.attention import Ring, ring_attention

KV_HEADS, GROUP, HEAD_DIM = 2, 3, 8
attend = jax.jit(ring_attention, static_argnums=7)


def dense_attention(queries, keys, values, window):
    distance = np.subtract.outer(np.arange(len(keys)), np.arange(len(keys)))
    scores = np.einsum("thgd,khd->hgtk", queries, keys.astype(float)) / HEAD_DIM**0.5
    weights = np.exp(scores) * ((distance >= 0) & (distance <= window))
    return np.einsum(
        "hgtk,khd->thgd", weights / weights.sum(-1, keepdims=True), values.astype(float)
    )


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(("window", "chunk"), [(1, 4), (5, 1), (5, 16), (128, 50), (200, 64)])
def test_ragged_chunks_in_dirty_slots_equal_dense_attention(window, chunk, dtype):
    rng = np.random.default_rng(0)
    total = 2 * window + 40
    queries = rng.standard_normal((3, total + chunk, KV_HEADS, GROUP, HEAD_DIM), np.float32)
    keys, values = rng.standard_normal((2, 3, total + chunk, KV_HEADS, HEAD_DIM), np.float32)
    empty = Ring.empty((3, KV_HEADS, window, HEAD_DIM), dtype)
    dirty = jnp.full(empty.keys.shape, np.nan, dtype).view(empty.keys.dtype)
    ring = Ring(dirty, dirty)
    slots, starts = np.array([2, 0, 3]), np.zeros(3, int)  # The last row is padding.
    results = [[], []]

    while starts[:2].min() < total:
        lengths = np.minimum(rng.integers(0, chunk + 1, 3), total - starts) * [1, 1, 0]
        pick = (np.arange(3)[:, None], starts[:, None] + np.arange(chunk))
        y, ring = attend(
            queries[pick], keys[pick], values[pick], ring, slots, starts, lengths, window
        )
        for row in range(2):
            results[row].append(np.asarray(y)[row, : lengths[row]])
        starts = starts + lengths

    for row in range(2):
        expected = dense_attention(
            queries[row], keys[row].astype(dtype), values[row].astype(dtype), window
        )
        np.testing.assert_allclose(np.concatenate(results[row]), expected[:total], atol=1e-5)
    np.testing.assert_array_equal(ring.keys[1], dirty[1])
