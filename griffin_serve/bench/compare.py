"""The Griffin paper's two decoding experiments, for Griffin, Hawk and MQA of one size."""

import asyncio
import json
import logging
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from statistics import mean
from typing import Any

from griffin_serve.bench.client import Client
from griffin_serve.bench.server_process import serve, without_flag_variables
from griffin_serve.bench.workload import random_prompt
from griffin_serve.config import round_up
from griffin_serve.engine.footprint import Footprint
from griffin_serve.engine.sizing import RING_PAGE
from griffin_serve.errors import ConfigError, EngineError

logger = logging.getLogger(__name__)

FAMILIES = ("griffin", "hawk", "mqa")
Point = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    size: str = "100m"
    memory: int | None = None  # For weights and state. None: what the latency runs need.
    latency_batch: int = 16
    prompt_tokens: int = 2048
    latency_lengths: tuple[int, ...] = (128, 256, 512, 1024)
    throughput_batches: tuple[int, ...] = (32,)
    throughput_lengths: tuple[int, ...] = (256, 512, 1024, 2048)


PAPER = Experiment(
    size="1.3b",
    memory=32 * 10**9,
    prompt_tokens=4096,
    latency_lengths=(128, 256, 512, 1024, 2048, 4096),
    throughput_batches=(16, 64, 256, 1024, 4096),
    throughput_lengths=(512, 1024, 2048, 4096),
)


@dataclass(frozen=True)
class _Contender:
    family: str
    preset: str
    footprint: Footprint
    device: dict[str, Any]

    def slot_bytes(self, length: int) -> int:
        return self.footprint.state_bytes(round_up(length, RING_PAGE))

    def predict(self, batch: int, prompt: int, length: int) -> float:
        limits = self.device["bandwidth"], self.device["peak_flops"]
        contexts = range(prompt + 1, prompt + length + 1)
        return sum(self.footprint.step_seconds(batch, context, *limits) for context in contexts)


def run_comparison(experiment: Experiment, device: str) -> dict[str, Any]:
    """For any device but "local", the curves are only predicted."""
    contenders = _plan(experiment, device)
    longest = experiment.prompt_tokens + max(experiment.latency_lengths)
    needed = max(
        one.footprint.weight_bytes + experiment.latency_batch * one.slot_bytes(longest)
        for one in contenders
    )
    memory = experiment.memory or needed
    if memory < needed:
        raise ConfigError(f"--memory is {memory:,} bytes, and the latency runs need {needed:,}")
    latency, throughput = [], []
    for contender in contenders:
        latency += _latency(contender, experiment, device == "local")
        throughput += _throughput(contender, experiment, memory, device == "local")
    return {
        "experiment": asdict(replace(experiment, memory=memory)),
        "device": contenders[0].device,
        "latency": latency,
        "throughput": throughput,
    }


def _plan(experiment: Experiment, device: str) -> list[_Contender]:
    """Through the command, so that this process never holds the device that a server needs."""
    longest = experiment.prompt_tokens + max(
        experiment.latency_lengths + experiment.throughput_lengths
    )
    contenders: list[_Contender] = []
    for family in FAMILIES:
        preset = f"{family}-{experiment.size}"
        command = [sys.executable, "-m", "griffin_serve", "plan", preset, "--json"]
        command += ["--device", device, "--max-model-len", str(longest)]
        result = subprocess.run(
            command, capture_output=True, text=True, env=without_flag_variables()
        )
        if result.returncode:
            raise ConfigError(result.stderr.strip().removeprefix("error: "))
        plan = json.loads(result.stdout)
        limits = contenders[0].device if contenders else plan["device"]  # One reading for all.
        contenders.append(_Contender(family, preset, Footprint(**plan["footprint"]), limits))
    return contenders


def _latency(contender: _Contender, experiment: Experiment, measure: bool) -> list[Point]:
    batch, lengths = experiment.latency_batch, experiment.latency_lengths
    prompts = (1, experiment.prompt_tokens)  # An empty prompt is BOS alone.
    times = _decode(contender, batch, prompts, max(lengths)) if measure else None
    return [
        {
            "family": contender.family,
            "prompt_tokens": prompt if number else 0,
            "length": length,
            "predicted_seconds": contender.predict(batch, prompt, length),
            "seconds": times[number][length - 1] if times else None,
        }
        for number, prompt in enumerate(prompts)
        for length in lengths
    ]


def _throughput(
    contender: _Contender, experiment: Experiment, memory: int, measure: bool
) -> list[Point]:
    """One run at a batch size gives every length at which that batch fits."""
    room = memory - contender.footprint.weight_bytes
    batches: dict[int, set[int]] = {}
    for length in experiment.throughput_lengths:
        if not (fitting := room // contender.slot_bytes(length)):
            raise ConfigError(f"--memory holds no {contender.preset} request of {length} tokens")
        batches[length] = {min(batch, fitting) for batch in experiment.throughput_batches}
    times = {}
    for batch in sorted(set().union(*batches.values())) if measure else ():
        longest = max(length for length, own in batches.items() if batch in own)
        (times[batch],) = _decode(contender, batch, (1,), longest)

    points = []
    for length, own in batches.items():
        predicted = {batch: batch * length / contender.predict(batch, 1, length) for batch in own}
        measured = {batch: batch * length / times[batch][length - 1] for batch in own if times}
        best = max(own, key=(measured or predicted).__getitem__)
        points.append(
            {
                "family": contender.family,
                "length": length,
                "batch": best,
                "predicted_tokens_per_second": max(predicted.values()),
                "tokens_per_second": measured.get(best),
            }
        )
    return points


def _decode(
    contender: _Contender, batch: int, prompts: tuple[int, ...], length: int
) -> list[list[float]]:
    """For each prompt length, the seconds that a batch takes to decode 1, 2, ... tokens."""
    logger.info("%s: batch %d, %d tokens after %s", contender.preset, batch, length, prompts)
    flags = {
        "--load-format": "dummy",
        "--max-num-seqs": batch,
        "--max-model-len": max(prompts) + length,
        "--max-output-tokens": length,
    }
    with serve(contender.preset, *(str(part) for pair in flags.items() for part in pair)) as server:
        runs = (time_batch(server.url, batch, random_prompt(size), length) for size in prompts)
        return [asyncio.run(run) for run in runs]


async def time_batch(url: str, batch: int, prompt: list[int], length: int) -> list[float]:
    """The prompt is read first and forked, so that the time is of decoding alone."""
    async with Client(url) as client:
        await client.stream("completions", {"prompt": prompt, "max_tokens": 1})
        body = {"prompt": prompt, "max_tokens": length, "ignore_eos": True}
        outcomes = await asyncio.gather(*(client.stream("completions", body) for _ in range(batch)))
    for outcome in outcomes:
        if outcome.error:
            raise EngineError(f"a request failed: {outcome.error}")
    # A last token with no text has no chunk time of its own.
    times = [[at - one.planned_at for at in (*one.chunk_times, one.ended_at)] for one in outcomes]
    return [mean(own[n] for own in times) for n in range(length)]
