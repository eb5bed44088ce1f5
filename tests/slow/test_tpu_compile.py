"""The real TPU compiler on the serving programs. Nothing is run. `make test-tpu`."""

import json
import math
import re
import socket
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest

from griffin_serve.config import WeightFormat
from griffin_serve.engine.blueprint import Blueprint
from griffin_serve.engine.programs import Lowerer, compile_programs
from griffin_serve.engine.shapes import BatchShape, Shapes
from griffin_serve.kernels.choice import choose_kernels
from griffin_serve.kernels.layouts import Storage
from griffin_serve.kernels.scan_tpu import pallas_scan
from griffin_serve.model.presets import PRESETS
from griffin_serve.model.stack import Model
from griffin_serve.model.state import tree_bytes
from griffin_serve.planning.ahead_of_time import absent_mesh, read_figures
from griffin_serve.planning.devices import as_jax_sees, find_device
from tests.support.helpers import run_command

CHIPS = ["v3", "v4", "v5e", "v6e"]
SLOTS, ROWS = 128, 8


@pytest.fixture(autouse=True)
def isolated():
    # libtpu asks a cloud metadata address when it starts, so it must have no network to ask on.
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "run this through `make test-tpu`, which isolates it"


def plan_for(config, chip, shards, format):
    storage = Storage("tpu", "bfloat16", format and WeightFormat.parse(format))
    blueprint = Blueprint(Model(config, shards), storage, config.window or 2048)
    mesh = absent_mesh(find_device(chip), shards)
    return blueprint, Lowerer(blueprint, choose_kernels("auto", storage), mesh, Shapes(SLOTS, 1024))


def kernel_calls(compiled, name):
    lines = compiled.as_text().splitlines()
    return sum('"tpu_custom_call"' in line and name in line for line in lines)


def large_copies(compiled, least_values):
    """Copies within HBM. One into VMEM, "S(1)", is a prefetch."""
    found = re.findall(r"= \w+\[([\d,]+)\](\S*) (?:copy|transpose)\(", compiled.as_text())
    return [
        s
        for s, layout in found
        if math.prod(map(int, s.split(","))) >= least_values and "S(1)" not in layout
    ]


@pytest.mark.parametrize("format", [None, "int8"])
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(("size", "shards"), [("2b", 1), ("2b", 4), ("9b", 4)])
def test_the_serving_programs(size, shards, chip, format, record_property):
    config = PRESETS[f"recurrentgemma-{size}"]
    blueprint, lowerer = plan_for(config, chip, shards, format)
    # Prefill is the slowest to compile, and three layers hold every kind.
    _, shallow = plan_for(replace(config, blocks=config.blocks[:3]), chip, shards, format)
    jobs = {
        "decode": lambda: lowerer.forward(BatchShape(ROWS, 1)),
        "prefill": lambda: shallow.forward(BatchShape(1, 1024)),
    }
    decode, prefill = compile_programs(jobs).values()
    assert [kernel_calls(prefill, name) for name in ("rg_lru_scan", "ring_attention")] == [2, 1]
    assert kernel_calls(decode, "ring_attention") == config.blocks.count("attention")
    assert read_figures(decode)["hbm_bytes"] < as_jax_sees(find_device(chip)).memory_bytes

    footprint, figures = blueprint.footprint, read_figures(decode)
    assert figures["all_reduces"] == (2 * len(config.blocks) + 1 if shards > 1 else 0)
    assert decode.memory_analysis().alias_size_in_bytes >= SLOTS * footprint.request_bytes
    one_pool = SLOTS * 2048 * 256 * 2
    assert figures["temporary_bytes"] < one_pool
    assert not large_copies(decode, config.width**2 // shards // 4)
    layer_bytes = footprint.weight_bytes - head_bytes(lowerer, shards)
    ratio = figures["traffic_bytes"] / (layer_bytes + ROWS * footprint.request_bytes)
    record_property("traffic_ratio", ratio)
    if (chip, shards, format) == ("v3", 4, "int8") and 1.15 <= ratio < 1.25:
        pytest.xfail("v3 keeps activations in HBM, where they weigh on shards this small")
    assert 1 < ratio < 1.15


def head_bytes(lowerer, shards):
    return tree_bytes(lowerer.weights["embedding.matrix"]) // shards


@pytest.mark.parametrize(
    ("chip", "shards", "format"),
    [("v3", 4, "int8"), ("v4", 1, None), ("v5e", 1, "int8"), ("v6e", 4, None)],
)
def test_sampling_does_not_copy_the_head(chip, shards, format, record_property):
    _, lowerer = plan_for(PRESETS["recurrentgemma-2b"], chip, shards, format)
    sample = lowerer.sample(ROWS).compile()
    assert not large_copies(sample, 2 * ROWS * 256_000)
    record_property(
        "beyond_head", read_figures(sample)["traffic_bytes"] - head_bytes(lowerer, shards)
    )


@pytest.mark.parametrize(("preset", "format"), [("mqa-400m", "int4"), ("griffin-400m", "e4m2")])
def test_other_families_formats_and_shapes(preset, format):
    config = replace(PRESETS[preset], blocks=PRESETS[preset].blocks[:3])
    _, lowerer = plan_for(config, "v5e", 1, format)
    for shape in (BatchShape(1, 1), BatchShape(16, 16)):
        assert kernel_calls(lowerer.forward(shape).compile(), "quantized_matmul")


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("shape", [(1, 2, 1), (3, 17, 130), (64, 16, 2560), (8, 4096, 4096)])
@pytest.mark.parametrize("planes", [1, 2], ids=["real", "complex"])
def test_the_scan_takes_any_length_and_width(chip, shape, planes):
    sharding = jax.NamedSharding(absent_mesh(find_device(chip), 1), jax.P())
    steps, initial = (
        (jax.ShapeDtypeStruct(size, jnp.float32, sharding=sharding),) * planes
        for size in (shape, shape[::2])
    )
    assert (
        kernel_calls(jax.jit(pallas_scan).lower(steps, steps, initial).compile(), "rg_lru_scan")
        == 1
    )


def test_plan_compiles_or_says_why_not():
    command = ["plan", "griffin-100m", "--device", "v5e:2x2", "--compile"]
    programs = json.loads(run_command(*command, "--tensor-parallel-size", 4, "--json").stdout)[
        "programs"
    ]
    assert [program["all_reduces"] for program in programs] == [25, 0, 25]
    assert "does not fit" in run_command(*command, "--max-num-seqs", 20_000, status=1).stderr
    assert (
        "only 4 tpu devices" in run_command(*command, "--tensor-parallel-size", 8, status=1).stderr
    )
