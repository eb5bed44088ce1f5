"""Which tokens are read again, with a fake model. test_reuse_exactness.py has the real one."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.driving import (
    alone,
    assert_nothing_leaked,
    drain,
    submit,
    submit_group,
    tokens_of,
)
from tests.support.fakes import NOT_FINITE, STATE_BYTES, depends_on_everything, fake_engine
from tests.support.helpers import random_prompt

PLENTY = 10**7


def run(engine, prompt, max_tokens=4, **params):
    request = submit(engine, prompt, max_tokens, **params)
    assert tokens_of(request, drain(engine)) == alone(request)
    return request


def prompt_tokens_read(runner):
    return sum(row.length for batch in runner.batches for row in batch.rows if row.reads_prompt)


@given(st.integers(1, 200))
def test_the_same_prompt_again_reads_one_token(length):
    engine, runner = fake_engine(cache_bytes=PLENTY)
    assert [run(engine, random_prompt(length)).cached_tokens for _ in range(3)] == [
        0,
        length - 1,
        length - 1,
    ]
    assert prompt_tokens_read(runner) == length + 2


@given(st.integers(1, 200))
def test_a_shared_prefix_is_reused_from_its_third_request(length):
    engine, _ = fake_engine(cache_bytes=PLENTY)
    requests = [run(engine, [*random_prompt(length), 10 + n, 7, 8]) for n in range(4)]
    assert all(request.cached_tokens >= length - 1 for request in requests[2:])


def test_the_next_turn_resumes_from_the_reply_or_else_from_the_prompt():
    engine, _ = fake_engine(cache_bytes=PLENTY)
    prompt = random_prompt(30)
    reply = alone(run(engine, prompt, 10, cache_salt="probe"))
    run(engine, prompt, 50, stop_token_ids=reply[-1:])
    assert run(engine, [*prompt, *reply, 7, 8]).cached_tokens == 39
    assert run(engine, [*prompt, *reply[:-1], 7, 8]).cached_tokens == 39  # Without its end token.
    assert run(engine, [*prompt, *reply[:5], 7, 8]).cached_tokens == 29  # Trimmed.
    assert run(engine, [*prompt[:-1], 7, 8]).cached_tokens == 29  # Merged with the prompt's last.


def test_prompts_that_are_sent_together_read_what_they_share_once():
    engine, runner = fake_engine(slots=4, cache_bytes=PLENTY)
    prompts = [
        [*random_prompt(150), first, 5, 6, second, 7] for first in (10, 11) for second in (10, 11)
    ]
    requests = submit_group(engine, prompts, max_tokens=3, n=3)
    updates = drain(engine)
    assert all(tokens_of(request, updates) == alone(request) for request in requests)
    assert prompt_tokens_read(runner) == 150 + 2 * 3 + 4 * 1 + 12


def test_a_latecomer_shares_a_prompt_in_progress_and_survives_its_reader_leaving():
    engine, runner = fake_engine(slots=3, cache_bytes=PLENTY)
    first = submit(engine, [*random_prompt(500), 10, 5], 2)
    engine.step()
    others = [submit(engine, [*random_prompt(500), n, 5], 2) for n in (11, 12)]
    engine.step()
    engine.abort(first)
    updates = drain(engine)
    assert all(tokens_of(request, updates) == alone(request) for request in others)
    assert prompt_tokens_read(runner) == 2 * 64 + 500 + 2 * 2


def test_the_least_recently_used_goes_first_and_no_room_is_no_error():
    engine, _ = fake_engine(cache_bytes=int(2.5 * STATE_BYTES))
    hits = [run(engine, random_prompt(9, seed), 1).cached_tokens for seed in (0, 1, 0, 2, 0, 1)]
    assert hits == [0, 0, 8, 0, 8, 0]
    engine, runner = fake_engine(cache_bytes=STATE_BYTES - 1)
    assert [run(engine, random_prompt(9), 1).cached_tokens for _ in range(2)] == [0, 0]
    assert len(runner.batches) == 2


def test_a_failed_request_leaves_no_snapshot():
    engine, runner = fake_engine(cache_bytes=PLENTY)
    runner.next_token = lambda read: NOT_FINITE if len(read) > 12 else depends_on_everything(read)
    submit(engine, random_prompt(10), 20)
    assert drain(engine)[-1].error
    assert len(engine.scheduler.reuse.cache) == 0


ACTION = st.tuples(st.sampled_from(["new", "turn", "fork", "abort", "step"]), st.integers(0, 99))


@given(st.integers(1, 5), st.integers(0, 6), st.lists(ACTION, min_size=20, max_size=60))
def test_any_mix_is_exact_and_leaks_nothing(slots, snapshots, actions):
    engine, _ = fake_engine(slots, 32, cache_bytes=snapshots * (STATE_BYTES + 2000))
    requests, aborted, updates = [submit(engine, [2], 2)], set(), []
    for action, number in actions:
        earlier = requests[number % len(requests)]
        history = earlier.prompt.tokens + alone(earlier)
        if action == "step":
            updates += [update for _ in range(number % 8) for update in engine.step()]
        elif action == "abort":
            aborted.add(earlier)
            engine.abort(earlier)
        else:
            kept = {"new": 1, "turn": len(history), "fork": 1 + number % len(history)}[action]
            prompt = history[:kept] + [number] * (number % 7)
            stops = range(300, 1300) if number % 2 else history[-1:]
            requests += submit_group(
                engine, [prompt], number % 6, 1 + number % 3, stop_token_ids=stops
            )
    updates += drain(engine)
    for request in requests:
        tokens = tokens_of(request, updates)
        assert tokens == alone(request)[: len(tokens) if request in aborted else None]
    assert_nothing_leaked(engine)
