import re

import jax
import jax.numpy as jnp
import pytest

from griffin_serve.config import WeightFormat
from griffin_serve.engine.blueprint import Blueprint
from griffin_serve.engine.programs import Lowerer
from griffin_serve.engine.shapes import BatchShape, Shapes
from griffin_serve.kernels.choice import choose_kernels
from griffin_serve.kernels.layouts import Storage
from griffin_serve.model.presets import PRESETS
from griffin_serve.model.sharding import tensor_mesh
from griffin_serve.model.stack import Model
from griffin_serve.model.state import empty_state, tree_bytes


def state_shapes(config, slots):
    return jax.eval_shape(lambda: empty_state(config, slots, config.window, jnp.bfloat16))


@pytest.mark.parametrize(
    ("name", "parameters", "state_bytes"),
    [
        ("recurrentgemma-2b", 2_682_862_080, 8 * 2 * 2048 * 256 * 2 + 18 * 4 * 2560 * 4),
        ("recurrentgemma-9b", 8_579_977_216, 12 * 2 * 2048 * 256 * 2 + 26 * 4 * 4096 * 4),
    ],
)
def test_sizes(name, parameters, state_bytes):
    assert Model(PRESETS[name]).parameter_count == parameters
    assert tree_bytes(state_shapes(PRESETS[name], 1)) == state_bytes


def test_the_papers_7b_presets_are_deepminds(oracle):
    for name in ("griffin-7b", "hawk-7b"):
        config, theirs = PRESETS[name], oracle("deepmind_preset", name)
        assert {key: getattr(config, key) for key in theirs} == theirs | {
            "blocks": tuple(theirs["blocks"])
        }


@pytest.mark.parametrize(
    ("shape", "format"), [(BatchShape(1, 1), None), (BatchShape(4, 16), WeightFormat(4))]
)
def test_a_cpu_step_of_the_2b_copies_no_state_and_widens_no_matrix(shape, format):
    storage = Storage("cpu", "bfloat16", format)
    blueprint = Blueprint(Model(PRESETS["recurrentgemma-2b"]), storage, 2048)
    lowerer = Lowerer(
        blueprint, choose_kernels("auto", storage), tensor_mesh(jax.devices(), 1), Shapes(32, 256)
    )
    state = lowerer.state
    compiled = lowerer.forward(shape).compile()
    assert not re.search(r"= \w+\[32,\S+ copy\(", compiled.as_text())
    memory = compiled.memory_analysis()
    assert memory.alias_size_in_bytes == tree_bytes(state)
    assert memory.temp_size_in_bytes < tree_bytes(state[2].keys)
