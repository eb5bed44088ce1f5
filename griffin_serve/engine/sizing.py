"""The limits that an engine runs with, where the user has not set them."""

import logging
from dataclasses import dataclass

from griffin_serve.config import EngineConfig, ModelConfig
from griffin_serve.engine.scheduler import Scheduler
from griffin_serve.engine.shapes import Shapes

logger = logging.getLogger(__name__)

_CPU_SLOTS, _ACCELERATOR_SLOTS = 32, 128
_CPU_PREFILL_TOKENS, _ACCELERATOR_PREFILL_TOKENS = 256, 1024
# A CPU's prompt work between two decode steps, in multiply-adds: 64 tokens of the 2B.
_CPU_SHARED_PREFILL_WORK = 64 * 2_700_000_000
# Below this many parameters, start-up is all compilation and padding is cheap: use fewer shapes.
_TINY_MODEL = 20_000_000
_STATE_SHARE = 0.25  # Of the memory that the weights leave. A host has other work to do too.


@dataclass(frozen=True, kw_only=True)
class Footprint:
    parameters: int
    request_bytes: int
    spare_bytes: int  # The device's memory, less the weights.


def length_limit(settings: EngineConfig, config: ModelConfig) -> int | None:
    asked, own = settings.max_model_len, config.context_length
    if asked and own and asked > own and settings.load_format != "dummy":
        logger.warning("--max-model-len %d is past the %d that the model was made for", asked, own)
    return asked or own


def ring_capacity(config: ModelConfig, max_model_len: int | None) -> int:
    """With global attention the ring holds the longest sequence, and so never wraps."""
    return min(limit for limit in (config.window, max_model_len) if limit)


def make_scheduler(settings: EngineConfig, footprint: Footprint, platform: str) -> Scheduler:
    on_cpu = platform == "cpu"
    fitting = max(int(_STATE_SHARE * footprint.spare_bytes / footprint.request_bytes), 1)
    slots = settings.max_num_seqs or min(_CPU_SLOTS if on_cpu else _ACCELERATOR_SLOTS, fitting)
    budget = shared = settings.max_num_batched_tokens or (
        _CPU_PREFILL_TOKENS if on_cpu else _ACCELERATOR_PREFILL_TOKENS
    )
    if on_cpu and not settings.max_num_batched_tokens:
        shared = min(max(_CPU_SHARED_PREFILL_WORK // footprint.parameters, 16), budget)
    if footprint.parameters < _TINY_MODEL:
        return Scheduler(Shapes(slots, budget, decode_growth=8, prefill_growth=8), shared)
    return Scheduler(Shapes(slots, budget), shared)
