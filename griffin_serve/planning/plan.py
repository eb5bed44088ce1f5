"""Size a deployment from a model's config alone."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax

from griffin_serve.checkpoint.load import open_checkpoint
from griffin_serve.config import EngineConfig
from griffin_serve.engine.sizing import choose_shapes
from griffin_serve.engine.startup import make_blueprint
from griffin_serve.planning.ahead_of_time import compile_for
from griffin_serve.planning.devices import as_jax_sees, find_device
from griffin_serve.planning.local import measure_device

_DEFAULT_CONTEXT = 2048


def make_plan(
    settings: EngineConfig, device_name: str, context: int | None, compiles: bool
) -> dict[str, Any]:
    """Sizes and times are one device's."""
    has_weights = settings.model is None or any(
        Path(settings.model).expanduser().glob("*.safetensors")
    )
    checkpoint = open_checkpoint(
        settings if has_weights else replace(settings, load_format="dummy")
    )
    if device_name == "local":
        device = measure_device(checkpoint.storage(jax.default_backend()))
    else:
        device = find_device(device_name)
        device = as_jax_sees(device) if compiles or ":" in device_name else device
    blueprint = make_blueprint(checkpoint, settings, device.platform)
    footprint = blueprint.footprint
    shapes = choose_shapes(settings, footprint, device.platform, device.memory_bytes)
    fitting = footprint.requests_that_fit(device.memory_bytes, device.platform)
    longest = settings.max_model_len or checkpoint.model.config.context_length
    context = context or min(_DEFAULT_CONTEXT, longest or _DEFAULT_CONTEXT)

    steps = []
    most = max(fitting, shapes.slots)
    for rows in sorted({4**power for power in range(6) if 4**power < most} | {shapes.slots, most}):
        seconds = footprint.step_seconds(rows, context, device.bandwidth, device.peak_flops)
        steps.append({"requests": rows, "seconds": seconds, "tokens_per_second": rows / seconds})
    return {
        "model": settings.name,
        "parameters": checkpoint.model.parameter_count,
        "weights": blueprint.storage.name,
        "device": asdict(device),
        "devices": settings.tensor_parallel_size,
        "footprint": asdict(footprint),
        "request_bytes": footprint.request_bytes,
        "requests_that_fit": fitting,
        "slots": shapes.slots,
        "context": context,
        "steps": steps,
        "programs": compile_for(device, blueprint, shapes, settings.scan) if compiles else [],
    }
