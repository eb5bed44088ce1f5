"""Tensor parallelism on eight virtual CPU devices. `make test-sharded`."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import optax
import pytest

from griffin_serve import LLM, SamplingParams
from griffin_serve.model.random_weights import random_weight
from griffin_serve.model.stack import Model
from models.train import DEMO
from models.trainer import Trainer, training_mesh
from tests.support.helpers import random_prompt, run_command

# As in the 2B: ten heads and gate blocks, and one key/value head.
LIKE_THE_2B = {"hidden_size": 320, "lru_width": 320, "num_attention_heads": 10, "vocab_size": 4099}
GROUPED = {
    "family": "llama",
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "attention_bias": True,
}


@pytest.fixture(scope="module")
def folders(oracle, tmp_path_factory):
    assert jax.device_count() == 8, "run this through `make test-sharded`"
    root = tmp_path_factory.mktemp("models")
    oracle("write_checkpoint", root / "griffin", **LIKE_THE_2B)
    oracle("write_checkpoint", root / "llama", **GROUPED)
    run_command("quantize", root / "griffin", root / "stored-e3m2", "--quantization", "e3m2")
    return root


@cache
def logprobs(folder, shards, **settings):
    """Of a prompt past the window, a reply, and a second turn that resumes from a snapshot."""
    llm = LLM(
        folder, tensor_parallel_size=shards, max_num_seqs=2, max_num_batched_tokens=64, **settings
    )
    prompt = random_prompt(200)
    params = SamplingParams(temperature=0, max_tokens=6, logprobs=0, ignore_eos=True)
    first, other = llm.generate([prompt, [2, 4095]], replace(params, prompt_logprobs=True))
    (second,) = llm.generate([*prompt, *first.token_ids, 7, 8], params)
    assert second.cached_tokens == 205
    scores = [*first.prompt_logprobs, *first.logprobs, *other.logprobs, *second.logprobs]
    return np.array([score.logprob for score in scores])


@pytest.mark.parametrize(
    ("name", "shards", "settings"),
    [
        ("griffin", 2, {}),
        ("griffin", 4, {"scan": "pallas"}),
        ("griffin", 8, {}),
        ("llama", 2, {}),
        ("stored-e3m2", 4, {"dtype": "float32"}),
    ],
)
def test_logprobs_equal_one_devices(folders, name, shards, settings):
    expected = logprobs(folders / name, 1, **{k: v for k, v in settings.items() if k != "scan"})
    np.testing.assert_allclose(logprobs(folders / name, shards, **settings), expected, atol=1e-4)


def test_int8_is_as_close_to_float32_sharded_as_whole(folders):
    """A sum's last bit can round an activation or a key the other way, so they are not equal."""
    exact = logprobs(folders / "griffin", 1)[:199]
    whole, sharded = (
        np.abs(logprobs(folders / "griffin", n, quantization="int8")[:199] - exact).mean()
        for n in (1, 4)
    )
    assert sharded < 1.2 * whole < 0.05


CONFIG = replace(
    DEMO,
    blocks=("recurrent", "attention"),
    vocab_size=64,
    width=32,
    rnn_width=32,
    mlp_width=128,
    window=8,
)


def train_twice(devices, shards, dtype="float32", scan="linear"):
    rng = np.random.default_rng(0)
    start = {name: random_weight(name, shape, rng) for name, shape in Model(CONFIG).shapes.items()}
    trainer = Trainer(CONFIG, training_mesh(jax.devices()[:devices], shards), dtype, scan)
    # Unlike Adam, this would show a gradient that was wrong by a factor.
    weights, moments, update = trainer.start(start, optax.sgd(0.1, momentum=0.9))
    tokens = rng.integers(0, 64, (8, 21))
    for _ in range(2):
        weights, moments, _ = update(weights, moments, tokens, tokens % 4 > 0)
    return {name: weights[name] - start[name] for name in start}, moments


def test_a_sharded_training_step_equals_the_unsharded_one():
    expected, _ = train_twice(1, 1)
    changes, moments = train_twice(8, 4, scan="pallas-interpreted")
    narrow, _ = train_twice(8, 2, dtype="bfloat16")
    for name, change in expected.items():
        np.testing.assert_allclose(changes[name], change, atol=2e-6, err_msg=name)
        assert np.linalg.norm(narrow[name] - np.asarray(change)) < 0.05 * np.linalg.norm(change), (
            name
        )
    moment = moments[0].trace["layers.0.mlp.up.matrix"]
    assert moment.addressable_shards[0].data.size == moment.size // 8
