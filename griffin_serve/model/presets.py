"""Named shapes, which run with random weights under `--load-format dummy`."""

import math

from ml_dtypes import bfloat16

from griffin_serve.config import GRIFFIN_PATTERN, BlockKind, ModelConfig, repeat_pattern

# Table 2 of the Griffin paper: width, RNN width and layers.
_PAPER_SIZES = {
    "100m": (768, 1024, 12),
    "200m": (1024, 1536, 12),
    "400m": (1536, 2048, 12),
    "1.3b": (2048, 2560, 24),
    "3b": (3072, 4096, 24),
    "7b": (4096, 5632, 32),
    "14b": (5120, 8192, 40),
}
_PAPER_PATTERNS: dict[str, tuple[BlockKind, ...]] = {
    "griffin": GRIFFIN_PATTERN,
    "hawk": ("recurrent",),
    "mqa": ("attention",),
}


def recurrent_gemma_scale(width: int) -> float:
    """RecurrentGemma was trained with its embedding's factor rounded to bfloat16."""
    return float(bfloat16(math.sqrt(width)))


def _recurrent_gemma(width: int, layers: int) -> ModelConfig:
    return ModelConfig(
        blocks=repeat_pattern(GRIFFIN_PATTERN, layers),
        vocab_size=256_000,
        width=width,
        mlp_width=3 * width,
        rnn_width=width,
        gate_blocks=width // 256,
        heads=width // 256,
        head_dim=256,
        window=2048,
        embedding_scale=recurrent_gemma_scale(width),
        logit_cap=30.0,
    )


def _paper_model(family: str, width: int, rnn_width: int, layers: int) -> ModelConfig:
    is_global = family == "mqa"
    return ModelConfig(
        blocks=repeat_pattern(_PAPER_PATTERNS[family], layers),
        vocab_size=32_000,
        width=width,
        mlp_width=3 * width,
        rnn_width=rnn_width,
        gate_blocks=16,
        heads=width // 128,
        head_dim=128,
        window=None if is_global else 1024,
        # The paper's longest run: a prompt of 4,096 tokens, and as many decoded.
        context_length=8192 if is_global else None,
    )


PRESETS = {
    "recurrentgemma-2b": _recurrent_gemma(width=2560, layers=26),
    "recurrentgemma-9b": _recurrent_gemma(width=4096, layers=38),
} | {
    f"{family}-{size}": _paper_model(family, *dimensions)
    for family in _PAPER_PATTERNS
    for size, dimensions in _PAPER_SIZES.items()
}
