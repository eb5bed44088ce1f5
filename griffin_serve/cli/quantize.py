"""`griffin-serve quantize`."""

from pathlib import Path
from typing import Annotated

import typer

from griffin_serve.cli.flags import count_flag, flag
from griffin_serve.config import EngineConfig, WeightFormat
from griffin_serve.errors import ConfigError


def quantize(
    model: Annotated[str, typer.Argument(help="A Hub id or a folder.")],
    out: Annotated[Path, typer.Argument(help="A new folder, for `serve` to load.")],
    quantization: Annotated[
        str, flag("quantization", "int8, int4, or eXmY such as e3m2.", metavar="FORMAT")
    ] = "int8",
    text_file: Annotated[
        Path | None, flag("eval", "Compare the result with the original on this text.")
    ] = None,
    eval_tokens: Annotated[int, count_flag("eval-tokens", "How much of it to read.", 2)] = 8192,
) -> None:
    """Write a quantised copy of a model."""
    format = WeightFormat.parse(quantization)
    from griffin_serve import quality
    from griffin_serve.checkpoint.load import open_checkpoint
    from griffin_serve.checkpoint.quantized_folder import check_destination, write_quantized
    from griffin_serve.text.files import read_user_text

    check_destination(out)
    text = read_user_text(text_file) if text_file else None
    original = open_checkpoint(EngineConfig(model=model))
    if original.format or original.folder is None:
        raise ConfigError(f"{model} is already {original.format}. Quantise the original instead.")
    windows = [] if text is None else quality.cut_windows(text, original.codec, eval_tokens)

    write_quantized(
        original.model, original.read, format, original.folder, original.implied_files, out
    )
    size = sum(path.stat().st_size for path in out.glob("*.safetensors"))
    print(f"Wrote {out}: {format}, {size:,} bytes")
    if windows:
        before = quality.read_windows(original, windows, "Scoring the original")
        written = open_checkpoint(EngineConfig(model=str(out)))
        after = quality.read_windows(written, windows, f"Scoring {format}")
        result = quality.compare(before, after, windows)
        change = result.perplexity / result.original_perplexity - 1
        print(f"Tokens scored: {result.tokens:,}")
        print(
            f"Perplexity: {result.original_perplexity:.4f} -> {result.perplexity:.4f} "
            f"({change:+.2%})"
        )
        print(f"KL divergence: {result.kl_divergence:.5f} nats")
        print(f"Top-1 agreement: {result.top_1_agreement:.2%}")
