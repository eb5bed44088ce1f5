"""The server past its capacity, and with very large requests.

python -m benchmarks.overload
"""

import asyncio
import random
import re
import resource
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import repeat

import httpx

from benchmarks.measures import memory_bytes, print_rounds, run_rounds
from griffin_serve.bench.client import Client
from griffin_serve.bench.server_process import Server, serve
from griffin_serve.bench.workload import random_prompt

PROMPT_TOKENS, REPLY_TOKENS, SETTLING, SECONDS = 16, 32, 5, 12
Send = Callable[[], Awaitable[None]]


async def watch(
    url: str, load: Callable[[Send], Awaitable[object]]
) -> tuple[float, float, Counter[str]]:
    """The server's tokens a second, the slowest /health, and how requests ended.

    Prompts count too. Requests that begin together stay in step, so a count of replies' tokens
    alone would depend on where in their cycle the watch began.
    """
    endings: Counter[str] = Counter()
    async with Client(url) as client, httpx.AsyncClient(base_url=url) as probes:

        async def send() -> None:
            body = {"prompt": random_prompt(PROMPT_TOKENS), "max_tokens": REPLY_TOKENS}
            endings[((await client.stream("completions", body)).error or "answered")[:8]] += 1

        async def processed() -> float:
            metrics = (await probes.get("/metrics")).text
            return sum(
                map(float, re.findall(r"_(?:prompt|generation)_tokens_total{.*} (\S+)", metrics))
            )

        running = asyncio.ensure_future(load(send))
        await asyncio.sleep(SETTLING)
        before, started, slowest = await processed(), time.perf_counter(), 0.0
        while time.perf_counter() < started + SECONDS:
            slowest = max(slowest, (await probes.get("/health")).elapsed.total_seconds())
            await asyncio.sleep(0.2)
        rate = (await processed() - before) / (time.perf_counter() - started)
        running.cancel()
        await asyncio.wait([running])
    return rate, slowest, endings


async def always_full(send: Send) -> None:
    async def in_turn() -> None:
        while True:
            await send()

    await asyncio.gather(*(in_turn() for _ in range(48)))


def measure_overload(server: Server) -> dict[str, float]:
    """The peak is measured on both sides of the overload, because a machine's speed drifts."""
    before, _, _ = asyncio.run(watch(server.url, always_full))

    async def five_times_capacity(send: Send) -> None:
        due = time.perf_counter()
        async with asyncio.TaskGroup() as requests:
            while True:
                due += random.expovariate(5 * before / (PROMPT_TOKENS + REPLY_TOKENS))
                await asyncio.sleep(due - time.perf_counter())
                requests.create_task(send())  # type: ignore[arg-type]

    rate, slowest, endings = asyncio.run(watch(server.url, five_times_capacity))
    peak = (before + asyncio.run(watch(server.url, always_full))[0]) / 2
    return {
        "Peak, tokens/s": peak,
        "At five times capacity, % of peak": 100 * rate / peak,
        "Slowest /health, ms": 1000 * slowest,
        "Answered 429": endings["HTTP 429"],
        "Failed otherwise": endings.total() - endings["HTTP 429"] - endings["answered"],
    }


def measure_large_requests(server: Server) -> None:
    with httpx.Client(base_url=server.url, timeout=None) as client:

        def seconds_for(words: int) -> float:
            prompt = " ".join(random.choices(["river", "the", "of", "water"], k=words))
            reply = client.post("/v1/completions", json={"prompt": prompt, "max_tokens": 1})
            return reply.raise_for_status().elapsed.total_seconds()

        short, long = (min(seconds_for(words) for _ in range(2)) for words in (5000, 50_000))
        print(f"5,000 and 50,000 words: {short:.2f} and {long:.2f} s, {long / short:.1f} times")

        cap = memory_bytes(server, "VmData") + 50 * 10**6
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        before = memory_bytes(server)
        for kind, content in (("declared", b" " * 10**8), ("chunked", repeat(b" " * 10**6, 100))):
            reply = client.post("/v1/completions", content=content)
            print(
                f"100 MB, {kind}, with 50 MB to spare: {reply.status_code} in "
                f"{reply.elapsed.total_seconds():.2f} s, "
                f"{(memory_bytes(server) - before) / 1e6:+.0f} MB"
            )


def main() -> None:
    with serve("griffin-100m", "--load-format", "dummy", "--max-queued-requests", "128") as server:
        print_rounds("griffin-100m", run_rounds(lambda _: measure_overload(server), 5))
    with serve() as server:
        measure_large_requests(server)


if __name__ == "__main__":
    main()
