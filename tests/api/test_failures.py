import json
from contextlib import ExitStack

import pytest

from tests.support.fakes import NOT_FINITE, depends_on_everything
from tests.support.helpers import metric, open_request, post, random_prompt, stream, wait_until

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
JSON = {"content-type": "application/json"}
BAD_FOR_BOTH = [
    ("max_tokens", -1),
    ("max_tokens", "5"),
    ("max_tokens", 2.5),
    ("temperature", -0.1),
    ("temperature", float("nan")),
    ("temperature", float("inf")),
    ("top_p", 1.5),
    ("top_k", -2),
    ("seed", 2**64),
    ("stop", [""]),
    ("stop", 5),
    ("stop_token_ids", [4096]),
    ("stream", "yes"),
    ("stop", ["x"] * 65),
    ("stop", "x" * 1025),
    ("n", 0),
    ("n", 129),
    ("presence_penalty", 2.5),
    ("repetition_penalty", 0),
    ("min_p", 1.1),
    ("min_tokens", 10**10),
    ("logit_bias", {"a": 1}),
    ("logit_bias", {"4096": 1}),
    ("logit_bias", {"5": 101}),
    ("tools", [{"type": "function"}]),
    ("guided_regex", "a+"),
    *(
        ("response_format", {"type": "json_schema", "json_schema": {"schema": schema}})
        for schema in (
            {"type": "array", "uniqueItems": True},
            {"not": {"type": "null"}, "x-guidance": {"lenient": True}},
            {"$ref": "#/nowhere"},
            {"type": "integer", "minimum": 2, "maximum": 1},
            {"const": float("nan")},
            {"const": "\ud800"},
            {"description": "x" * 140_000},
        )
    ),
]
BAD_PROMPTS = [None, 5, [1.5], [True], [4096], [-1], [2**70], ["a", 5], ["a", [4096]], "\ud800"]


def test_bad_input_is_a_400_that_names_the_field(client, runner):
    image = [{"role": "user", "content": [{"type": "image_url"}]}]
    cases = [
        (route, field, value, field) for route in (TEXT, CHAT) for field, value in BAD_FOR_BOTH
    ]
    cases += [(TEXT, "prompt", value, "prompt") for value in BAD_PROMPTS]
    cases += [
        (TEXT, "prompt", ["a"] * 1025, "prompt"),
        (CHAT, "messages", [{"role": "tool", "content": "4"}], "messages[0]"),
        (CHAT, "messages", [{"role": "assistant", "tool_calls": [{}]}], "messages[0]"),
        (TEXT, "logprobs", 21, "logprobs"),
        (CHAT, "top_logprobs", 21, "top_logprobs"),
        (CHAT, "top_logprobs", 2, "top_logprobs"),
        (CHAT, "messages", [], "messages"),
        (CHAT, "messages", [{"role": "wizard", "content": "Hi"}], "messages[0].role"),
        (CHAT, "messages", [{"role": "user"}], "messages[0].content"),
        (CHAT, "messages", image, "messages[0].content"),
    ]
    for route, field, value, named in cases:
        body = {"prompt": "Hi", "messages": [{"role": "user", "content": "Hi"}], field: value}
        reply = client.post(route, content=json.dumps(body), headers=JSON)
        assert reply.status_code == 400, (route, field, value)
        error = reply.json()["error"]
        assert (error["param"], error["type"]) == (named, "invalid_request_error")
        assert error["message"].startswith(f"{named}: ")
    assert runner.batches == []


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff\xfe{"])
def test_a_body_that_is_no_json_object(client, content):
    reply = client.post(TEXT, content=content, headers=JSON)
    assert reply.status_code == 400
    assert "body" in reply.json()["error"]["message"]


def test_an_unknown_model_or_route_is_a_404(client):
    reply = client.post(TEXT, json={"model": "gpt-4", "prompt": "Hi"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "model_not_found")
    assert "'fake'" in reply.json()["error"]["message"]
    assert "/v1/embeddings" in client.post("/v1/embeddings").json()["error"]["message"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_leaves_frees_its_place(client, runner, streamed):
    def wait_for_gauges(running, waiting):
        wait_until(lambda: metric(client, "num_requests_running") == running)
        wait_until(lambda: metric(client, "num_requests_waiting") == waiting)
        assert metric(client, "kv_cache_usage_perc") == running / 2

    runner.seconds_per_call = 0.02
    with ExitStack() as stack:

        def send(prompt):
            return stack.enter_context(open_request(client, prompt=prompt, stream=streamed))

        decoding = send("Hi")
        wait_until(lambda: metric(client, "generation_tokens_total") > 0)
        in_prefill = send(random_prompt(200_000))
        wait_for_gauges(2, 0)
        queued = send("Hi")
        wait_for_gauges(2, 1)
        for connection, running in ((queued, 2), (in_prefill, 1), (decoding, 0)):
            connection.close()
            wait_for_gauges(running, 0)
    assert metric(client, "request_success_total") == 0
    assert post(client, prompt="Hi", max_tokens=2)["usage"]["completion_tokens"] == 2


def test_logits_that_are_not_finite_fail_that_request_alone(client, runner):
    runner.next_token = lambda read: NOT_FINITE if read[1] == 66 else depends_on_everything(read)
    assert client.post(TEXT, json={"prompt": [66]}).status_code == 500
    assert "not finite" in stream(client, prompt=[66])[-1]["error"]["message"]
    assert post(client, prompt=[67])["usage"]["completion_tokens"] == 16


def test_a_device_fault_fails_requests_and_health(client, runner):
    runner.next_token = lambda _: 1 / 0
    for status in (500, 503):  # The one in flight, and one that comes later.
        reply = client.post(TEXT, json={"prompt": "Hi"})
        assert (reply.status_code, reply.json()["error"]["type"]) == (status, "server_error")
    assert client.get("/health").status_code == 503
