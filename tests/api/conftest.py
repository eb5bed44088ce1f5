"""The real HTTP layer and engine, around a model that says what a test tells it to."""

from contextlib import ExitStack

import httpx
import pytest

from griffin_serve.api.app import create_app
from griffin_serve.config import ServerConfig
from tests.support.fakes import CODEC, fake_engine
from tests.support.threaded_server import run_in_thread


@pytest.fixture
def engine_and_runner():
    return fake_engine(slots=2, cache_bytes=10**7, max_output_tokens=10**9)


@pytest.fixture
def runner(engine_and_runner):
    return engine_and_runner[1]


@pytest.fixture
def start(engine_and_runner):
    """Starts the server with these flags, and returns a client."""
    with ExitStack() as stack:

        def start_server(**flags):
            app = create_app(engine_and_runner[0], ServerConfig(served_model_name="fake", **flags))
            url = stack.enter_context(run_in_thread(app))
            return stack.enter_context(httpx.Client(base_url=url, timeout=60))

        yield start_server


@pytest.fixture
def client(start):
    return start()


@pytest.fixture
def say(runner):
    """Make the model continue an empty prompt with this text, and then with full stops."""

    def script(text):
        tokens = CODEC.tokenizer.encode(text) + CODEC.tokenizer.encode(".") * 100
        runner.next_token = lambda history: tokens[len(history) - 1]

    return script
