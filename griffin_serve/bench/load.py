"""Run a workload against a server."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from griffin_serve.bench.client import Client, Outcome
from griffin_serve.bench.summary import Targets, summarise
from griffin_serve.bench.workload import Conversation, Workload, make_conversations
from griffin_serve.errors import ConfigError
from griffin_serve.progress import counter


async def run_load(
    client: Client, workload: Workload, targets: Targets, model: str | None = None
) -> dict[str, Any]:
    conversations = make_conversations(workload)
    model = model or await client.served_model()
    await _warm_up(client, workload, model)
    places = asyncio.Semaphore(workload.concurrency or len(conversations))
    requests: list[dict[str, Any]] = []
    started = time.perf_counter()

    async def converse(
        conversation: Conversation, arrival: float, done: Callable[[], None]
    ) -> None:
        await asyncio.sleep(started + arrival - time.perf_counter())
        async with places:
            # Latency counts from the plan, so a server that holds us up does not look quicker.
            is_closed_loop = workload.concurrency and not workload.rate
            planned = time.perf_counter() if is_closed_loop else started + arrival
            for turn in range(1, workload.turns + 1):
                body = {"model": model} | conversation.body()
                outcome = await client.stream(conversation.api, body, planned, conversation.name)
                requests.append(_record(outcome, turn, started))
                done()
                if outcome.error:
                    break
                conversation.advance(outcome)
                planned = outcome.ended_at

    with counter("Requests", len(conversations) * workload.turns) as done:
        pairs = zip(conversations, workload.arrival_times(), strict=True)
        await asyncio.gather(*(converse(*pair, done) for pair in pairs))
    return {
        "url": client.url,
        "model": model,
        "scenario": workload.scenario,
        "workload": asdict(workload),
        "targets": targets._asdict(),
        "summary": summarise(requests, targets),
        "requests": requests,
    }


async def _warm_up(client: Client, workload: Workload, model: str) -> None:
    """With prompts of its own, so that the server's cache holds nothing for the real ones."""
    for number in range(workload.warmup):
        conversation = Conversation(workload, f"warm-up-{number}")
        body = (
            {"model": model} | conversation.body() | {"max_tokens": min(workload.output_tokens, 8)}
        )
        error = (await client.stream(conversation.api, body)).error
        if error and error.startswith(("HTTP 401", "HTTP 404", "Cannot connect")):
            raise ConfigError(f"{client.url} refused the warm-up request: {error}")


def _record(outcome: Outcome, turn: int, started: float) -> dict[str, Any]:
    return {
        "turn": turn,
        "planned_at": outcome.planned_at - started,
        "chunk_seconds": [round(at - outcome.planned_at, 6) for at in outcome.chunk_times],
        "seconds": outcome.ended_at - outcome.planned_at,
        "prompt_tokens": outcome.usage.get("prompt_tokens") or 0,
        "cached_tokens": outcome.cached_tokens,
        "output_tokens": outcome.output_tokens,
        "error": outcome.error,
    }
