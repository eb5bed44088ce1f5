"""Measurements that the benchmarks share. Linux only."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from griffin_serve.bench.client import Client, Outcome
from griffin_serve.bench.report import Report, Table, print_report
from griffin_serve.bench.server_process import Server
from griffin_serve.bench.workload import random_prompt

CORES = len(os.sched_getaffinity(0))
PROMPT_TOKENS = 8


@dataclass(frozen=True)
class Probe:
    program: Path

    def read(self) -> tuple[float, float]:
        """The read bandwidth in bytes/s, and the float32 peak in FLOP/s, as they are now."""
        limits = json.loads(subprocess.check_output([self.program, str(CORES)]))
        return limits["bytes_per_second"], limits["flops_per_second"]


@contextmanager
def built_probe() -> Iterator[Probe]:
    flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("limits.cc"), Path(folder) / "limits"
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        yield Probe(program)


def complete(
    server: Server, prompts: Sequence[list[int]], tokens: int, **fields: Any
) -> list[Outcome]:
    """Stream all the prompts at once. Sampling is the API's default, at temperature 1."""

    async def run() -> list[Outcome]:
        async with Client(server.url) as client:
            body = {"max_tokens": tokens, "ignore_eos": True} | fields
            streams = (client.stream("completions", body | {"prompt": one}) for one in prompts)
            return await asyncio.gather(*streams)

    outcomes = asyncio.run(run())
    if errors := [one.error for one in outcomes if one.error]:
        raise RuntimeError(errors[0])
    return outcomes


def decode_rate(server: Server, streams: int, steps: int, **fields: Any) -> float:
    """Tokens a second, from when the last stream begins until the first one ends.

    The streams share a prompt, so that they begin together.
    """
    prompt = random_prompt(PROMPT_TOKENS)
    replies = [one.chunk_times for one in complete(server, [prompt] * streams, steps + 2, **fields)]
    begin, end = max(times[0] for times in replies), min(times[-1] for times in replies)
    inside = [[at for at in times if begin <= at <= end] for times in replies]
    return sum((len(times) - 1) / (times[-1] - times[0]) for times in inside)


def prefill_rate(server: Server, tokens: int) -> float:
    (outcome,) = complete(server, [random_prompt(tokens)], 1)
    return tokens / (outcome.ended_at - outcome.planned_at)


def logged_number(server: Server, pattern: str) -> float:
    return float(re.findall(pattern, server.log)[0].replace(",", ""))


def weight_bytes(server: Server) -> float:
    return logged_number(server, r"Weights: \w+, ([\d,]+) bytes")


def memory_bytes(server: Server, kind: str = "VmRSS") -> int:
    """Resident memory. "VmHWM" is its peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{kind}:\s+(\d+) kB", status)[0]) * 1024


def run_rounds(measure: Callable[[int], dict[str, float]], count: int) -> list[dict[str, float]]:
    """Each round also gets the share of the cores' time that a hypervisor gave to others."""

    def ticks() -> np.ndarray:
        return np.array(Path("/proc/stat").read_text().split()[1:9], int)  # The last is stolen.

    rounds = []
    for number in range(count):
        before, figures = ticks(), measure(number)
        spent = ticks() - before
        rounds.append(figures | {"Stolen time, %": 100 * spent[-1] / spent.sum()})
    return rounds


def print_rounds(title: str, rounds: Sequence[Mapping[str, float]]) -> None:
    rows = [
        [name, *(float(pick([one[name] for one in rounds])) for pick in (median, min, max))]
        for name in rounds[0]
    ]
    table = Table(f"{len(rounds)} rounds", ["", "Median", "Lowest", "Highest"], rows)
    print_report(Report(f"\n{title}, {CORES} cores", [], [table], []))
