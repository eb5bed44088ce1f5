"""transformers' RecurrentGemma 2B, in whichever of bfloat16 and float32 is quicker at each job."""

import time
from typing import Any

import torch
import transformers

from benchmarks.peer_workers.protocol import PREFILL_TOKENS, STREAMS, answer, seconds


def random_model(dtype: torch.dtype) -> Any:
    config = transformers.RecurrentGemmaConfig(intermediate_size=2 * 7680, num_key_value_heads=1)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.to_empty(device="cpu").tie_weights()
    noise = torch.randn(1 << 20).abs() * torch.randn(1 << 20) / 50
    for tensor in (*model.parameters(), *model.buffers()):
        for piece in tensor.view(-1).split(len(noise)):
            piece.copy_(noise[: len(piece)])
    return model.eval()


def decode(model: Any, rows: int, steps: int) -> float:
    """Timed from the first token on."""
    times: list[float] = []

    def stamp(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        times.append(time.perf_counter())
        return scores

    lengths = {"min_new_tokens": steps + 1, "max_new_tokens": steps + 1}
    model.generate(torch.full((rows, 2), 300), do_sample=False, logits_processor=[stamp], **lengths)
    return rows * steps / (times[-1] - times[0])


def prefill(model: Any, tokens: int) -> float:
    return tokens / seconds(lambda: model.model(torch.arange(tokens)[None], use_cache=False))


@torch.no_grad()
def main() -> None:
    models = [random_model(dtype) for dtype in (torch.bfloat16, torch.float32)]
    for_one = max(models, key=lambda model: decode(model, 1, 2))
    for_many = max(models, key=lambda model: prefill(model, 16))
    answer(
        {
            "alone": lambda: decode(for_one, 1, 8),
            "together": lambda: decode(for_many, STREAMS, 2),
            "prefill": lambda: prefill(for_many, PREFILL_TOKENS),
        }
    )


if __name__ == "__main__":
    main()
