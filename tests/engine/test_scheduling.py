import pytest
from hypothesis import given
from hypothesis import strategies as st

from griffin_serve.engine.shapes import Shapes
from griffin_serve.errors import RequestError
from tests.support import driving
from tests.support.driving import alone, assert_nothing_leaked, drain, submit_group
from tests.support.fakes import fake_engine
from tests.support.helpers import random_prompt


def submit(engine, length, max_tokens, seed=0, **params):
    return driving.submit(engine, random_prompt(length, seed), max_tokens, **params)


ACTIONS = st.one_of(
    st.tuples(st.just("submit"), st.integers(1, 150), st.integers(0, 9)),
    st.tuples(st.just("step"), st.integers(1, 4), st.none()),
    st.tuples(st.just("abort"), st.integers(0, 20), st.none()),
)


@given(st.integers(1, 6), st.integers(1, 100), st.lists(ACTIONS, min_size=10, max_size=40))
def test_any_mix_of_requests_gives_each_its_own_result(slots, budget, actions):
    engine, _ = fake_engine(slots, budget, shared_budget=max(budget // 3, 1))
    requests, aborted, updates = [], set(), []
    for action, number, max_tokens in actions:
        if action == "submit":
            early_ends = range(300, 700)
            requests.append(
                submit(engine, number, max_tokens, len(requests), stop_token_ids=early_ends)
            )
        elif action == "step":
            for _ in range(number):
                updates += engine.step()
        elif requests:
            aborted.add(victim := requests[number % len(requests)])
            engine.abort(victim)
    updates += drain(engine)

    for request in requests:
        own = [update for update in updates if update.request is request]
        tokens = [update.token.token_id for update in own if update.token]
        if request in aborted:
            assert tokens == alone(request)[: len(tokens)]
        else:
            assert tokens == alone(request)
            assert [update for update in own if update.finish_reason] == own[-1:]
    assert_nothing_leaked(engine)


def test_a_long_prompt_is_read_in_small_chunks_between_decode_steps():
    engine, runner = fake_engine(budget=64, shared_budget=16)
    chatty = submit(engine, 2, 100)
    engine.step()
    runner.batches.clear()
    long = submit(engine, 64, 1)
    drain(engine)
    calls = [[(row.request, row.length) for row in batch.rows] for batch in runner.batches]
    assert calls[:8] == [[(chatty, 1)], [(long, 16)]] * 4


def test_an_idle_engine_spends_the_whole_budget_on_prompts():
    engine, runner = fake_engine(budget=64, shared_budget=16)
    submit(engine, 130, 1)
    drain(engine)
    assert [batch.shape for batch in runner.batches] == [(1, 64), (1, 64), (1, 16)]


def test_short_prompts_share_a_call_and_one_row_costs_one_row():
    engine, runner = fake_engine(slots=32)
    for max_tokens in (1, 1, 2):
        submit(engine, 5, max_tokens)
    drain(engine)
    assert [batch.shape for batch in runner.batches] == [(4, 16), (1, 1)]


def test_the_next_call_is_launched_before_a_result_is_read():
    engine, runner = fake_engine()
    submit(engine, 2, 10)
    assert [len(engine.step()) for _ in range(2)] == [0, 1]
    assert len(runner.batches) == 2


@given(st.integers(1, 300), st.integers(1, 3000), st.sampled_from([2, 4, 8]))
def test_every_batch_has_a_shape(slots, budget, growth):
    shapes = Shapes(slots, budget, growth, growth)
    assert shapes.fit_decode(slots) == (slots, 1)
    assert shapes.fit_prefill(1, budget) == (1, budget)
    assert all(rows <= slots and rows * length <= budget for rows, length in shapes.prefill)


def test_max_model_len_bounds_prompt_plus_output():
    engine, _ = fake_engine(max_model_len=10)
    assert submit(engine, 4, None).max_tokens == 6
    assert submit(engine, 4, 6).max_tokens == 6
    assert submit(engine, 10, 0).max_tokens == 0
    for length, max_tokens, field in [
        (4, 7, "max_tokens"),
        (10, None, "prompt"),
        (11, 0, "prompt"),
    ]:
        with pytest.raises(RequestError, match=f"^{field}: .*--max-model-len is 10"):
            submit(engine, length, max_tokens)


def finishing_order(updates):
    return [update.request for update in updates if update.finish_reason]


def test_a_long_prompt_does_not_starve_a_short_one_nor_short_ones_it():
    engine, _ = fake_engine(slots=4)
    long = submit(engine, 64 * 20, 1)
    engine.step()
    short = submit(engine, 64, 1)
    assert finishing_order(update for _ in range(3) for update in engine.step()) == [short]
    updates = []
    for seed in range(45):
        submit(engine, 64, 1, seed)
        updates += engine.step()
    assert long in finishing_order(updates)


def test_a_request_of_many_prompts_leaves_room_for_others():
    engine, _ = fake_engine(slots=4)
    submit_group(engine, [random_prompt(3, seed) for seed in range(500)], max_tokens=1000)
    engine.step()
    others = [submit(engine, 3, 2, seed) for seed in range(3)]
    assert finishing_order(update for _ in range(15) for update in engine.step()) == others


def test_a_paused_request_keeps_its_place_and_costs_nothing():
    engine, _ = fake_engine()
    request = submit(engine, 5, 20)
    updates = [update for _ in range(4) for update in engine.step()]
    engine.pause(request, True)
    updates += drain(engine)
    assert (len(updates), engine.scheduler.running) == (4, 1)
    engine.pause(request, False)
    assert driving.tokens_of(request, updates + drain(engine)) == alone(request)


def test_the_limits_on_prompt_and_output():
    engine, _ = fake_engine(max_prompt_tokens=10, max_output_tokens=5)
    assert submit(engine, 10, None).max_tokens == 5
    with pytest.raises(RequestError, match=r"^prompt: .*--max-prompt-tokens is 10"):
        submit(engine, 11, 1)
    with pytest.raises(RequestError, match=r"^max_tokens: .*--max-output-tokens is 5"):
        submit(engine, 1, 6)
