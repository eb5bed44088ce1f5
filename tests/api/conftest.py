"""The real HTTP layer and engine, around a model that says what a test tells it to."""

import httpx
import pytest

from griffin_serve.api.app import create_app
from tests.support.fakes import CODEC, fake_engine
from tests.support.threaded_server import run_in_thread


@pytest.fixture
def engine_and_runner():
    return fake_engine(slots=2)


@pytest.fixture
def runner(engine_and_runner):
    return engine_and_runner[1]


@pytest.fixture
def client(engine_and_runner):
    app = create_app(
        engine_and_runner[0], name="fake", random_weights=False, metrics_prefix="griffin_"
    )
    with run_in_thread(app) as url, httpx.Client(base_url=url, timeout=60) as client:
        yield client


@pytest.fixture
def say(runner):
    """Make the model continue an empty prompt with this text, and then with full stops."""

    def script(text):
        tokens = CODEC.tokenizer.encode(text) + CODEC.tokenizer.encode(".") * 100
        runner.next_token = lambda history: tokens[len(history) - 1]

    return script
