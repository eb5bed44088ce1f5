"""From settings to an engine that is ready to generate."""

import logging
import os
import time
from pathlib import Path

import jax

from griffin_serve.checkpoint.load import Checkpoint, open_checkpoint
from griffin_serve.checkpoint.placement import place_weights
from griffin_serve.config import EngineConfig
from griffin_serve.engine import memory, sizing
from griffin_serve.engine.blueprint import Blueprint
from griffin_serve.engine.engine import Engine
from griffin_serve.engine.intake import Intake
from griffin_serve.engine.programs import Lowerer
from griffin_serve.engine.request import Request, SamplingParams
from griffin_serve.engine.runner import Runner
from griffin_serve.engine.scheduler import Scheduler
from griffin_serve.engine.slot_copies import SlotCopier
from griffin_serve.engine.snapshots import PrefixCache
from griffin_serve.kernels.choice import choose_kernels, describe_kernels
from griffin_serve.model.sharding import tensor_mesh
from griffin_serve.model.stack import Model
from griffin_serve.text.codec import Prompt

logger = logging.getLogger(__name__)


def make_blueprint(checkpoint: Checkpoint, settings: EngineConfig, platform: str) -> Blueprint:
    config = checkpoint.model.config
    capacity = sizing.ring_capacity(config, settings.max_model_len or config.context_length)
    model = Model(config, settings.tensor_parallel_size)
    return Blueprint(model, checkpoint.storage(platform), capacity)


def start_engine(settings: EngineConfig) -> Engine:
    started = time.monotonic()
    checkpoint = open_checkpoint(settings)
    config, device = checkpoint.model.config, jax.devices()[0]
    mesh = tensor_mesh(jax.devices(), settings.tensor_parallel_size)
    blueprint = make_blueprint(checkpoint, settings, device.platform)
    footprint, storage = blueprint.footprint, blueprint.storage
    shapes = sizing.choose_shapes(settings, footprint, device.platform, memory.device_bytes(device))
    kernels = choose_kernels(settings.scan, storage)
    lowerer = Lowerer(blueprint, kernels, mesh, shapes)
    copier = SlotCopier(lowerer.state)
    slot_bytes = copier.copy_bytes(blueprint.ring_capacity)
    cache_bytes = sizing.prefix_cache_bytes(settings, slot_bytes, memory.host_bytes())

    logger.info("Model: %s, %s parameters", settings.name, f"{checkpoint.model.parameter_count:,}")
    if settings.load_format == "dummy":
        logger.warning("The weights are random, so the output means nothing")
    several = f", {mesh.size} of them. The sizes below are of each" if mesh.size > 1 else ""
    logger.info("Device: %s (%s)%s", device.platform, device.device_kind, several)
    logger.info("Kernels: %s", describe_kernels(kernels, storage))
    logger.info("Weights: %s, %s bytes", storage.name, f"{footprint.weight_bytes:,}")
    logger.info(
        "State: %d slots, %s bytes per request", shapes.slots, f"{footprint.request_bytes:,}"
    )
    logger.info("Prefix cache: %s", f"up to {cache_bytes:,} bytes" if cache_bytes else "off")

    keep_compiled_programs()
    weights = place_weights(blueprint.model, checkpoint.read, storage, mesh)
    runner = Runner(lowerer, weights, copier if cache_bytes else None)
    memory.return_freed_memory()
    shared = sizing.shared_prefill_tokens(settings, footprint, device.platform, shapes)
    engine = Engine(
        runner,
        Scheduler(shapes, shared, PrefixCache(cache_bytes, copier.copy_bytes)),
        Intake(
            checkpoint.codec, config.vocab_size, sizing.length_limit(settings, config), settings
        ),
    )
    _run_smallest_request(engine)
    logger.info("Engine ready in %.1f s", time.monotonic() - started)
    return engine


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless the user has set up their own."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(cache / "griffin-serve" / "programs"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _run_smallest_request(engine: Engine) -> None:
    """Find a broken device now, and not on the first client's time."""
    engine.submit(Request(Prompt([0]), SamplingParams(), max_tokens=1))
    while engine.has_work:
        engine.step()
