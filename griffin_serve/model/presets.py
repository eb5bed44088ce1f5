"""Named shapes, which run with random weights under `--load-format dummy`."""

from griffin_serve.config import GRIFFIN_PATTERN, ModelConfig, repeat_pattern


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
    )


PRESETS = {
    "recurrentgemma-2b": _recurrent_gemma(width=2560, layers=26),
    "recurrentgemma-9b": _recurrent_gemma(width=4096, layers=38),
}
