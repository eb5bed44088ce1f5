"""The limits that an engine runs with, where the user has not set them."""

import logging

from griffin_serve.config import RING_UNIT, EngineConfig, ModelConfig, round_up
from griffin_serve.engine.footprint import Footprint
from griffin_serve.engine.shapes import Shapes
from griffin_serve.errors import ConfigError

logger = logging.getLogger(__name__)

_CPU_SLOTS, _ACCELERATOR_SLOTS = 32, 128
_CPU_PREFILL_TOKENS, _ACCELERATOR_PREFILL_TOKENS = 256, 1024
# A CPU's prompt work between two decode steps, in multiply-adds: 64 tokens of the 2B.
_CPU_SHARED_PREFILL_WORK = 64 * 2_700_000_000
# Below this many parameters, start-up is all compilation and padding is cheap: use fewer shapes.
_TINY_MODEL = 20_000_000
_TINY_MODEL_CPU_SLOTS = 64
_CACHED_SLOTS, _LEAST_CACHE_BYTES, _CACHE_SHARE_OF_HOST = 128, 64 << 20, 1 / 8

RING_PAGE = 256  # Entries that a snapshot copies at a time. Longer rings are whole pages.


def length_limit(settings: EngineConfig, config: ModelConfig) -> int | None:
    asked, own = settings.max_model_len, config.context_length
    if asked and own and asked > own and settings.load_format != "dummy":
        logger.warning("--max-model-len %d is past the %d that the model was made for", asked, own)
    return asked or own


def ring_capacity(config: ModelConfig, max_model_len: int | None) -> int:
    """With global attention the ring holds the longest sequence, and so never wraps."""
    entries = min(limit for limit in (config.window, max_model_len) if limit)
    return round_up(entries, RING_PAGE if entries > RING_PAGE else RING_UNIT)


def choose_shapes(
    settings: EngineConfig, footprint: Footprint, platform: str, memory_bytes: int
) -> Shapes:
    is_tiny = footprint.parameters < _TINY_MODEL
    most_slots, budget = _ACCELERATOR_SLOTS, _ACCELERATOR_PREFILL_TOKENS
    if platform == "cpu":
        most_slots, budget = _TINY_MODEL_CPU_SLOTS if is_tiny else _CPU_SLOTS, _CPU_PREFILL_TOKENS
    fitting = max(footprint.requests_that_fit(memory_bytes, platform), 1)
    slots = settings.max_num_seqs or min(most_slots, fitting)
    state_bytes = slots * footprint.request_bytes
    if footprint.weight_bytes + state_bytes > memory_bytes:
        raise ConfigError(
            f"the model does not fit: its weights take {footprint.weight_bytes / 1e9:.1f} GB and "
            f"{slots} slots {state_bytes / 1e9:.1f} GB, but a device has {memory_bytes / 1e9:.1f} "
            "GB. Try --quantization, --tensor-parallel-size, --max-num-seqs or --max-model-len."
        )
    budget = settings.max_num_batched_tokens or budget
    return Shapes(slots, budget, 8, 8) if is_tiny else Shapes(slots, budget)


def shared_prefill_tokens(
    settings: EngineConfig, footprint: Footprint, platform: str, shapes: Shapes
) -> int:
    """The prompt tokens between two decode steps, which is how long a stream may stall."""
    if platform != "cpu" or settings.max_num_batched_tokens:
        return shapes.prefill_tokens
    return min(max(_CPU_SHARED_PREFILL_WORK // footprint.parameters, 16), shapes.prefill_tokens)


def prefix_cache_bytes(settings: EngineConfig, slot_bytes: int, host_bytes: int) -> int:
    if not settings.enable_prefix_caching:
        return 0
    if settings.prefix_cache_size is not None:
        return settings.prefix_cache_size
    wanted = max(_CACHED_SLOTS * slot_bytes, _LEAST_CACHE_BYTES)
    return min(wanted, int(_CACHE_SHARE_OF_HOST * host_bytes))
