"""Step time and memory at a short and a long context, beside what `plan` predicts.

python -m benchmarks.context_growth
"""

import argparse
import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack

from benchmarks.measures import memory_bytes, print_rounds
from griffin_serve.bench.compare import FAMILIES, time_batch
from griffin_serve.bench.server_process import serve
from griffin_serve.bench.workload import random_prompt
from griffin_serve.engine.footprint import Footprint

CONTEXTS = (1024, 16_384)
BATCH, STEPS, SETTLING_STEPS = 16, 24, 4
ONE_SNAPSHOT = ["--prefix-cache-size", "150MB"]  # The batch forks from it.


def flags_for(context: int) -> list[str]:
    return ["--max-num-seqs", str(BATCH), "--max-model-len", str(context + STEPS)]


def predict(preset: str) -> tuple[list[float], list[int]]:
    """At each context, a step's seconds and the slots' bytes, from one reading of the machine."""
    command = [sys.executable, "-m", "griffin_serve", "plan", preset, "--json"]
    plans = [json.loads(subprocess.check_output(command + flags_for(n))) for n in CONTEXTS]
    footprint, device = Footprint(**plans[-1]["footprint"]), plans[-1]["device"]
    limits = device["bandwidth"], device["peak_flops"]
    steps = [footprint.step_seconds(BATCH, context, *limits) for context in CONTEXTS]
    return steps, [BATCH * plan["request_bytes"] for plan in plans]


def measure(preset: str, rounds: int) -> None:
    prompts, figures = [random_prompt(context) for context in CONTEXTS], []
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                serve(preset, "--load-format", "dummy", *flags_for(context), *ONE_SNAPSHOT)
            )
            for context in CONTEXTS
        ]
        for _ in range(rounds):
            steps = []
            for server, prompt in zip(servers, prompts, strict=True):
                times = asyncio.run(time_batch(server.url, BATCH, prompt, STEPS))
                steps.append((times[-1] - times[SETTLING_STEPS]) / (STEPS - 1 - SETTLING_STEPS))
            short, long = map(memory_bytes, servers)
            figures.append(
                {
                    f"Step at {CONTEXTS[0]:,}, ms": 1000 * steps[0],
                    f"Step at {CONTEXTS[1]:,}, ms": 1000 * steps[1],
                    "Ratio": steps[1] / steps[0],
                    f"Memory at {CONTEXTS[0]:,}, MB": short / 1e6,
                    f"Memory at {CONTEXTS[1]:,}, MB": long / 1e6,
                }
            )
    print_rounds(f"{preset}, batch {BATCH}", figures)
    (short_step, long_step), (short_bytes, long_bytes) = predict(preset)
    print(
        f"Predicted: {1000 * short_step:.1f} and {1000 * long_step:.1f} ms, a ratio of "
        f"{long_step / short_step:.2f}, and {(long_bytes - short_bytes) / 1e6:.0f} MB more"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="100m")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    for family in FAMILIES:
        measure(f"{family}-{arguments.size}", arguments.rounds)


if __name__ == "__main__":
    main()
