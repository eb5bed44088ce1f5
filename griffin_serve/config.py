"""Model and engine settings. Importing this does not import JAX."""

import re
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Literal, get_args

from griffin_serve.errors import ConfigError

BlockKind = Literal["recurrent", "attention"]
DType = Literal["auto", "bfloat16", "float32"]
LoadFormat = Literal["auto", "dummy"]
ScanChoice = Literal["auto", "pallas", "linear", "associative"]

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
        if fields := re.fullmatch(r"e([0-7])m([0-7])", str(name)):
            bits = 1 + int(fields[1]) + int(fields[2])
            if 3 <= bits <= 8:
                return cls(bits, int(fields[1]))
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

    def __post_init__(self) -> None:
        for name, choices in (("dtype", DType), ("load_format", LoadFormat), ("scan", ScanChoice)):
            if (value := getattr(self, name)) not in get_args(choices):
                allowed = ", ".join(get_args(choices))
                raise ConfigError(f"{name} must be one of {allowed}, not {value!r}")
        for name in ("max_num_seqs", "max_num_batched_tokens", "max_model_len", "attention_window"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise ConfigError(f"{name} must be a positive integer, not {value!r}")
        if self.quantization is not None:
            WeightFormat.parse(self.quantization)

    @property
    def name(self) -> str:
        return self.model or "griffin-demo"
