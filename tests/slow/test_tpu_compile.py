"""The real TPU compiler on the 2B's serving programs. Nothing is run. `make test-tpu`."""

import socket

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import topologies

from griffin_serve.engine.programs import Lowerer
from griffin_serve.engine.shapes import BatchShape
from griffin_serve.kernels.scan import choose_scan
from griffin_serve.kernels.scan_tpu import pallas_scan
from griffin_serve.model.presets import PRESETS
from griffin_serve.model.stack import Model
from griffin_serve.model.state import empty_state, tree_bytes

SLOTS = 128


@pytest.fixture(scope="module", params=["v3", "v5e", "v6e"])
def on_chip(request):
    # libtpu asks a cloud metadata address when it starts, so it must have no network to ask on.
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "run this through `make test-tpu`, which isolates it"
    chip = topologies.get_topology_desc(f"{request.param}:2x2", "tpu").devices[0]
    sharding = jax.sharding.SingleDeviceSharding(chip)
    return lambda shape, dtype: jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


@pytest.fixture(scope="module")
def lowerer(on_chip):
    model = Model(PRESETS["recurrentgemma-2b"])
    weights = {
        name: on_chip(shape, jnp.bfloat16 if name.endswith(".matrix") else jnp.float32)
        for name, shape in model.shapes.items()
    }
    state = jax.eval_shape(lambda: empty_state(model.config, SLOTS, 2048, jnp.bfloat16))
    state = jax.tree.map(lambda leaf: on_chip(leaf.shape, leaf.dtype), state)
    return Lowerer(model, weights, state, on_chip((SLOTS,), jnp.int32), choose_scan("auto", "tpu"))


def kernel_calls(compiled):
    lines = compiled.as_text().splitlines()
    return sum('"tpu_custom_call"' in line and "rg_lru_scan" in line for line in lines)


def test_prefill_has_the_kernel_in_every_recurrent_layer(lowerer):
    assert kernel_calls(lowerer.forward(BatchShape(1, 1024)).compile()) == 18


def test_decode_updates_the_state_in_place(lowerer):
    memory = lowerer.forward(BatchShape(32, 1)).compile().memory_analysis()
    assert memory.alias_size_in_bytes >= tree_bytes(lowerer.state)
    assert memory.temp_size_in_bytes < tree_bytes(lowerer.state[2])


def test_sampling_does_not_copy_the_embedding(lowerer):
    memory = lowerer.sample(32).compile().memory_analysis()
    assert memory.temp_size_in_bytes < tree_bytes(lowerer.weights["embedding.matrix"]) / 4


@pytest.mark.parametrize("shape", [(1, 2, 1), (3, 17, 130), (64, 16, 2560), (8, 4096, 4096)])
@pytest.mark.parametrize("planes", [1, 2], ids=["real", "complex"])
def test_the_kernel_takes_any_length_and_width(on_chip, shape, planes):
    steps, initial = ((on_chip(size, jnp.float32),) * planes for size in (shape, shape[::2]))
    assert kernel_calls(jax.jit(pallas_scan).lower(steps, steps, initial).compile()) == 1
