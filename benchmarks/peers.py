"""The server beside DeepMind's package, transformers and llama.cpp, with random weights.

    make peers

We are measured through HTTP, and the peers in their own processes. llama.cpp has no Griffin, so it
meets us on Gemma 2B's shape. The run needs 24 GB of memory.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measures import Probe, built_probe, decode_rate, prefill_rate, print_rounds
from benchmarks.peer_workers.protocol import PREFILL_TOKENS, STREAMS
from griffin_serve.bench.server_process import serve

Measure = Callable[[str], float]

PEER_PYTHON = Path(__file__).parents[1] / ".venv-oracle" / "bin" / "python"
LABELS = {
    "alone": "1 stream",
    "together": f"{STREAMS} streams",
    "prefill": f"prefill of {PREFILL_TOKENS}",
}
GEMMA_2B = {
    "model_type": "gemma",
    "vocab_size": 256_000,
    "hidden_size": 2048,
    "intermediate_size": 16_384,
    "num_hidden_layers": 18,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
}


@contextmanager
def ours(model: str | Path, *flags: str) -> Iterator[Measure]:
    with serve(model, "--load-format", "dummy", *flags) as server:
        measures = {
            "alone": lambda: decode_rate(server, 1, 16),
            "together": lambda: decode_rate(server, STREAMS, 8),
            "prefill": lambda: prefill_rate(server, PREFILL_TOKENS),
        }
        yield lambda name: measures[name]()


@contextmanager
def peer(worker: str, *arguments: str) -> Iterator[Measure]:
    command = [str(PEER_PYTHON), "-m", f"benchmarks.peer_workers.{worker}", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def reply() -> str:
            if process.stdout and (line := process.stdout.readline()):
                return line
            raise RuntimeError(f"{worker} ended with status {process.wait()} (-9: out of memory)")

        def measure(name: str) -> float:
            print(name, file=process.stdin, flush=True)
            return float(reply())

        reply()
        yield measure


def limits(probe: Probe) -> dict[str, float]:
    bandwidth, peak = probe.read()
    return {"Read bandwidth, GB/s": bandwidth / 1e9, "Multiply-add peak, GFLOP/s": peak / 1e9}


def on_recurrent_gemma(probe: Probe, rounds: int) -> None:
    """One after the other, since no two fit in memory together."""
    # In bfloat16, XLA widens DeepMind's weights ahead of the loop, and that takes 21 GB. It still
    # decodes sooner than float32, while prefill is better off with nothing to widen.
    contenders = [
        ("griffin-serve", ours("recurrentgemma-2b"), list(LABELS)),
        ("recurrentgemma in bfloat16", peer("deepmind", "bfloat16"), ["alone", "together"]),
        ("recurrentgemma in float32", peer("deepmind", "float32"), ["prefill"]),
        ("transformers", peer("hugging_face"), list(LABELS)),
    ]
    for name, contender, keys in contenders:
        with contender as measure:
            figures = [
                limits(probe) | {f"{LABELS[key]}, tokens/s": measure(key) for key in keys}
                for _ in range(rounds)
            ]
        print_rounds(f"RecurrentGemma 2B on {name}", figures)


def on_gemma(probe: Probe, rounds: int, format: str, their_types: list[str]) -> None:
    """Taking turns, so that each ratio is of neighbouring measurements."""
    flags = ["--max-num-seqs", "1", *([] if format == "bfloat16" else ["--quantization", format])]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "config.json").write_text(json.dumps(GEMMA_2B))
        us = stack.enter_context(ours(folder, *flags))
        theirs = [stack.enter_context(peer("llama", kind)) for kind in their_types]
        figures = [limits(probe) for _ in range(rounds)]
        for one in figures:
            for key in ("alone", "prefill"):
                our_rate, their_rate = us(key), max(measure(key) for measure in theirs)
                one[f"Ours, {LABELS[key]}"] = our_rate
                one[f"llama.cpp, {LABELS[key]}"] = their_rate
                one[f"Ratio, {LABELS[key]}"] = our_rate / their_rate
    print_rounds(f"Gemma 2B: {format} and {' or '.join(their_types)}, tokens/s", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["recurrentgemma", "gemma"])
    arguments = parser.parse_args()
    # llama.cpp's BF16 can beat its F16 only where the processor multiplies that type.
    wide = ["F16", "BF16"] if "bf16" in Path("/proc/cpuinfo").read_text() else ["F16"]
    with built_probe() as probe:
        if arguments.only != "gemma":
            on_recurrent_gemma(probe, arguments.rounds)
        if arguments.only != "recurrentgemma":
            for format, types in (("bfloat16", wide), ("int8", ["Q8_0"]), ("int4", ["Q4_0"])):
                on_gemma(probe, arguments.rounds, format, types)


if __name__ == "__main__":
    main()
