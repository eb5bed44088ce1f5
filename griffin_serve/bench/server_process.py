"""Run a real server on a free loopback port. Uses only the standard library."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from griffin_serve.errors import EngineError

_START_TIMEOUT_SECONDS = 3600  # It may be downloading the 9B.


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log_file: Path

    @property
    def log(self) -> str:
        return self.log_file.read_text()


def without_flag_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("GRIFFIN_")}


@contextmanager
def serve(
    *arguments: str | Path,
    python: str | Path = sys.executable,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Iterator[Server]:
    command = [python, "-m", "griffin_serve", "serve", "--port", "0", *arguments]
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        env = without_flag_variables() if env is None else env
        # In a group of its own, so that Ctrl-C reaches only us.
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=env, cwd=cwd, process_group=0
        )
        try:
            log_file = Path(log.name)
            yield Server(_wait_for_url(process, log_file), process, log_file)
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _wait_for_url(process: subprocess.Popen[bytes], log_file: Path) -> str:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"Serving on (\S+)\n", log_file.read_text()):
            return found[1]
        time.sleep(0.05)
    raise EngineError(f"the server did not start:\n{log_file.read_text().strip()}")
