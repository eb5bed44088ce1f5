"""The load generator against a mock with known delays, on a clock that only they advance."""

import asyncio
import json
import selectors
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from griffin_serve.bench.client import Client
from griffin_serve.bench.describe import describe
from griffin_serve.bench.load import run_load
from griffin_serve.bench.report import as_html
from griffin_serve.bench.results import stamp
from griffin_serve.bench.summary import Targets
from griffin_serve.bench.workload import Workload, read_dataset
from griffin_serve.errors import ConfigError

FIRST, BETWEEN, TOKENS = 0.3, 0.05, 5
WHOLE = FIRST + (TOKENS - 1) * BETWEEN


class JumpingSelector(selectors.DefaultSelector):
    """When the sockets are quiet, it moves the clock to the next timer."""

    now = 1000.0

    def select(self, timeout=None):
        events = super().select(0 if timeout == 0 else 0.003)
        self.now += 0 if events else timeout or 0
        return events


class Mock:
    def __init__(self, slots=100, faults=()):
        self.bodies, self._slots, self._faults = [], asyncio.Semaphore(slots), iter(faults)

    async def answer(self, request):
        self.bodies.append(await request.json())
        fault = next(self._faults, None)
        if fault == "refuse":
            return web.json_response({"error": {"message": "<b>full"}}, status=429)
        response = web.StreamResponse()
        await response.prepare(request)

        async def send(chunk):
            await response.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())

        await send({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        async with self._slots:
            for number in range(TOKENS):
                await asyncio.sleep(BETWEEN if number else FIRST)
                await send({"choices": [{"delta": {"content": "word "}}]})
        if fault == "error":
            await send({"error": {"message": "fell over"}})
        elif fault != "cut":
            await send({"choices": [{"delta": {"content": ""}, "finish_reason": "length"}]})
            await send({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": TOKENS}})
        return response


@pytest.fixture
def run(monkeypatch):
    selector = JumpingSelector()
    monkeypatch.setattr(time, "perf_counter", lambda: selector.now)

    async def load(mock, targets, workload):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", mock.answer)
        async with (
            TestServer(app, host="127.0.0.1") as server,
            Client(str(server.make_url("/v1"))) as client,
        ):
            return await run_load(
                client, Workload(api="chat", seed=0, **{"warmup": 0} | workload), targets, "mock"
            )

    def run_on_the_clock(mock, targets=(), **workload):
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
            runner.get_loop().time = lambda: selector.now
            return runner.run(load(mock, Targets(*targets), workload))

    return run_on_the_clock


def test_known_delays_at_a_fixed_concurrency(run):
    mock = Mock()
    summary = run(mock, conversations=6, concurrency=2, warmup=1)["summary"]
    expected = {
        "time_to_first_token": FIRST,
        "inter_token": BETWEEN,
        "time_per_output_token": BETWEEN,
        "end_to_end": WHOLE,
    }
    for name, seconds in expected.items():
        assert summary["latency"][name] == pytest.approx(
            dict.fromkeys(["mean", "p50", "p90", "p99"], seconds)
        )
    assert summary["output_tokens_per_second"] == pytest.approx(2 * TOKENS / WHOLE)
    assert (summary["succeeded"], summary["prompt_tokens"], len(mock.bodies)) == (6, 42, 7)
    assert len({json.dumps(body["messages"]) for body in mock.bodies}) == 7


def test_offline_queueing_and_goodput(run):
    summary = run(Mock(slots=1), [FIRST + 1.5 * WHOLE], conversations=5)["summary"]
    assert summary["latency"]["time_to_first_token"]["p50"] == pytest.approx(FIRST + 2 * WHOLE)
    assert summary["good_requests_per_second"] == pytest.approx(2 / (5 * WHOLE))


def test_poisson_latency_counts_from_the_plan_even_when_sending_is_late(run):
    requests = run(Mock(), conversations=8, rate=50, concurrency=1)["requests"]
    arrivals = Workload(conversations=8, rate=50, seed=0).arrival_times()
    assert [one["planned_at"] for one in requests] == pytest.approx(arrivals)
    assert [one["seconds"] for one in requests] == pytest.approx(
        [(n + 1) * WHOLE - at for n, at in enumerate(arrivals)]
    )
    assert Workload(conversations=5000, rate=50, seed=0).arrival_times()[-1] == pytest.approx(
        100, rel=0.05
    )


def test_a_chat_sends_its_history_back(run):
    run(mock := Mock(), conversations=1, turns=3, extra_body={"ignore_eos": None, "top_p": 0.5})
    _, second, third = mock.bodies
    assert third["messages"][:4] == [
        *second["messages"],
        {"role": "assistant", "content": "word " * TOKENS},
    ]
    assert (len(third["messages"]), third["top_p"], "ignore_eos" in third) == (5, 0.5, False)


def test_failures_are_counted_and_shown(run):
    result = stamp(
        "load",
        run(Mock(faults=["refuse", "error", "cut", "refuse"]), conversations=5, concurrency=1),
    )
    summary, html = result["summary"], as_html(describe(result))
    assert summary["errors"] == {
        "HTTP 429: <b>full": 2,
        "fell over": 1,
        "the stream ended early": 1,
    }
    assert (summary["succeeded"], summary["failed"], summary["output_tokens"]) == (1, 4, TOKENS)
    assert "&lt;b&gt;full" in html and "<svg" in html
    assert not any(loads in html for loads in ("<script", "<link", "src="))


LINES = [
    '{"prompt": "é\u2028\\u0000", "max_tokens": 3}',
    "",
    '{"messages": [{"role": "user", "content": "a"}]}',
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_prompt_file_as_people_save_it(tmp_path, encoding, ending):
    (path := tmp_path / "prompts").write_bytes(ending.join(LINES).encode(encoding))
    assert read_dataset(path, "completions") == [
        ("completions", "é\u2028\0", 3),
        ("chat", [{"role": "user", "content": "a"}], None),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "holds no prompts"),
        (b'\n{"prompt": "caf\xe9"}', "line 2: this is not UTF-8"),
        ('{"prompt": "a"}'.encode("utf-16-le"), "NUL"),
        (b'{"prompt": "a"}\n{"prompt": ', "line 2: not valid JSON"),
        (b'{"prompt": "\\ud800"}', "lone surrogate"),
        (b'{"prompt": NaN}', 'needs "prompt"'),
        (b'{"prompt": "a", "max_tokens": NaN}', "max_tokens"),
        (b'["a"]', "one JSON object"),
    ],
)
def test_a_bad_prompt_file_names_the_cause(tmp_path, content, cause):
    (path := tmp_path / "prompts").write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        read_dataset(path, "completions")
