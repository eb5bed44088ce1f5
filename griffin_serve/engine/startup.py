"""From settings to an engine that is ready to generate."""

import ctypes
import logging
import os
import sys
import time
from pathlib import Path

import jax

from griffin_serve.checkpoint.load import open_checkpoint
from griffin_serve.checkpoint.placement import place_weights
from griffin_serve.config import EngineConfig
from griffin_serve.engine.engine import Engine
from griffin_serve.engine.request import SamplingParams
from griffin_serve.engine.runner import Runner
from griffin_serve.engine.sizing import Footprint, length_limit, make_scheduler, ring_capacity
from griffin_serve.kernels.choice import choose_kernels, describe_kernels
from griffin_serve.model.state import empty_state, tree_bytes
from griffin_serve.text.codec import Prompt

logger = logging.getLogger(__name__)


def start_engine(settings: EngineConfig) -> Engine:
    started = time.monotonic()
    checkpoint = open_checkpoint(settings)
    model = checkpoint.model
    device = jax.devices()[0]
    storage = checkpoint.storage(device.platform)
    kernels = choose_kernels(settings.scan, storage)

    logger.info("Model: %s, %s parameters", settings.name, f"{model.parameter_count:,}")
    if settings.load_format == "dummy":
        logger.warning("The weights are random, so the output means nothing")
    logger.info("Device: %s (%s)", device.platform, device.device_kind)
    logger.info("Kernels: %s", describe_kernels(kernels, storage))

    weights = place_weights(model.shapes, checkpoint.read, storage, device)
    max_model_len = length_limit(settings, model.config)
    capacity = ring_capacity(model.config, max_model_len)
    footprint = Footprint(
        parameters=model.parameter_count,
        request_bytes=tree_bytes(
            jax.eval_shape(lambda: empty_state(model.config, 1, capacity, storage.ring_dtype))
        ),
        spare_bytes=_memory_bytes(device) - tree_bytes(weights),
    )
    scheduler = make_scheduler(settings, footprint, device.platform)
    slots = scheduler.shapes.slots
    state = empty_state(model.config, slots, capacity, storage.ring_dtype)
    logger.info("Weights: %s, %s bytes", storage.name, f"{tree_bytes(weights):,}")
    logger.info("State: %d slots, %s bytes per request", slots, f"{footprint.request_bytes:,}")

    _keep_compiled_programs()
    runner = Runner(model, weights, state, scheduler.shapes, kernels)
    _return_freed_memory()
    vocab_size = model.config.vocab_size
    engine = Engine(runner, scheduler, checkpoint.codec, vocab_size, max_model_len)
    _run_smallest_request(engine)
    logger.info("Engine ready in %.1f s", time.monotonic() - started)
    return engine


def _memory_bytes(device: jax.Device) -> int:
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless the user has set up their own."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(cache / "griffin-serve" / "programs"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _return_freed_memory() -> None:
    """glibc would keep what the compiler has freed, which is over 100 MB for the 2B."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _run_smallest_request(engine: Engine) -> None:
    """Find a broken device now, and not on the first client's time."""
    params = SamplingParams(max_tokens=0 if engine.max_model_len == 1 else 1)
    engine.submit(engine.prepare(Prompt([0]), params))
    while engine.has_work:
        engine.step()
