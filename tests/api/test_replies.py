from unittest.mock import ANY

import pytest

from griffin_serve.api.requests import ChatBody, CompletionBody
from tests.support.fakes import CODEC
from tests.support.helpers import metric, post, stream

CHAT = "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("said", "settings", "text", "reason"),
    [
        ("a river<end_of_turn>more", {}, "a river", "stop"),
        ("a river<eos>more", {}, "a river", "stop"),
        ("a<eos>b", {"ignore_eos": True, "max_tokens": 3}, "ab", "length"),
        ("a large stream of water", {"stop": "ge stream o"}, "a lar", "stop"),
        ("a large stream of water", {"stop": ["wat", "trea"]}, "a large s", "stop"),
        ("a b<eos>", {"stop": "b c"}, "a b", "stop"),
        ("a\nb", {"stop_token_ids": CODEC.tokenizer.encode("\n")}, "a", "stop"),
        (" a 🦜<eos>", {}, " a 🦜", "stop"),
        ("🦜", {"max_tokens": 2}, "\ufffd", "length"),
        ("a", {"max_tokens": 0}, "", "length"),
    ],
)
def test_plain_and_streamed_text(client, say, said, settings, text, reason):
    say(said)
    (choice,) = post(client, prompt="", **settings)["choices"]
    assert (choice["text"], choice["finish_reason"]) == (text, reason)
    chunks = [event["choices"][0] for event in stream(client, prompt="", **settings)]
    assert "".join(chunk["text"] for chunk in chunks) == text
    assert [chunk["finish_reason"] for chunk in chunks] == [None] * (len(chunks) - 1) + [reason]


def test_more_prompts_than_slots_in_one_request(client):
    prompts = ["one", [2, 50, 60], "three", [70]]
    settings = {"max_tokens": 5, "return_token_ids": True, "echo": True}
    reply = post(client, prompt=prompts, **settings)
    chunks = [event["choices"][0] for event in stream(client, prompt=prompts, **settings)]
    for index, prompt in enumerate(prompts):
        (alone,) = post(client, prompt=prompt, **settings)["choices"]
        assert reply["choices"][index] == alone | {"index": index}
        own = [chunk for chunk in chunks if chunk["index"] == index]
        assert "".join(chunk["text"] for chunk in own) == alone["text"]
        assert [token for chunk in own for token in chunk["token_ids"]] == alone["token_ids"]
    assert reply["choices"][0]["text"].startswith("one")
    read = sum(len(choice["prompt_token_ids"]) for choice in reply["choices"])
    assert reply["usage"] == {
        "prompt_tokens": read,
        "completion_tokens": 20,
        "total_tokens": read + 20,
        "prompt_tokens_details": {"cached_tokens": ANY},
    }


def test_a_chat_stream_has_no_early_chunk_and_usage_only_on_request(client):
    plain = post(client, CHAT, messages=HI, max_completion_tokens=3)
    assert "token_ids" not in plain["choices"][0]
    quiet = stream(client, CHAT, messages=HI, max_tokens=3)
    deltas = [event["choices"][0]["delta"] for event in quiet]
    assert [delta.get("role") for delta in deltas] == ["assistant", None, None]
    assert "".join(d["content"] for d in deltas) == plain["choices"][0]["message"]["content"]
    assert not any(event.get("usage") for event in quiet)
    *chunks, last = stream(
        client, CHAT, messages=HI, max_tokens=3, stream_options={"include_usage": True}
    )
    cached = {"prompt_tokens_details": {"cached_tokens": plain["usage"]["prompt_tokens"] - 1}}
    assert (len(chunks), last["choices"], last["usage"]) == (3, [], plain["usage"] | cached)
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = stream(client, CHAT, messages=HI, max_tokens=3, stream_options=options)
    assert [event["usage"]["completion_tokens"] for event in events] == [1, 2, 3, 3]


def test_nulls_parts_and_harmless_extras_change_nothing(client):
    extras = {"user": "me", "n": 1, "presence_penalty": 0.0, "tools": [], "logit_bias": None}
    expected = post(client, prompt="Hi")["choices"]
    nulls = dict.fromkeys(CompletionBody.model_fields)
    assert post(client, **nulls | extras | {"prompt": "Hi"})["choices"] == expected

    expected = post(client, CHAT, messages=HI, max_tokens=4)["choices"]
    parts = [{"role": "user", "name": "me", "content": [{"type": "text", "text": "Hi"}]}]
    body = dict.fromkeys(ChatBody.model_fields) | extras | {"messages": parts, "max_tokens": 4.0}
    assert post(client, CHAT, **body)["choices"] == expected


def test_models_and_health(client):
    (card,) = client.get("/v1/models").json()["data"]
    assert (card["id"], card["object"], card["random_weights"]) == ("fake", "model", False)
    assert client.get("/v1/models/fake").json() == card
    assert client.get("/health").status_code == 200
    assert "/v1/completions" in client.get("/openapi.json").json()["paths"]


def test_metrics_count_what_was_served(client):
    post(client, prompt=[[2, 50, 60], [2, 70]], max_tokens=4)
    expected = {
        "prompt_tokens_total": 5,
        "generation_tokens_total": 8,
        "request_success_total": 2,
        "request_queue_time_seconds_count": 2,
        "time_to_first_token_seconds_count": 2,
        "inter_token_latency_seconds_count": 6,
        "e2e_request_latency_seconds_count": 2,
        "num_requests_running": 0,
        "num_requests_waiting": 0,
        "kv_cache_usage_perc": 0,
    }
    assert {name: metric(client, name) for name in expected} == expected
    first, between, whole = (
        metric(client, f"{name}_seconds_sum")
        for name in ("time_to_first_token", "inter_token_latency", "e2e_request_latency")
    )
    assert first + between == pytest.approx(whole)


def test_n_replies_count_their_prompt_once(client):
    prompts = [[2, 50, 60, 70], [2, 80, 90]]
    reply = post(client, prompt=prompts, n=3, max_tokens=2, return_token_ids=True)
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    assert [choice["prompt_token_ids"] for choice in reply["choices"]] == [
        p for p in prompts for _ in range(3)
    ]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (7, 12)
    events = stream(client, CHAT, messages=HI, n=2, max_tokens=4)
    assert sorted(event["choices"][0]["index"] for event in events) == [0] * 4 + [1] * 4


def test_reuse_is_reported_and_kept_apart_by_salt(client):
    def cached(**more):
        usage = post(client, prompt=[2, 50, 60, 70], max_tokens=1, **more)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [
        cached(),
        cached(),
        cached(cache_salt="a"),
        cached(cache_salt="a"),
        cached(cache_salt=""),
    ] == [0, 3, 0, 3, 0]
    names = ("queries_total", "hits_total", "snapshots")
    assert [metric(client, f"prefix_cache_{name}") for name in names] == [20, 6, 3]
    assert 0 < metric(client, "prefix_cache_bytes") < metric(client, "prefix_cache_capacity_bytes")


def test_the_model_sees_exactly_one_bos(client):
    def read(route="/v1/completions", **body):
        return post(client, route, **body, max_tokens=1, return_token_ids=True)["choices"][0][
            "prompt_token_ids"
        ]

    hi = CODEC.tokenizer.encode("Hi")
    assert [read(prompt=p) for p in ("Hi", "<bos>Hi", hi, [2, *hi])] == [[2, *hi]] * 4
    assert (read(prompt=""), read(prompt=hi, add_special_tokens=False)) == ([2], hi)
    assert read(CHAT, messages=HI).count(2) == 1


def test_the_tokenizer_routes(client):
    text = "A parrot 🦜\r\n\0<eos>"
    tokens = post(client, "/tokenize", prompt=text)["tokens"]
    assert post(client, "/detokenize", tokens=tokens) == {"prompt": f"<bos>{text}"}
    assert post(client, "/tokenize", prompt=text, add_special_tokens=False)["tokens"] == tokens[1:]
    chat = post(client, CHAT, messages=HI, max_tokens=1)["usage"]["prompt_tokens"]
    assert post(client, "/tokenize", messages=HI)["count"] == chat
    assert client.get("/tokenizer_info").json()["eos_token"] == "<eos>"
    for route, body in (("/tokenize", {}), ("/detokenize", {"tokens": [4096]})):
        assert client.post(route, json=body).status_code == 400
