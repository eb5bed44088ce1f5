"""The package as users install it, outside the checkout. `make test-install`."""

import os
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from griffin_serve.bench.server_process import serve

ROOT = Path(__file__).parents[2]
GIT_URL = f"git+{ROOT.as_uri()}"  # The last commit, not the working tree.


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin" / "python"


def install_and_ask(python, source, outside, **env):
    pip = [python, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "uninstall", "--yes", "griffin-serve"], check=True, cwd=outside)
    subprocess.run([*pip, "install", source], check=True, cwd=outside, env=os.environ | env)
    subprocess.run([python.with_name("griffin-serve"), "--help"], check=True, capture_output=True)
    with serve(python=python, cwd=outside) as server:
        chunks = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").chat.completions.create(
            model="griffin-demo",
            messages=[{"role": "user", "content": "What does river mean?"}],
            temperature=0,
            stream=True,
        )
        assert "stream of water" in "".join(chunk.choices[0].delta.content for chunk in chunks)
        return server.log


def test_from_a_wheel(python, tmp_path):
    """`build` makes the wheel from the source archive, so that is checked too."""
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, cwd=tmp_path
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert "matmul C++" in install_and_ask(python, wheel, tmp_path)


def test_from_a_git_url(python, tmp_path):
    assert "matmul C++" in install_and_ask(python, GIT_URL, tmp_path)


def test_with_no_compiler(python, tmp_path):
    log = install_and_ask(python, GIT_URL, tmp_path, CC="no-such-cc", CXX="no-such-c++")
    assert "The C++ kernel was not built" in log
    assert "matmul XLA" in log
