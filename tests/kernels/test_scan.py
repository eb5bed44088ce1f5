import jax
import numpy as np
import pytest
from jax import lax
from jax.experimental.pallas import tpu as pltpu

from griffin_serve.kernels.scan import choose_scan, scan
from griffin_serve.kernels.scan_tpu import pallas_scan


def inputs(rows, steps, channels):
    rng = np.random.default_rng(0)
    decay = rng.uniform(0.8, 1, (rows, steps, channels)).astype(np.float32)
    drive = rng.standard_normal((rows, steps, channels), np.float32)
    return decay, drive, rng.standard_normal((rows, channels), np.float32)


def assert_equals_lax_scan(result, decay, drive, initial):
    def one_row(decay, drive, initial):
        return lax.scan(lambda h, x: (x[0] * h + x[1],) * 2, initial, (decay, drive))

    final, states = jax.vmap(one_row)(decay, drive, initial)
    np.testing.assert_allclose(result[0], states, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(result[1], final, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (2, 16, 128), (3, 17, 130), (1, 600, 64), (2, 270, 1200)]
)
def test_pallas_kernel_equals_lax_scan(shape):
    """Two cores in a random order would expose a time axis that was marked as parallel."""
    arguments = inputs(*shape)
    checks = pltpu.InterpretParams(num_cores_or_threads=2, random_seed=0, detect_races=True)
    with pltpu.force_tpu_interpret_mode(checks):
        result = pallas_scan(*arguments)
    assert_equals_lax_scan(result, *arguments)


@pytest.mark.parametrize("kernel", ["linear", "associative", "pallas-interpreted"])
@pytest.mark.parametrize("steps", [1, 37])
def test_each_choice_equals_lax_scan(kernel, steps):
    arguments = inputs(2, steps, 20)
    assert_equals_lax_scan(jax.jit(scan, static_argnums=3)(*arguments, kernel), *arguments)


@pytest.mark.parametrize(
    ("choice", "platform", "kernel"),
    [
        ("auto", "tpu", "pallas"),
        ("auto", "cpu", "linear"),
        ("auto", "gpu", "linear"),
        ("pallas", "tpu", "pallas"),
        ("pallas", "cpu", "pallas-interpreted"),
        ("associative", "tpu", "associative"),
    ],
)
def test_choice_by_platform(choice, platform, kernel):
    assert choose_scan(choice, platform) == kernel
