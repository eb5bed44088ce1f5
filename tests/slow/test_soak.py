"""Many mixed requests at once, some abandoned and some invalid. `make test-soak`.

SOAK_REQUESTS=10000 gives the long version.
"""

import asyncio
import json
import os
import random

import aiohttp
import httpx

from benchmarks.measures import memory_bytes
from griffin_serve.bench.server_process import serve
from tests.support.helpers import metric, random_prompt, wait_until

REQUESTS, AT_ONCE = int(os.environ.get("SOAK_REQUESTS", 2000)), 256
INVALID = [b"{", b'{"prompt": [99999]}', b'{"prompt": "a", "top_p": NaN}', b"[" * 500, b"\xff"]
SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"type": "array", "maxItems": 3}}}
EXTRAS = [
    {},
    {},
    {"n": 2},
    {"stop": ["e "]},
    {"frequency_penalty": 1},
    {"top_k": 20},
    {"response_format": SCHEMA},
]


def make_request(number):
    rng = random.Random(number)
    body = {"max_tokens": rng.randrange(1, 24), "seed": number, "return_token_ids": True}
    body |= {"temperature": rng.choice([0, 1]), "top_p": 0.9} | rng.choice(EXTRAS)
    if rng.random() < 0.3:
        messages = [
            {"role": "user", "content": f"What does {rng.choice(['river', 'cat', '🦜'])} mean?"}
        ]
        return "/v1/chat/completions", body | {"messages": messages}
    prompt = random_prompt(150, rng.randrange(4))[: rng.randrange(1, 150)] + random_prompt(
        9, number
    )
    return "/v1/completions", body | {"prompt": prompt, "logprobs": 1, "echo": rng.random() < 0.1}


async def ask(session, route, body):
    """Each choice's tokens."""
    async with session.post(route, json=body) as reply:
        text = await reply.text()
    assert reply.status == 200, text
    events = text.split("\n\n")[:-2] if body.get("stream") else [text]
    tokens, finished = {}, 0
    for event in events:
        for choice in json.loads(event.removeprefix("data: "))["choices"]:
            tokens.setdefault(choice["index"], []).extend(choice["token_ids"])
            finished += choice["finish_reason"] is not None
    assert finished == body.get("n", 1)
    return tokens


async def soak(server):
    pool, rng = [make_request(number) for number in range(200)], random.Random(0)
    places, differences, memory = asyncio.Semaphore(AT_ONCE), [], []

    async def one(session):
        async with places:
            number, fate, patience = rng.randrange(len(pool)), rng.random(), rng.random() * 3
            route, body = pool[number]
            body = body | {"stream": rng.random() < 0.5, "cache_salt": rng.choice("ab")}
            if fate < 0.1:
                async with session.post("/v1/completions", data=rng.choice(INVALID)) as reply:
                    assert reply.status == 400
            elif fate < 0.3:
                endless = asyncio.create_task(
                    ask(session, route, body | {"max_tokens": 9999, "ignore_eos": True})
                )
                await asyncio.wait([endless], timeout=patience)
                endless.cancel()
            elif await ask(session, route, body) != solo[number]:
                differences.append(body)
            memory.append(memory_bytes(server))

    async with aiohttp.ClientSession(
        server.url, connector=aiohttp.TCPConnector(limit=0)
    ) as session:
        solo = [
            await ask(session, route, body | {"cache_salt": f"solo-{body['seed']}"})
            for route, body in pool
        ]
        await asyncio.gather(*(one(session) for _ in range(REQUESTS)))
    return differences, memory


def test_every_reply_is_whole_and_its_own_and_nothing_is_left():
    flags = ["--dtype", "float32", "--prefix-cache-size", "8MB"]
    with serve(*flags, env=os.environ | {"JAX_LOG_COMPILES": "1"}) as server:
        differences, memory = asyncio.run(soak(server))
        with httpx.Client(base_url=server.url) as client:
            for gauge in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"):
                wait_until(lambda gauge=gauge: metric(client, gauge) == 0)
            assert metric(client, "request_failure_total") == 0
        before, while_serving = server.log.split("Serving on")
    warm, last = max(memory[: REQUESTS // 2]), memory[-1]
    print(f"{len(differences)} differences. {warm / 1e6:.0f} MB, then {last / 1e6:.0f} MB")
    assert differences == []
    assert "XLA compilation" in before and "XLA compilation" not in while_serving
    assert "Traceback" not in while_serving
    assert last < 1.05 * warm
