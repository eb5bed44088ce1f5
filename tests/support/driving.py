"""Drive an engine by hand."""

from griffin_serve import SamplingParams
from griffin_serve.text.codec import Prompt
from tests.support.fakes import depends_on_everything


def submit_group(engine, prompts, max_tokens, n=1, **params):
    params = SamplingParams(max_tokens=max_tokens, **params)
    requests = engine.intake.prepare([Prompt(tokens) for tokens in prompts], params, n)
    for request in requests:
        engine.submit(request)
    return requests


def submit(engine, prompt, max_tokens, **params):
    return submit_group(engine, [prompt], max_tokens, **params)[0]


def drain(engine):
    updates = []
    while engine.has_work:
        updates += engine.step()
    return updates


def tokens_of(request, updates):
    return [one.token.token_id for one in updates if one.request is request and one.token]


def alone(request):
    """What the fake model replies."""
    history = list(request.prompt.tokens)
    for _ in range(request.max_tokens):
        history.append(depends_on_everything(history))
        if history[-1] in request.params.stop_token_ids:
            break
    return history[len(request.prompt.tokens) :]


def assert_nothing_leaked(engine):
    """This empties the cache."""
    scheduler, cache = engine.scheduler, engine.scheduler.reuse.cache
    assert (scheduler.running, scheduler.waiting) == (0, 0)
    assert sorted(scheduler._free_slots) == list(range(scheduler.shapes.slots))
    assert cache.used_bytes <= cache.capacity_bytes
    for node in list(cache._sizes):
        cache.evict(node)
    assert (cache.used_bytes, cache._roots) == (0, {})
