"""Model and engine settings. Importing this does not import JAX."""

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


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The shape of a model. The defaults are RecurrentGemma's."""

    blocks: tuple[BlockKind, ...]
    vocab_size: int
    width: int
    mlp_width: int
    rnn_width: int
    gate_blocks: int
    heads: int
    head_dim: int
    kv_heads: int = 1
    window: int = 2048  # A token attends to itself and to this many before it.
    conv_width: int = 4
    rope_base: float = 10_000.0
    rope_fraction: float = 0.5
    norm_eps: float = 1e-6
    scale_embeddings: bool = True
    tie_embeddings: bool = True
    logit_cap: float | None = 30.0

    def __post_init__(self) -> None:
        for whole, part in (("rnn_width", "gate_blocks"), ("heads", "kv_heads")):
            size, count = getattr(self, whole), getattr(self, part)
            if size % count:
                raise ConfigError(f"{whole} ({size}) must be a multiple of {part} ({count})")


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """How to load and run a model. Each field is a `serve` flag; None picks a default."""

    model: str | None = None
    dtype: DType = "auto"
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

    @property
    def name(self) -> str:
        return self.model or "griffin-demo"
