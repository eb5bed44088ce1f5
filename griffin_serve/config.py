"""Model and engine settings. Importing this does not import JAX."""

import re
from dataclasses import dataclass, fields
from itertools import cycle, islice
from typing import Literal, get_args

from griffin_serve.errors import ConfigError

BlockKind = Literal["recurrent", "attention"]
DType = Literal["auto", "bfloat16", "float32"]
LoadFormat = Literal["auto", "dummy"]
ScanChoice = Literal["auto", "pallas", "linear", "associative"]

# A ring's capacity and head size are multiples of this. Within each such run of entries, a kernel
# may order the values as it likes.
RING_UNIT = 32
GRIFFIN_PATTERN: tuple[BlockKind, ...] = ("recurrent", "recurrent", "attention")


def repeat_pattern(pattern: tuple[BlockKind, ...], layers: int) -> tuple[BlockKind, ...]:
    return tuple(islice(cycle(pattern), layers))


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass(frozen=True)
class WeightFormat:
    """A quantised weight: an integer, or a sign with X exponent and Y mantissa bits."""

    bits: int
    exponent_bits: int | None = None  # None for an integer.

    @classmethod
    def parse(cls, name: str) -> "WeightFormat":
        if name in ("int8", "int4"):
            return cls(int(name[-1]))
        if parts := re.fullmatch(r"e([0-7])m([0-7])", str(name)):
            bits = 1 + int(parts[1]) + int(parts[2])
            if 3 <= bits <= 8:
                return cls(bits, int(parts[1]))
        raise ConfigError(
            "quantization must be int8, int4, or eXmY with 1 + X + Y from 3 to 8 (such as e3m2), "
            f"not {name!r}"
        )

    def __str__(self) -> str:
        if self.exponent_bits is None:
            return f"int{self.bits}"
        return f"e{self.exponent_bits}m{self.bits - 1 - self.exponent_bits}"


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The shape of a model. Griffin, Hawk and the Transformers differ only here.

    The defaults are the Griffin paper's.
    """

    blocks: tuple[BlockKind, ...]
    vocab_size: int
    width: int
    embedding_scale: float = 1.0
    tie_embeddings: bool = True
    logit_cap: float | None = None
    context_length: int | None = None  # The default --max-model-len.
    norm_eps: float = 1e-6
    norm_offset: float = 1.0  # Added to a norm's stored scale.

    mlp_width: int
    activation: Literal["gelu", "silu"] = "gelu"
    mlp_bias: bool = True

    heads: int
    head_dim: int
    kv_heads: int = 1
    window: int | None  # A token attends to itself and to this many before it. None: to all.
    rope_base: float = 10_000.0
    rope_fraction: float = 0.5
    qkv_bias: bool = False
    attention_output_bias: bool = True

    rnn_width: int = 0
    gate_blocks: int = 1
    conv_width: int = 4
    complex_lru: bool = False  # The CG-LRU: half of the channels are imaginary parts.

    shards: int = 1  # If more, these are the sizes of one device's share. See model/sharding.py.

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise ConfigError(
                f"heads ({self.heads}) must be a multiple of kv_heads ({self.kv_heads})"
            )
        if self.rnn_width % (unit := self.gate_blocks * self.lru_planes):
            raise ConfigError(f"rnn_width ({self.rnn_width}) must be a multiple of {unit}")
        if self.window is None and self.context_length is None:
            raise ConfigError("global attention needs a context_length")

    @property
    def lru_planes(self) -> int:
        return 2 if self.complex_lru else 1


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """How to load and run a model. Each field is a `serve` flag; None picks a default."""

    model: str | None = None
    dtype: DType = "auto"
    quantization: str | None = None
    load_format: LoadFormat = "auto"
    scan: ScanChoice = "auto"
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    max_model_len: int | None = None
    attention_window: int | None = None
    chat_template: str | None = None
    tensor_parallel_size: int = 1
    enable_prefix_caching: bool = True
    prefix_cache_size: int | None = None
    max_prompt_tokens: int = 1_048_576
    max_output_tokens: int = 32_768

    def __post_init__(self) -> None:
        for name, choices in (("dtype", DType), ("load_format", LoadFormat), ("scan", ScanChoice)):
            if (value := getattr(self, name)) not in get_args(choices):
                allowed = ", ".join(get_args(choices))
                raise ConfigError(f"{name} must be one of {allowed}, not {value!r}")
        for field in fields(self):
            value, least = getattr(self, field.name), int(field.name != "prefix_cache_size")
            is_count = field.type is int or (field.type == int | None and value is not None)
            if is_count and (not isinstance(value, int) or value < least):
                raise ConfigError(
                    f"{field.name} must be an integer of {least} or more, not {value!r}"
                )
        if self.quantization is not None:
            WeightFormat.parse(self.quantization)

    @property
    def name(self) -> str:
        return self.model or "griffin-demo"


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """What the HTTP layer adds. Each field is a `serve` flag."""

    served_model_name: str
    api_key: str | None = None
    allowed_origins: tuple[str, ...] = ()
    metrics_prefix: str = "griffin_"
    max_body_bytes: int = 8 << 20
    max_json_depth: int = 64
    max_prompts: int = 1024
    max_n: int = 128
    max_stop_strings: int = 64
    max_stop_length: int = 1024
    max_schema_bytes: int = 128 << 10
    max_queued_requests: int = 1024
    stall_timeout: float = 60.0
    drain_timeout: float = 30.0

    def __post_init__(self) -> None:
        if not re.fullmatch(r"([a-zA-Z_:][a-zA-Z0-9_:]*)?", self.metrics_prefix):
            raise ConfigError(
                f"--metrics-prefix {self.metrics_prefix!r} cannot start a Prometheus name"
            )
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise ConfigError("--api-key must be one or more ASCII characters, with no spaces")
