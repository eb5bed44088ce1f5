"""Outside programs against real servers. `make test-clients` gives them only loopback."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from griffin_serve.bench.server_process import serve

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session", autouse=True)
def isolated():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "run this through `make test-clients`, which isolates it"


@pytest.fixture(scope="session")
def demo():
    with serve("--api-key", "sesame", "--max-output-tokens", "3000") as server:
        yield server


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    return Outside(tmp_path_factory.mktemp("outside"))


class Outside:
    def __init__(self, scratch):
        self._scratch = scratch
        self._env = os.environ | {
            "PATH": f"{ROOT / '.venv-clients/bin'}:{os.environ['PATH']}",
            "HF_DATASETS_CACHE": str(scratch / "datasets"),
        }

    def run(self, *command, **env):
        options = {
            "env": self._env | env,
            "cwd": self._scratch,
            "capture_output": True,
            "text": True,
        }
        result = subprocess.run(list(map(str, command)), **options)
        assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-3000:]
        return result.stdout

    @contextmanager
    def running(self, *command):
        with subprocess.Popen(list(map(str, command)), env=self._env, cwd=self._scratch) as process:
            try:
                yield process
            finally:
                process.kill()
