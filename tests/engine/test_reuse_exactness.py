"""Snapshots of real state, against an engine that takes none."""

import random

import jax
import numpy as np
import pytest

from griffin_serve.config import EngineConfig
from griffin_serve.engine.startup import start_engine
from tests.support.driving import assert_nothing_leaked, drain, submit, submit_group, tokens_of
from tests.support.helpers import random_prompt

# The window spans two pages. The C++ kernels give the same bits wherever chunks fall, but XLA's
# sums between them do not, and a last bit can round a bfloat16 key the other way.
SETUPS = {
    "griffin": ({}, {"attention_window": 300}, 1e-4),
    "griffin-bfloat16": ({}, {"attention_window": 40, "dtype": "bfloat16"}, 0.02),
    "gemma": ({"family": "gemma", "head_dim": 32}, {"max_model_len": 3000}, 1e-4),
}


@pytest.fixture(scope="module", params=SETUPS)
def engines(request, oracle, tmp_path_factory):
    config, settings, tolerance = SETUPS[request.param]
    folder = tmp_path_factory.mktemp("model")
    oracle("write_checkpoint", folder, **config)
    settings = settings | {"model": str(folder), "max_num_batched_tokens": 100}
    cached = start_engine(EngineConfig(**settings, max_num_seqs=3))
    cache = cached.scheduler.reuse.cache
    cache.capacity_bytes = 4 * cache._size(600, 2)
    plain = start_engine(EngineConfig(**settings, max_num_seqs=1, enable_prefix_caching=False))
    return cached, plain, tolerance


def check_against(plain, request, updates, tolerance):
    """Score the prompt and the reply from scratch."""
    own = [update for update in updates if update.request is request]
    assert not any(update.error for update in own)
    submit(
        plain, request.prompt.tokens + tokens_of(request, own), 0, prompt_logprobs=True, logprobs=2
    )
    expected = drain(plain)[0].prompt_scores
    scored = [*own[0].prompt_scores, *(update.token for update in own if update.token)]
    expected = (
        expected if request.params.prompt_logprobs else expected[len(request.prompt.tokens) - 1 :]
    )
    assert [score.token_id for score in scored] == [score.token_id for score in expected]
    top = request.params.logprobs
    for ours, theirs in zip(scored, expected, strict=True):
        assert ours.logprob == pytest.approx(theirs.logprob, abs=tolerance)
        assert list(ours.top_logprobs.values()) == pytest.approx(
            list(theirs.top_logprobs.values())[:top], abs=tolerance
        )


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_equals_the_uncached_result(engines, seed):
    (engine, plain, tolerance), rng = engines, random.Random(seed)
    requests, updates = [submit(engine, random_prompt(500, seed), 30, logprobs=0)], []
    for number in range(45):
        earlier = rng.choice(requests[-4:])
        history = earlier.prompt.tokens + tokens_of(earlier, updates)
        more = random_prompt(rng.randrange(2, 60), number)[1:]
        fork = history[: rng.randrange(len(history)) + 1] + more
        prompt = rng.choice([history + more, history + more, earlier.prompt.tokens, fork, more])
        requests += submit_group(
            engine,
            [prompt],
            rng.randrange(12),
            n=rng.choice([1, 1, 3]),
            seed=number,
            logprobs=rng.randrange(3),
            prompt_logprobs=rng.random() < 0.3,
            stop=rng.choice([[], ["e"]]),
            # The device knows the likely one; the host alone knows most of the long list.
            stop_token_ids=rng.choice([[9], range(9, 900)]),
            logit_bias={9: 7},
        )
        updates += [update for _ in range(rng.randrange(25)) for update in engine.step()]
        if rng.random() < 0.2:
            engine.abort(rng.choice(requests[-3:]))
    updates += drain(engine)

    answered = {update.request for update in updates}
    for request in answered:
        check_against(plain, request, updates, tolerance)
    hits = [request for request in answered if request.cached_tokens]
    assert len(hits) > 15 and any(request.params.prompt_logprobs for request in hits)
    assert_nothing_leaked(engine)


def test_nan_fails_its_request_and_reaches_nobody_else(engines):
    engine, plain, tolerance = engines
    prompt, runner = random_prompt(350), engine._runner
    victim, neighbour = submit(engine, prompt, 5), submit(engine, random_prompt(4), 30, logprobs=0)
    updates = [update for _ in range(3) for update in engine.step()]
    slot = engine.scheduler._running[victim].slot
    runner._state = jax.tree.map(
        lambda pool: pool.at[slot].set(0x7FC0 if pool.dtype == np.uint16 else np.nan), runner._state
    )
    updates += drain(engine)
    assert [update.error for update in updates if update.request is victim] == [
        "the model's logits are not finite"
    ]

    later = [submit(engine, one, 5, logprobs=0) for one in (prompt, [2], [2, 7])]
    updates += drain(engine)
    assert later[0].cached_tokens == 0
    for request in (neighbour, *later):
        check_against(plain, request, updates, tolerance)
    assert_nothing_leaked(engine)
