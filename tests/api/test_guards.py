"""Limits, keys, careless clients and overload."""

import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from griffin_serve.engine.loop import MAILBOX_UPDATES
from tests.support.fakes import CODEC
from tests.support.helpers import metric, open_request, post, wait_until

TEXT = "/v1/completions"


def message_of(reply, status):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain", None])
def test_a_body_as_people_send_it(client, encoding, kind):
    text = 'Привет\r\n世界 \0 [[[{{{\\"' + "[" * 100
    body = json.dumps({"prompt": text, "echo": True, "max_tokens": 0}, ensure_ascii=False, indent=1)
    headers = {"content-type": kind} if kind else {}
    reply = client.post(TEXT, content=body.replace("\n", "\r\n").encode(encoding), headers=headers)
    assert reply.json()["choices"][0]["text"] == text


def test_bodies_that_cannot_be_read_name_their_cause(client):
    for content, headers, status, cause in [
        ('{"prompt": "café"}'.encode("cp1252"), {}, 400, "not UTF-8, at byte 15"),
        (b"[" * 100_000, {}, 400, "--max-json-depth is 64"),
        (b"\x1f\x8b", {"content-encoding": "gzip"}, 415, "compressed"),
        (b'{"prompt": "a", "seed": 1' + b"0" * 5000 + b"}", {}, 400, "body"),
        (
            b'{"prompt": "a"}',
            {"origin": "http://a.test", "content-type": "text/plain"},
            400,
            "browser",
        ),
    ]:
        assert cause in message_of(client.post(TEXT, content=content, headers=headers), status)


def test_a_large_body_is_refused_before_it_has_all_arrived(start):
    client = start(max_body_bytes=1000)
    assert post(client, prompt="a" * 900, max_tokens=1)
    assert "--max-body-bytes is 1000" in message_of(
        client.post(TEXT, content=b" " * 5_000_000), 413
    )
    chunked = b"transfer-encoding: chunked\r\n\r\n" + (b"100\r\n" + b" " * 256 + b"\r\n") * 4
    for unfinished in (b"content-length: 100000000\r\n\r\n", chunked):
        with socket.create_connection(
            (client.base_url.host, client.base_url.port), 60
        ) as connection:
            connection.sendall(b"POST /v1/completions HTTP/1.1\r\nhost: x\r\n" + unfinished)
            assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_full_queue_is_a_429_and_recovers(start, runner):
    client, runner.seconds_per_call = start(max_queued_requests=1), 0.01
    assert "--max-queued-requests" in message_of(
        client.post(TEXT, json={"prompt": "a", "n": 4}), 400
    )
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(open_request(client, prompt="Hi"))
        wait_until(
            lambda: (
                metric(client, "num_requests_waiting") + metric(client, "num_requests_running") == 3
            )
        )
        reply = client.post(TEXT, json={"prompt": "Hi"})
        assert "queue is full" in message_of(reply, 429)
        assert (reply.headers["retry-after"], metric(client, "request_rejected_total")) == ("1", 1)
        assert "queue is full" in message_of(client.post(TEXT, content=b"never parsed"), 429)
        assert client.post("/tokenize", json={"prompt": "Hi"}).is_success
    wait_until(lambda: client.post(TEXT, json={"prompt": "Hi", "max_tokens": 1}).is_success)


@pytest.mark.parametrize("then", ["reads again", "is dropped"])
def test_a_client_that_stops_reading_is_paused(start, engine_and_runner, then):
    engine, runner = engine_and_runner
    client = start(stall_timeout=60 if then == "reads again" else 0.5)
    runner.next_token = lambda _: 300
    engine.intake.codec = type(CODEC)(LongPieces(), CODEC.bos, frozenset(), None, {})
    with open_request(client, prompt=[2], stream=True) as connection:
        wait_until(lambda: runner.batches and not engine.has_work)
        assert len(runner.batches) < 20 * MAILBOX_UPDATES
        assert post(client, prompt=[2], max_tokens=2)["usage"]["completion_tokens"] == 2
        if then == "is dropped":
            wait_until(lambda: metric(client, "num_requests_running") == 0)
        else:
            paused_at = len(runner.batches)
            wait_until(lambda: connection.recv(1 << 24) and len(runner.batches) > paused_at + 100)


class LongPieces:
    """So that a few tokens fill the socket's buffers."""

    special_ids = frozenset()

    def token_bytes(self, token):
        return b"x" * 20_000


def test_tokenising_does_not_hold_up_other_requests(client, monkeypatch):
    has_begun, may_finish = threading.Event(), threading.Event()

    def slow_encode(text):
        has_begun.set()
        assert may_finish.wait(60)
        return [50]

    monkeypatch.setattr(CODEC.tokenizer, "encode", slow_encode)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(post, client, prompt="long")
        assert has_begun.wait(60)
        assert post(client, prompt=[2, 60]) and client.get("/health").is_success
        may_finish.set()
        assert slow.result()


def test_a_client_that_leaves_in_mid_body_is_no_error(client, caplog):
    caplog.set_level(logging.INFO, "griffin_serve")
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(
            b"POST /v1/completions HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n{"
        )
    wait_until(lambda: "abandoned" in caplog.text)
    assert "Traceback" not in caplog.text


def test_the_key_guards_all_but_the_probes_and_the_page(start):
    client = start(api_key="sesame")
    for path in ("/health", "/metrics", "/", "/chat.js", "/chat.css"):
        assert client.get(path).status_code == 200
    right = {"authorization": "bearer sesame"}
    for path in {*client.get("/openapi.json", headers=right).json()["paths"], "/openapi.json"} - {
        "/health",
        "/metrics",
    }:
        for wrong in (b"", b"Bearer sesam", b"Basic sesame", b"Bearer s\xe9same"):
            for method in ("GET", "POST"):
                reply = client.request(method, path, headers={"authorization": wrong})
                assert "API key" in message_of(reply, 401)
    assert client.post(TEXT, json={"prompt": "Hi"}, headers=right).status_code == 200


@pytest.mark.parametrize(
    ("origins", "allowed"), [((), None), (("http://a.test",), "http://a.test")]
)
def test_cors_is_off_unless_asked_for(start, origins, allowed):
    client = start(allowed_origins=origins, api_key="sesame")
    for origin, expected in (("http://a.test", allowed), ("http://b.test", None)):
        reply = client.options(
            TEXT, headers={"origin": origin, "access-control-request-method": "POST"}
        )
        assert reply.headers.get("access-control-allow-origin") == expected


def test_logs_and_metrics_hold_an_id_and_nothing_from_the_client(client, caplog):
    caplog.set_level(logging.INFO, "griffin_serve")
    body = {"prompt": "private", "user": "private", "cache_salt": "private"}
    reply = client.post(
        f"{TEXT}?key=private", json=body, headers={"authorization": "Bearer private"}
    )
    client.post(TEXT, json=body | {"model": "private"})
    client.get("/private")
    wait_until(lambda: len(caplog.records) == 3)
    assert reply.json()["id"].endswith(reply.headers["x-request-id"])
    assert f"{reply.headers['x-request-id']} POST {TEXT} 200" in caplog.text
    assert "private" not in caplog.text + client.get("/metrics").text
