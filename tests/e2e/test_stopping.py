"""Signals and engine faults, against the real command."""

import os
import signal
import subprocess
import sys

import httpx
import pytest

from griffin_serve.bench.server_process import serve
from tests.support.helpers import metric, stream, wait_until

SMALL = ["--max-num-seqs", "2", "--max-num-batched-tokens", "16"]
FAULTY = """
from griffin_serve.engine.runner import Runner

def launch(self, batch, launch=Runner.launch):
    if batch.rows[0].start == 20:
        raise RuntimeError("the chip fell out")
    return launch(self, batch)

Runner.launch = launch
"""


def open_stream(client, max_tokens):
    body = {"prompt": "Hi", "max_tokens": max_tokens, "ignore_eos": True, "stream": True}
    return client.stream("POST", "/v1/completions", json=body)


@pytest.mark.parametrize(
    ("deadline", "tokens", "ending"), [("600", 3000, '"length"'), ("2", 10**7, "shut down")]
)
def test_sigterm_refuses_new_work_and_lets_streams_finish_in_time(deadline, tokens, ending):
    flags = [*SMALL, "--drain-timeout", deadline, "--max-output-tokens", str(tokens)]
    with serve(*flags) as server, httpx.Client(base_url=server.url, timeout=60) as client:
        with open_stream(client, tokens) as reply:
            wait_until(lambda: metric(client, "num_requests_running") == 1)
            server.process.terminate()
            wait_until(lambda: client.get("/health").status_code == 503)
            refused = client.post("/v1/completions", json={"prompt": "Hi"})
            assert (refused.status_code, refused.json()["error"]["message"]) == (
                503,
                "the server is shutting down",
            )
            *_, last, done, _ = reply.read().decode().split("\n\n")
        assert ending in last and done == "data: [DONE]"
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log


def test_a_device_fault_ends_the_requests_and_then_the_process(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY)
    with serve(*SMALL, env=os.environ | {"PYTHONPATH": str(tmp_path)}) as server:
        with httpx.Client(base_url=server.url, timeout=60) as client:
            *tokens, last = stream(client, prompt="Hi", max_tokens=50, ignore_eos=True)
        assert tokens and "the chip fell out" in last["error"]["message"]
        assert server.process.wait(60) == 1


def test_ctrl_c_while_loading_after_a_warning_about_an_open_address():
    command = [
        sys.executable,
        "-m",
        "griffin_serve",
        "serve",
        "griffin-400m",
        "--load-format",
        "dummy",
    ]
    # It is stopped before it listens.
    command += ["--host", "0.0.0.0", "--port", "0"]
    # A shell starts a background job with this signal ignored.
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **heed) as process:
        assert "Set --api-key" in process.stderr.readline()
        assert any("Prefix cache" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
        assert process.wait(60) == 130
