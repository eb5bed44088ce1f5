import jax
import numpy as np
import pytest
from scipy import special, stats

from griffin_serve import SamplingParams
from griffin_serve.engine.sampling import SamplingRows, choose, random_key
from griffin_serve.engine.steering import Steering

DRAWS, VOCAB = 20_000, 50
LOGITS = np.random.default_rng(0).normal(0, 1.5, VOCAB).astype(np.float32)


def run(logits, count=DRAWS, keys=None, steered=None, counts=0, allowed=None, **settings):
    rows, steering = SamplingRows.greedy(count), Steering.neutral(1, logits.shape[-1])
    if steered:
        steering.set_row(0, 0, steered, allowed)
        rows.is_steered[:] = True
    steering = jax.tree.map(lambda one: np.broadcast_to(one, (count, *one.shape[1:])), steering)
    rows.key[:] = keys or [random_key(seed, 0) for seed in range(count)]
    for name, value in settings.items():
        getattr(rows, name)[:] = value
    logits = np.broadcast_to(logits, (count, logits.shape[-1]))
    counts = np.broadcast_to(np.uint16(counts), (1, logits.shape[1]))
    return jax.device_get(jax.jit(choose)(logits, rows, steering, counts))


def by_sorting(logits, temperature, top_k, top_p):
    order = np.argsort(-logits)[: top_k or None]
    sorted_probabilities = special.softmax(logits[order].astype(float) / temperature)
    before = np.cumsum(sorted_probabilities) - sorted_probabilities
    probabilities = np.zeros(len(logits))
    probabilities[order] = sorted_probabilities * (before < top_p)
    return probabilities / probabilities.sum()


def assert_drawn_from(tokens, probabilities):
    counts = np.bincount(tokens, minlength=VOCAB)
    allowed = probabilities > 0
    assert not counts[~allowed].any()
    assert stats.chisquare(counts[allowed], len(tokens) * probabilities[allowed]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1, 0, 1), (2, 0, 1), (1, 7, 1), (1e9, 3, 1), (0.7, 0, 0.9), (3, 0, 0.2), (1.5, 12, 0.6)],
)
def test_draws_follow_the_filtered_distribution(temperature, top_k, top_p):
    tokens = run(LOGITS, temperature=temperature, top_k=top_k, top_p=top_p).tokens
    assert_drawn_from(tokens, by_sorting(LOGITS, temperature, top_k, top_p))


def test_min_p_keeps_what_is_likely_enough_beside_the_best():
    probabilities = special.softmax(LOGITS.astype(float) / 2)
    probabilities *= probabilities >= 0.3 * probabilities.max()
    assert_drawn_from(
        run(LOGITS, temperature=2, min_p=0.3).tokens, probabilities / probabilities.sum()
    )


def test_steering_changes_the_draw_and_not_the_logprobs():
    params = SamplingParams(
        repetition_penalty=1.5,
        presence_penalty=0.7,
        frequency_penalty=-0.3,
        logit_bias={0: 2, 9: -1},
    )
    generated, in_prompt = np.arange(VOCAB) % 3, np.arange(VOCAB) % 2
    allowed = np.uint32([0xFFFF0FFF, 0xFF0F])
    expected = LOGITS.astype(float)
    expected[[0, 9]] += [2, -1]
    expected *= np.where(generated + in_prompt > 0, np.where(expected > 0, 1 / 1.5, 1.5), 1)
    expected += 0.3 * generated - 0.7 * (generated > 0)
    expected[[*range(12, 16), *range(36, 40), 48, 49]] = -np.inf
    result = run(
        LOGITS, steered=params, counts=2 * generated + in_prompt, allowed=allowed, temperature=1
    )
    assert_drawn_from(result.tokens, special.softmax(expected))
    np.testing.assert_allclose(
        result.logprobs, special.log_softmax(LOGITS)[result.tokens], atol=1e-5
    )


def test_one_seed_draws_afresh_at_each_position():
    keys = [random_key(7, position) for position in range(DRAWS)]
    tokens = run(LOGITS, keys=keys, temperature=1, top_p=0.8).tokens
    assert_drawn_from(tokens, by_sorting(LOGITS, 1, 0, 0.8))


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 1e-38},
        {"temperature": 5, "top_k": 1},
        {"temperature": 5, "top_p": 0},
        {"temperature": 5, "min_p": 1},
    ],
)
def test_settings_that_mean_greedy(settings):
    assert set(run(LOGITS, **settings).tokens) == {LOGITS.argmax()}


def test_tokens_tied_at_the_kth_place_are_all_kept():
    logits = np.array([0, 0, 1, 0] + [-1] * (VOCAB - 4), np.float32)
    assert set(run(logits, temperature=1, top_k=2).tokens) == {0, 1, 2, 3}


def test_a_row_ignores_its_neighbours_even_those_that_are_not_finite():
    settings = {"temperature": 1, "top_k": 20, "top_p": 0.5}
    alone = run(LOGITS, **settings).tokens
    logits = np.tile(LOGITS, (DRAWS, 1))
    logits[1], logits[3, 0], logits[5] = np.nan, np.inf, -np.inf
    mixed = run(logits, **settings | {"temperature": np.tile([1, 0.1], DRAWS // 2)})
    np.testing.assert_array_equal(mixed.tokens[::2], alone[::2])
    assert not np.isfinite(mixed.logprobs[[1, 3, 5]]).any()


@pytest.mark.parametrize("vocab", [7, 1000, 256_000, 600_000])  # The last runs a row at a time.
def test_logprobs_are_unfiltered_and_the_top_is_exact(vocab):
    logits = np.random.default_rng(1).normal(0, 3, (3, vocab)).astype(np.float32)
    result = run(logits, 3, temperature=[0, 0.5, 0], top_k=3, forced=[-1, -1, 5], wants_top=True)
    expected = special.log_softmax(logits.astype(float), axis=-1)
    best = np.argsort(-logits)[:, :20]
    assert result.tokens[2] == 5
    np.testing.assert_allclose(result.logprobs, expected[range(3), result.tokens], atol=1e-5)
    np.testing.assert_array_equal(result.top_tokens, best)
    np.testing.assert_allclose(
        result.top_logprobs, np.take_along_axis(expected, best, 1), atol=1e-5
    )
    assert result.logprobs[0] == result.top_logprobs[0, 0]
