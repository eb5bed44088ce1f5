"""Streamed text equals plain text, and both equal the tokens decoded in one go."""

from dataclasses import replace

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from griffin_serve.api.app import create_app
from griffin_serve.config import ServerConfig
from griffin_serve.text.tokenizer import JsonTokenizer
from tests.support.fakes import CODEC, fake_engine
from tests.support.helpers import post, stream
from tests.support.threaded_server import run_in_thread

SAMPLE = 'a river 🦜 é\n"the" 世界\\ \0 stream'


@pytest.fixture(scope="module", params=["sentencepiece", "byte-level"])
def served(request, oracle, tmp_path_factory):
    codec = CODEC
    if request.param == "byte-level":
        path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
        oracle("write_byte_level_tokenizer", path, ["a river, the stream é"])
        codec = replace(CODEC, tokenizer=JsonTokenizer(path, set()))
    engine, runner = fake_engine(codec=codec)
    app = create_app(engine, ServerConfig(served_model_name="fake"))
    with run_in_thread(app) as url, httpx.Client(base_url=url, timeout=60) as client:
        yield client, runner, codec.tokenizer


@settings(max_examples=120)
@given(st.data(), st.integers(1, 30))
def test_over_random_tokens_stops_and_limits(served, data, limit):
    client, runner, tokenizer = served
    choices = st.sampled_from(tokenizer.encode(SAMPLE)) | st.integers(0, 400)
    tokens = data.draw(st.lists(choices, min_size=limit, max_size=limit))
    shown = (token for token in tokens if token not in tokenizer.special_ids)
    whole = b"".join(map(tokenizer.token_bytes, shown)).decode(errors="replace")
    cuts = data.draw(st.lists(st.slices(len(whole)), max_size=3))
    stops = [stop for cut in cuts if (stop := whole[cut][:6])]
    runner.next_token = lambda read: tokens[len(read) - 1]

    body = {"prompt": [2], "max_tokens": limit, "stop": stops, "ignore_eos": True}
    (plain,) = post(client, **body)["choices"]
    chunks = [event["choices"][0] for event in stream(client, **body)]
    assert "".join(chunk["text"] for chunk in chunks) == plain["text"]
    assert chunks[-1]["finish_reason"] == plain["finish_reason"]
    assert not any(stop in plain["text"] for stop in stops)
    rest = whole.removeprefix(plain["text"])
    assert (
        rest.startswith(tuple(stops))
        if plain["finish_reason"] == "stop"
        else plain["text"] == whole
    )
