import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams  # It has no public name.
from jax.experimental.pallas import tpu as pltpu

from griffin_serve.kernels.scan import choose_scan, scan
from griffin_serve.kernels.scan_gpu import gpu_scan
from griffin_serve.kernels.scan_tpu import pallas_scan


@pytest.fixture(params=[1, 2], ids=["real", "complex"])
def inputs(request):
    def make(rows, steps, channels):
        rng, planes, shape = np.random.default_rng(0), request.param, (rows, steps, channels)
        decay = rng.uniform(0.8, 1, shape) * np.exp(1j * rng.uniform(0, planes - 1, shape))
        return (
            tuple(np.float32([decay.real, decay.imag][:planes])),
            tuple(rng.standard_normal((planes, *shape), np.float32)),
            tuple(rng.standard_normal((planes, rows, channels), np.float32)),
        )

    return make


def joined(planes):
    return planes[0] if len(planes) == 1 else planes[0] + 1j * planes[1]


def assert_equals_lax_scan(result, *arguments):
    def one_row(decay, drive, initial):
        return lax.scan(lambda h, x: (x[0] * h + x[1],) * 2, initial, (decay, drive))

    final, states = jax.vmap(one_row)(*map(joined, arguments))
    np.testing.assert_allclose(joined(result[0]), states, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(joined(result[1]), final, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (2, 16, 128), (3, 17, 130), (1, 600, 64), (2, 270, 1200)]
)
def test_pallas_kernel_equals_lax_scan(inputs, shape):
    """Two cores in a random order would expose a time axis that was marked as parallel."""
    arguments = inputs(*shape)
    checks = pltpu.InterpretParams(num_cores_or_threads=2, random_seed=0, detect_races=True)
    with pltpu.force_tpu_interpret_mode(checks):
        result = pallas_scan(*arguments)
    assert_equals_lax_scan(result, *arguments)


def test_the_gpu_kernel_equals_lax_scan_in_its_interpreter(inputs):
    arguments = inputs(2, 11, 130)
    assert_equals_lax_scan(
        gpu_scan(*arguments, interpret=InterpretGPUParams(detect_races=True)), *arguments
    )


def test_the_gpu_kernel_lowers_for_cuda(inputs):
    lowered = jax.jit(gpu_scan).trace(*inputs(2, 100, 300)).lower(lowering_platforms=("cuda",))
    assert "mosaic_gpu" in lowered.as_text()


@pytest.mark.device
@pytest.mark.parametrize("shape", [(3, 17, 130), (2, 300, 1200)])
def test_this_devices_kernel_and_its_gradient_equal_lax_scans(inputs, shape):
    arguments, kernel = inputs(*shape), choose_scan("pallas", jax.default_backend())
    assert_equals_lax_scan(jax.jit(scan, static_argnums=3)(*arguments, kernel), *arguments)

    def loss(arguments, kernel):
        return sum(
            jnp.sin(n + plane).sum()
            for n, plane in enumerate(jax.tree.leaves(scan(*arguments, kernel)))
        )

    ours, theirs = (
        jax.jit(jax.grad(loss), static_argnums=1)(arguments, k) for k in (kernel, "linear")
    )
    for one, reference in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(one, reference, atol=1e-5 * np.abs(reference).max())


@pytest.mark.parametrize("kernel", ["linear", "associative", "pallas-interpreted"])
@pytest.mark.parametrize("steps", [1, 37])
def test_each_choice_equals_lax_scan(inputs, kernel, steps):
    arguments = inputs(2, steps, 20)
    assert_equals_lax_scan(jax.jit(scan, static_argnums=3)(*arguments, kernel), *arguments)


@pytest.mark.parametrize(
    ("choice", "platform", "kernel"),
    [
        ("auto", "tpu", "pallas"),
        ("auto", "cpu", "linear"),
        ("auto", "gpu", "linear"),
        ("pallas", "tpu", "pallas"),
        ("pallas", "gpu", "pallas-gpu"),
        ("pallas", "cpu", "pallas-interpreted"),
        ("associative", "tpu", "associative"),
    ],
)
def test_choice_by_platform(choice, platform, kernel):
    assert choose_scan(choice, platform) == kernel
