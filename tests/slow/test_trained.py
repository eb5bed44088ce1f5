"""The whole server on real trained weights, downloaded from the Hub. `make test-trained`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest

from benchmarks.quality import TEXT, rounded_as_q4_0
from griffin_serve import quality
from griffin_serve.bench.server_process import serve
from griffin_serve.checkpoint.folder import find_folder
from griffin_serve.checkpoint.load import open_checkpoint
from griffin_serve.config import EngineConfig, WeightFormat

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [{"role": "user", "content": "Write a short poem about a river, with an emoji 🌊."}],
    [
        {"role": "system", "content": "You answer with code."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "print('Hello')"},
        {"role": "user", "content": "Now add 12 and 345 in Python."},
    ],
]


@pytest.fixture(scope="module")
def client():
    flags = ["--dtype", "float32", "--max-num-seqs", "3", "--max-num-batched-tokens", "32"]
    with serve(MODEL, *flags) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_greedy_chats_equal_transformers(client, oracle):
    def answer(messages):
        chunks = client.chat.completions.create(
            model=MODEL, messages=messages, temperature=0, max_tokens=80, stream=True
        )
        return "".join(chunk.choices[0].delta.content for chunk in chunks)

    with ThreadPoolExecutor() as pool:
        ours = list(pool.map(answer, CHATS))
    assert "Paris" in ours[0]
    assert ours == oracle("greedy_chats", find_folder(MODEL, with_weights=True), CHATS, 80)


def test_it_gets_no_bos_and_refuses_past_its_context(client):
    assert (
        client.completions.create(model=MODEL, prompt="Hello", max_tokens=1).usage.prompt_tokens
        == 1
    )
    with pytest.raises(openai.BadRequestError, match="--max-model-len is 8192"):
        client.completions.create(model=MODEL, prompt=[100] * 8192)


def test_int8_costs_under_one_percent_and_int4_no_more_than_q4_0():
    original = open_checkpoint(EngineConfig(model=MODEL))
    windows = quality.cut_windows(TEXT, original.codec, 3072)
    reference = quality.read_windows(original, windows, "Original")
    variants = [replace(original, format=WeightFormat(bits)) for bits in (8, 4)]
    int8, int4, q4_0 = (
        quality.compare(reference, quality.read_windows(variant, windows, "Rounded"), windows)
        for variant in (*variants, rounded_as_q4_0(original))
    )
    assert int8.perplexity < 1.01 * int8.original_perplexity
    assert int4.kl_divergence < q4_0.kl_divergence
    assert int4.perplexity < q4_0.perplexity
