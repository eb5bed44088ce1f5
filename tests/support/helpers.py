import json
import socket
import subprocess
import sys
import time

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

BOS = 2


def random_prompt(length, seed=0):
    return [BOS, *np.random.default_rng([seed, length]).integers(9, 4096, length - 1).tolist()]


def post(client, route="/v1/completions", **body):
    reply = client.post(route, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def stream(client, route="/v1/completions", **body):
    reply = client.post(route, json=body | {"stream": True})
    assert reply.headers["content-type"].startswith("text/event-stream"), reply.text
    *events, done, rest = reply.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def open_request(client, **body):
    """A bare socket that has asked for an endless reply, and has read none of it."""
    content = json.dumps({"max_tokens": 10**9, "ignore_eos": True} | body)
    head = "POST /v1/completions HTTP/1.1\r\nhost: x\r\n"
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    connection.sendall(f"{head}content-length: {len(content)}\r\n\r\n{content}".encode())
    return connection


def run_command(*arguments, status=0):
    command = [sys.executable, "-m", "griffin_serve", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def metric(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = [s.value for family in families for s in family.samples if s.name == f"griffin_{name}"]
    assert values, f"there is no metric {name}"
    return sum(values)


def wait_until(condition):
    deadline = time.monotonic() + 60  # It guards against a hang, and is no measure of speed.
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def edit_json(path, remove=(), **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: v for k, v in content.items() if k not in remove}))
