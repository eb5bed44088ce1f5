"""The real huggingface_hub client against a stand-in for the Hub on loopback."""

import hashlib
import os
import subprocess
import sys

import pytest
from fastapi import FastAPI, HTTPException, Request, Response

from griffin_serve.checkpoint.folder import DEMO_FOLDER
from tests.support.threaded_server import run_in_thread

COMMIT = "a" * 40
FILES = {file.name: file.read_bytes() for file in DEMO_FOLDER.iterdir()} | {
    "weights.gguf": b"big",
    "adapter_config.json": b"{}",
}
OPEN = """
import sys
from griffin_serve import GriffinError
from griffin_serve.checkpoint.load import EngineConfig, open_checkpoint
for name in sys.argv[1:]:
    try:
        print(open_checkpoint(EngineConfig(model=name)).model.parameter_count, "parameters")
    except GriffinError as error:
        print(error)
"""


@pytest.fixture
def hub():
    app, fetched = FastAPI(), set()
    digests = {name: hashlib.sha1(content).hexdigest() for name, content in FILES.items()}

    @app.get("/api/models/org/{repo}/{question:path}")
    def describe(repo: str, question: str):
        if repo == "missing":
            raise HTTPException(404, headers={"x-error-code": "RepoNotFound"})
        if question.startswith("tree"):
            return [
                {"type": "file", "path": n, "size": len(FILES[n]), "oid": digests[n]} for n in FILES
            ]
        return {"id": f"org/{repo}", "sha": COMMIT, "siblings": [{"rfilename": n} for n in FILES]}

    @app.api_route("/org/{repo}/resolve/{revision}/{name}", methods=["GET", "HEAD"])
    def download(repo: str, name: str, request: Request):
        if repo == "gated":
            raise HTTPException(401, headers={"x-error-code": "GatedRepo"})
        fetched.add(name)
        return Response(FILES[name], headers={"etag": digests[name], "x-repo-commit": COMMIT})

    with run_in_thread(app) as url:
        yield url, fetched


def test_download_gate_and_cache(hub, tmp_path):
    url, fetched = hub

    def open_models(*names, **more):
        env = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        env |= {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-c", OPEN, *names]
        return subprocess.check_output(command, env=env | more, text=True).splitlines()

    loaded, gated, missing = open_models("org/open", "org/gated", "org/missing")
    assert loaded == "4675840 parameters"
    assert "weights.gguf" not in fetched
    assert "is gated. Accept its licence at https://huggingface.co/org/gated" in gated
    assert "hf auth login" in gated
    assert "neither a folder nor a model" in missing

    cached, never_fetched, *_ = open_models("org/open", "org/other", HF_HUB_OFFLINE="1")
    assert cached == loaded
    assert "could not be downloaded" in never_fetched
