"""Compile the server's programs for a TPU that is not present, and read the compiler's figures."""

import re
from importlib.util import find_spec
from typing import Any

import jax
from jax.experimental import topologies
from jax.sharding import Mesh
from jax.stages import Compiled

from griffin_serve.config import ScanChoice
from griffin_serve.engine.blueprint import Blueprint
from griffin_serve.engine.programs import Lowerer, compile_programs
from griffin_serve.engine.shapes import Shapes
from griffin_serve.engine.slot_copies import SlotCopier
from griffin_serve.errors import ConfigError
from griffin_serve.kernels.choice import choose_kernels
from griffin_serve.model.sharding import tensor_mesh
from griffin_serve.planning.devices import Device
from griffin_serve.planning.traffic import hbm_traffic


def absent_mesh(device: Device, shards: int) -> Mesh:
    if device.topology is None:
        raise ConfigError("--compile needs a TPU as the --device, such as v5e:2x2")
    if find_spec("libtpu") is None:
        raise ConfigError('--compile needs the TPU compiler. In a clone: pip install ".[tpu]"')
    try:
        devices = topologies.get_topology_desc(device.topology, "tpu").devices
    except RuntimeError as error:
        raise ConfigError(f"{device.topology} is no TPU slice: {_first_line(error)}") from error
    return tensor_mesh(devices, shards)


def compile_for(
    device: Device, blueprint: Blueprint, shapes: Shapes, scan: ScanChoice
) -> list[dict[str, Any]]:
    """The largest of each kind of program, since those decide whether the model fits."""
    mesh = absent_mesh(device, blueprint.model.shard.shards)
    lowerer = Lowerer(blueprint, choose_kernels(scan, blueprint.storage), mesh, shapes)
    decode, prefill = shapes.decode[-1], shapes.fit_prefill(1, shapes.prefill_tokens)
    jobs = lowerer.jobs()
    shown: dict[Any, Any] = {
        f"Decode, {decode.rows} rows": jobs["forward", decode],
        f"Sample, {decode.rows} rows": jobs["sample", decode.rows],
        f"Prefill, {shapes.prefill_tokens} tokens": jobs["forward", prefill],
    }
    try:
        programs = compile_programs({**SlotCopier(lowerer.state).jobs(), **shown})
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise ConfigError(f"the model does not fit: {_first_line(error)}") from error

    footprint = blueprint.footprint
    resident = footprint.weight_bytes + shapes.slots * footprint.request_bytes
    figures = [read_figures(programs[name], resident) | {"name": name} for name in shown]
    if (most := max(program["hbm_bytes"] for program in figures)) > device.memory_bytes:
        raise ConfigError(
            f"the model does not fit: its programs need {most / 1e9:.1f} GB of a device's "
            f"{device.memory_bytes / 1e9:.1f} GB. Lower --max-num-seqs."
        )
    return figures


def read_figures(program: Compiled, resident_bytes: int = 0) -> dict[str, Any]:
    text = program.as_text() or ""
    memory: Any = program.memory_analysis()
    new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    arguments = max(memory.argument_size_in_bytes, resident_bytes)
    return {
        "hbm_bytes": arguments
        + new_outputs
        + memory.temp_size_in_bytes
        + memory.generated_code_size_in_bytes,
        "temporary_bytes": memory.temp_size_in_bytes,
        "traffic_bytes": hbm_traffic(text),
        "all_reduces": len(re.findall(r" all-reduce(-start)?\(", text)),
        "all_gathers": len(re.findall(r" all-gather(-start)?\(", text)),
    }


def _first_line(error: Exception) -> str:
    return str(error).split("\n")[0]
