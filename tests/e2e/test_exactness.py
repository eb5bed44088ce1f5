"""Logprobs through HTTP on checkpoints that transformers wrote.

The reference is DeepMind's package, or transformers for Gemma and Llama.
"""

import os
import subprocess
import sys
from collections import namedtuple

import httpx
import numpy as np
import pytest

from griffin_serve.bench.server_process import serve
from tests.support.helpers import metric, post, random_prompt, wait_until

CHUNK = 64
Setup = namedtuple("Setup", "flags window tolerance kernels model", defaults=[{}])
LONG = ["--max-model-len", "60000"]
LLAMA = {
    "family": "llama",
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "attention_bias": True,
    "mlp_bias": True,
    "rope_theta": 100_000.0,
}
# With no local attention, `window` only picks the lengths: 128 is a block of the cache.
SETUPS = {
    "float32": Setup([], 150, 1e-4, "matmul XLA, scan linear"),
    "bfloat16": Setup(["--dtype", "bfloat16"], 150, 0.05, "matmul C++"),
    "pallas": Setup(["--scan", "pallas", "--attention-window", "8"], 8, 1e-4, "pallas-interpreted"),
    "associative": Setup(
        ["--scan", "associative", "--attention-window", "64"], 64, 1e-4, "associative"
    ),
    "hawk": Setup([], 8, 1e-4, "linear", {"block_types": ["recurrent"]}),
    "cg-lru": Setup([], 150, 1e-4, "linear", {"lru_only_real": False}),
    "gemma": Setup(
        LONG, 128, 1e-4, "XLA", {"family": "gemma", "head_dim": 32, "hidden_act": "gelu"}
    ),
    "llama": Setup(LONG, 128, 1e-4, "XLA", LLAMA),
}


@pytest.fixture(scope="module", params=SETUPS)
def setup(request):
    return SETUPS[request.param]


@pytest.fixture(scope="module")
def model(setup, oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    oracle("write_checkpoint", folder, **setup.model)
    return folder


@pytest.fixture(scope="module")
def client(setup, model):
    flags = ["--max-num-seqs", "4", "--max-num-batched-tokens", str(CHUNK), *setup.flags]
    with (
        serve(model, *flags) as server,
        httpx.Client(base_url=server.url, timeout=300) as client,
    ):
        assert setup.kernels in server.log
        yield client


@pytest.fixture
def check(client, setup, oracle, model, record_property):
    """Send the prompts in one request, and compare every prompt and generated token."""

    def compare(prompts, max_tokens=3):
        settings = {"echo": True, "logprobs": 5, "return_token_ids": True, "ignore_eos": True}
        choices = post(client, prompt=prompts, max_tokens=max_tokens, seed=0, **settings)["choices"]
        sequences = [p + choice["token_ids"] for p, choice in zip(prompts, choices, strict=True)]
        if "family" in setup.model:
            references = [oracle("transformers_scores", model, tokens) for tokens in sequences]
        else:
            references = oracle("deepmind_scores", model, sequences, window=setup.window)
        for choice, reference in zip(choices, references, strict=True):
            ours = choice["logprobs"]
            assert ours["token_logprobs"][0] is None
            chosen = np.subtract(ours["token_logprobs"][1:], reference["logprobs"])
            # Two tokens can share a name, so only the best is sure to be listed.
            best = [max(top.values()) for top in ours["top_logprobs"][1:]]
            error = max(np.abs(chosen).max(), np.abs(best - np.array(reference["top"])[:, 0]).max())
            record_property("largest_error", float(error))
            assert error <= setup.tolerance

    return compare


def lengths(window):
    around_window = [window - 1, window, window + 1, window + 2, 2 * window + 3]
    return [1, 2, 4, CHUNK, CHUNK + 1, CHUNK + 2, *around_window, 1000]


def test_alone(check, setup):
    for length in lengths(setup.window):
        check([random_prompt(length)])


def test_in_a_batch(check, setup):
    check([random_prompt(length) for length in lengths(setup.window)], max_tokens=12)


def test_token_by_token(check, setup):
    check([random_prompt(1)], max_tokens=2 * setup.window + 20)


def test_in_reused_slots(check):
    check([random_prompt(400, seed) for seed in range(4)])
    check([random_prompt(1)] * 4)


def test_joining_while_another_decodes(check, client):
    body = {"prompt": "Hi", "max_tokens": 32_000, "ignore_eos": True, "stream": True}
    with client.stream("POST", "/v1/completions", json=body):
        wait_until(lambda: metric(client, "num_requests_running") == 1)
        check([random_prompt(200), random_prompt(3)])
        assert metric(client, "num_requests_running") == 1


def test_the_comparison_command(checkpoint, oracle_python):
    def compare(*flags):
        command = [oracle_python, "-m", "benchmarks.compare_transformers", checkpoint, *flags]
        command += ["--server-python", sys.executable, "--tolerance", "1e-4"]
        env = os.environ | {"HF_HUB_OFFLINE": "1"}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    exact = compare()
    assert exact.returncode == 0, exact.stderr
    assert "255 tokens past the window" in exact.stdout
    assert "over the tolerance" in compare("--dtype", "bfloat16").stderr
