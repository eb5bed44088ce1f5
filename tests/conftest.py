import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Compiled programs stay out of the user's cache. Downloaded models stay in it."""
    cache = tmp_path_factory.mktemp("cache")
    os.environ.setdefault(
        "HF_HOME",
        str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "huggingface"),
    )
    os.environ["XDG_CACHE_HOME"] = str(cache)


@pytest.fixture(scope="session")
def oracle_python():
    python = ROOT / ".venv-oracle" / "bin" / "python"
    assert python.exists(), "the oracles' environment is missing; `make test` builds it"
    return python


@pytest.fixture(scope="session")
def oracle(oracle_python):
    """Calls a function of support/oracle_worker.py, in the environment that has torch."""
    command = [oracle_python, ROOT / "tests" / "support" / "oracle_worker.py"]
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as worker:

        def call(function, *arguments, **options):
            line = json.dumps([function, arguments, options], default=str)
            print(line, file=worker.stdin, flush=True)
            reply = worker.stdout.readline()
            assert reply, "the oracle crashed; see the captured stderr"
            return json.loads(reply)

        yield call


@pytest.fixture(scope="session")
def checkpoint(oracle, tmp_path_factory):
    """A tiny float32 RecurrentGemma that transformers wrote."""
    folder = tmp_path_factory.mktemp("checkpoint")
    oracle("write_checkpoint", folder)
    return folder


@pytest.fixture
def folder(checkpoint, tmp_path):
    """A copy of that checkpoint, to edit."""
    return shutil.copytree(checkpoint, tmp_path / "model")
