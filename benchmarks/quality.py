"""Each format's quality on real weights, beside llama.cpp's Q4_0 rounding of the same matrices.

python -m benchmarks.quality [--model MODEL] [--text FILE]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np

from griffin_serve import quality
from griffin_serve.checkpoint.load import Checkpoint, open_checkpoint
from griffin_serve.checkpoint.pieces import Shape, is_quantizable
from griffin_serve.config import EngineConfig, WeightFormat
from griffin_serve.text.files import read_user_text

# English that every Python has: chapters of its language reference.
TEXT = "\n".join(topics[name] for name in ("objects", "exceptions", "naming", "types"))


def rounded_as_q4_0(original: Checkpoint) -> Checkpoint:
    """In float32, with activations that are not rounded, which favours Q4_0."""

    def read(name: str, shape: Shape, rows: slice | None) -> np.ndarray:
        values, kind = (
            np.asarray(original.read(name, shape, rows), np.float32),
            gguf.GGMLQuantizationType.Q4_0,
        )
        return (
            gguf.dequantize(gguf.quantize(values, kind), kind) if is_quantizable(name) else values
        )

    return replace(original, read=read, dtype="float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--tokens", type=int, default=3072)
    parser.add_argument("--formats", nargs="+", default=["int8", "e2m3", "e2m2", "int4", "e2m1"])
    arguments = parser.parse_args()
    text = read_user_text(arguments.text) if arguments.text else TEXT

    original = open_checkpoint(EngineConfig(model=arguments.model))
    windows = quality.cut_windows(text, original.codec, arguments.tokens)
    reference = quality.read_windows(original, windows, "Original")
    variants = {
        name: replace(original, format=WeightFormat.parse(name)) for name in arguments.formats
    }
    for name, variant in (variants | {"Q4_0": rounded_as_q4_0(original)}).items():
        result = quality.compare(reference, quality.read_windows(variant, windows, name), windows)
        print(
            f"{name}: perplexity {result.original_perplexity:.3f} -> {result.perplexity:.3f} "
            f"({result.perplexity / result.original_perplexity - 1:+.2%}), "
            f"KL {result.kl_divergence:.4f}, top-1 {result.top_1_agreement:.1%}"
        )


if __name__ == "__main__":
    main()
