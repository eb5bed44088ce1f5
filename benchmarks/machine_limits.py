"""Measure this machine's limits, then how much of them the server uses, over HTTP. Linux only.

    make bench

The weights are random bfloat16. A machine's speed drifts, so each round measures the limits
again, and each figure is the median of the rounds' ratios.
"""

import argparse
import asyncio
import json
import os
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx
from rich.console import Console
from rich.table import Table

from benchmarks.server_process import Server, serve
from griffin_serve.model.presets import PRESETS
from griffin_serve.model.stack import Model

STREAMS = 32
PROMPT_TOKENS = 16
PREFILL_TOKENS = 512
TIMED_STEPS = 24


def build_probe(folder: Path) -> Path:
    probe = folder / "limits"
    flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
    source = Path(__file__).with_name("limits.cc")
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", probe], check=True)
    return probe


async def token_times(
    client: httpx.AsyncClient, prompt_tokens: int, new_tokens: int
) -> list[float]:
    """When each token arrived. Sampling is the API's default, at temperature 1."""
    prompt = [2, *random.choices(range(3, 32_000), k=prompt_tokens - 1)]
    body = {"prompt": prompt, "max_tokens": new_tokens, "ignore_eos": True, "stream": True}
    async with client.stream("POST", "/v1/completions", json=body) as reply:
        times = [time.monotonic() async for line in reply.aiter_lines() if '"choices"' in line]
    if len(times) != new_tokens:
        raise RuntimeError(f"asked for {new_tokens} tokens and got {len(times)}")
    return times


async def decode_rate(client: httpx.AsyncClient, streams: int) -> float:
    """Tokens a second, from when the last stream begins until the first one ends."""
    new_tokens = TIMED_STEPS + streams // 2  # Early streams decode while later prompts are read.
    replies = await asyncio.gather(
        *(token_times(client, PROMPT_TOKENS, new_tokens) for _ in range(streams))
    )
    begin, end = max(times[0] for times in replies), min(times[-1] for times in replies)
    inside = [[at for at in times if begin <= at <= end] for times in replies]
    return sum((len(times) - 1) / (times[-1] - times[0]) for times in inside)


async def measure_server(url: str) -> tuple[float, float, float]:
    async with httpx.AsyncClient(base_url=url, timeout=None) as client:
        alone, together = await decode_rate(client, 1), await decode_rate(client, STREAMS)
        sent = time.monotonic()
        (first_token,) = await token_times(client, PREFILL_TOKENS, 1)
        return alone, together, PREFILL_TOKENS / (first_token - sent)


def logged_bytes(server: Server, pattern: str) -> int:
    return int(re.findall(pattern, server.log)[0].replace(",", ""))


def peak_memory(server: Server) -> int:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="recurrentgemma-2b", choices=PRESETS, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    config = PRESETS[arguments.preset]
    parameters = Model(config).parameter_count
    layer_parameters = parameters - config.vocab_size * config.width
    cores = len(os.sched_getaffinity(0))

    flags = ["--load-format", "dummy", "--dtype", "bfloat16", "--max-num-seqs", str(STREAMS)]
    with tempfile.TemporaryDirectory() as scratch, serve(arguments.preset, *flags) as server:
        print(server.log)
        probe = build_probe(Path(scratch))
        weights = logged_bytes(server, r"Weights: \w+, ([\d,]+) bytes")
        state = STREAMS * logged_bytes(server, r"([\d,]+) bytes per request")
        rounds = []
        for _ in range(arguments.rounds):
            limits = json.loads(subprocess.check_output([probe, str(cores)]))
            bandwidth, peak = limits["bytes_per_second"], limits["flops_per_second"]
            alone, together, prefill = asyncio.run(measure_server(server.url))
            rounds.append(
                {
                    "Read bandwidth, GB/s": bandwidth / 1e9,
                    "Multiply-add peak, GFLOP/s": peak / 1e9,
                    "1 stream, tokens/s": alone,
                    "1 stream, % of bandwidth": 100 * alone * weights / bandwidth,
                    f"{STREAMS} streams, tokens/s": together,
                    f"{STREAMS} streams, % of peak": 200 * together * parameters / peak,
                    f"Prefill of {PREFILL_TOKENS}, tokens/s": prefill,
                    f"Prefill of {PREFILL_TOKENS}, % of peak": 200
                    * prefill
                    * layer_parameters
                    / peak,
                }
            )
        memory = peak_memory(server)

    table = Table("", "Median", "Lowest", "Highest", title=f"{arguments.preset}, {cores} cores")
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        table.add_row(name, *(f"{summary(values):.1f}" for summary in (median, min, max)))
    Console().print(table)
    print(
        f"Peak memory {memory / 1e9:.2f} GB = weights {weights / 1e9:.2f} + state {state / 1e9:.2f}"
        f" + {(memory - weights - state) / 1e9:.2f}"
    )


if __name__ == "__main__":
    main()
