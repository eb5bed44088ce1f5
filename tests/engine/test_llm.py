import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from griffin_serve import LLM, GriffinError, SamplingParams
from tests.support.helpers import random_prompt

RIVER = [{"role": "user", "content": "What does river mean?"}]


@pytest.fixture(scope="module")
def llm():
    return LLM()


def test_chat_and_generate_agree(llm):
    greedy = SamplingParams(temperature=0)
    (answer,) = llm.chat(RIVER, greedy)
    assert "stream of water" in answer.text
    assert answer.finish_reason == "stop"
    assert llm.generate(answer.prompt_token_ids, greedy) == [answer]
    assert llm.chat([RIVER, RIVER], greedy) == [answer, answer]


def test_results_keep_their_order_and_their_own_settings(llm):
    params = [SamplingParams(max_tokens=n, ignore_eos=True) for n in (9, 0, 4)]
    results = llm.generate(["Hi", np.array([2, 50]), ""], params)
    assert [len(result.token_ids) for result in results] == [9, 0, 4]
    assert [result.prompt_token_ids for result in results[1:]] == [[2, 50], [2]]
    assert llm.generate([]) == []


def test_a_seed_gives_one_text_alone_and_under_load(llm):
    def settings(seed):
        return SamplingParams(
            seed=seed, temperature=1.5, top_p=0.95, max_tokens=40, ignore_eos=True
        )

    (alone,) = llm.generate("The word", settings(5))
    loaded = llm.generate(["The word"] * 40, [settings(seed) for seed in range(40)])
    assert loaded[5] == alone
    assert len({result.text for result in loaded}) == 40
    first, second = llm.generate(["The word"] * 2, settings(None))
    assert first != second


def test_serving_compiles_nothing(llm):
    events = []

    def listen(event, _seconds, **_details):
        if "compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for count in (1, 2, 5, 40):
            params = [
                SamplingParams(
                    max_tokens=n % 7,
                    temperature=n % 2,
                    top_k=n % 5,
                    top_p=1 / (1 + n % 3),
                    logprobs=n % 21,
                    prompt_logprobs=n % 4 == 0,
                    repetition_penalty=1 + n % 2,
                    json_schema={"type": "object"} if n % 6 == 1 else None,
                )
                for n in range(count)
            ]
            llm.generate([random_prompt(1 + n * 37 % 300) for n in range(count)], params)
        assert events == []
        jax.jit(lambda x: x + 1)(1)
        assert events, "the listener would not have heard a compile"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("penalty", [{"repetition_penalty": 1.6}, {"frequency_penalty": 2}])
def test_penalties_follow_the_whole_reply_and_start_afresh(llm, penalty):
    params = SamplingParams(temperature=0, max_tokens=30, ignore_eos=True, logprobs=20, **penalty)
    result, plain = llm.chat(
        [RIVER] * 2, [params, replace(params, repetition_penalty=1, frequency_penalty=0)]
    )
    assert result.token_ids != plain.token_ids
    assert llm.chat(RIVER, params)[0].token_ids == result.token_ids
    for step, scored in enumerate(result.logprobs if params.frequency_penalty else []):
        earlier = result.token_ids[:step]
        candidates = scored.top_logprobs | {scored.token_id: scored.logprob}
        assert scored.token_id == max(
            candidates, key=lambda t: candidates[t] - 2 * earlier.count(t)
        )


def test_logit_bias_and_min_tokens(llm):
    eager = SamplingParams(temperature=0, logit_bias={1: 100})  # The end token.
    assert llm.chat(RIVER, eager)[0].token_ids == [1]
    (held,) = llm.chat(RIVER, replace(eager, min_tokens=5, stop="word"))
    assert (len(held.token_ids), held.token_ids[-1], held.finish_reason) == (6, 1, "stop")
    assert "word" in held.text


def test_a_bad_prompt_is_refused_before_any_work(llm):
    with pytest.raises(GriffinError, match="token id 4096"):
        llm.generate(["fine", [4096]])
    with pytest.raises(GriffinError, match="1 given for 2 prompts"):
        llm.generate(["a", "b"], [SamplingParams()])
    with pytest.raises(GriffinError, match="messages"):
        llm.chat([{"role": "user"}])


@pytest.mark.parametrize(
    "settings",
    [{"dtype": "float16"}, {"max_num_seqs": 0}, {"scan": "fast"}, {"prefix_cache_size": -1}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(GriffinError, match=next(iter(settings))):
        LLM(**settings)


@pytest.mark.parametrize("params", [{"stop": None}, {"stop_token_ids": ["1"]}, {"top_k": 2.5}])
def test_a_bad_sampling_parameter_is_named(params):
    with pytest.raises(GriffinError, match=f"^{next(iter(params))}: "):
        SamplingParams(**params)


def test_the_package_and_its_command_import_without_jax():
    check = "import sys, griffin_serve.cli; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
