"""The official client against the real command, with the bundled model."""

import os
import socket
import subprocess
import sys

import openai
import pytest

from griffin_serve.bench.server_process import serve

MODEL = "griffin-demo"
RIVER = [{"role": "user", "content": "What does river mean?"}]


@pytest.fixture(scope="module")
def server():
    with serve() as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_the_log_names_device_kernels_slots_and_bytes(server):
    for line in (
        "Device: cpu",
        "matmul C++ (",
        "scan linear",
        "64 slots, 49,152 bytes per request",
    ):
        assert line in server.log


def test_a_streamed_chat_answers_in_english(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    settings = {"model": MODEL, "messages": RIVER, "temperature": 0}
    chunks = client.chat.completions.create(**settings, stream=True)
    text = "".join(chunk.choices[0].delta.content for chunk in chunks)
    assert "stream of water" in text

    reply = client.chat.completions.create(**settings, logprobs=True, top_logprobs=3)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == (text, "stop")
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == f"{text}<end_of_turn>"
    assert all(token.logprob == token.top_logprobs[0].logprob for token in tokens)


def test_generated_tokens_score_the_same_when_echoed(client):
    extra = {"ignore_eos": True, "return_token_ids": True}
    (made,) = client.completions.create(
        model=MODEL, prompt="The word", logprobs=0, seed=1, extra_body=extra
    ).choices
    (scored,) = client.completions.create(
        model=MODEL,
        prompt=made.prompt_token_ids + made.token_ids,
        echo=True,
        logprobs=0,
        max_tokens=0,
    ).choices
    assert len(made.token_ids) == 16
    # A last-bit difference can round a bfloat16 key the other way.
    assert scored.logprobs.token_logprobs[-16:] == pytest.approx(
        made.logprobs.token_logprobs, abs=0.01
    )


def test_echo_returns_what_was_sent_without_the_added_bos(client):
    settings = {"model": MODEL, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    (choice,) = client.completions.create(prompt="The word é", **settings).choices
    logprobs = choice.logprobs
    assert logprobs.tokens[:-1] == ["The", " word", " ", r"bytes:\xc3", r"bytes:\xa9"]
    assert logprobs.text_offset == [0, 3, 8, 9, 9, 10]
    assert (logprobs.token_logprobs[0], logprobs.top_logprobs[0]) == (None, None)
    assert logprobs.token_logprobs[-1] == max(logprobs.top_logprobs[-1].values())

    (with_bos,) = client.completions.create(prompt="<bos>The word é", **settings).choices
    assert with_bos.logprobs.token_logprobs[2:] == logprobs.token_logprobs[1:]
    (streamed,) = client.completions.create(prompt="The word é", stream=True, **settings)
    assert streamed.choices == [choice]


def test_bad_input_raises_the_clients_own_error(client):
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model=MODEL, prompt="Hi", top_p=2)
    assert caught.value.param == "top_p"


def test_a_start_up_error_is_one_line():
    def error_of(*arguments, **env):
        command = [sys.executable, "-m", "griffin_serve", "serve", *arguments]
        result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert result.returncode in (1, 2)
        (line,) = result.stderr.splitlines()
        return line

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in error_of(GRIFFIN_PORT=str(taken.getsockname()[1]))
    assert "--load-format dummy" in error_of("recurrentgemma-2b", "--port", "0")
    assert "--metrics-prefix" in error_of("--metrics-prefix", "a-b")
    assert "--max-num-seqs" in error_of("--max-num-seqs", "none")
    assert "--max-body-bytes" in error_of(GRIFFIN_MAX_BODY_BYTES="large")
    assert "--colour" in error_of("--colour")
    assert "e9m9" in error_of("--quantization", "e9m9")
    assert "does not fit" in error_of("--port", "0", "--max-num-seqs", str(10**9))
    assert "only 1 cpu devices" in error_of("--port", "0", "--tensor-parallel-size", "2")


@pytest.mark.parametrize("with_url", [True, False])
def test_the_terminal_chat(server, with_url):
    command = [sys.executable, "-m", "griffin_serve", "chat", *["--url", server.url] * with_url]
    lines = [
        "/set temperature 0",
        RIVER[0]["content"],
        "/regenerate",
        "/set top_p 7",
        "Hi",
        "/what",
    ]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("stream of water")) == (0, 2)
    for note in ("tokens/s, 13 of 14 prompt tokens cached", "error: HTTP 400: top_p"):
        assert note in result.stderr
