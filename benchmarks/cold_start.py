"""Time the demo from process start to a whole answer streamed through the `openai` client.

python -m benchmarks.cold_start [--server-python PYTHON]
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from openai import OpenAI

from griffin_serve.bench.server_process import serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server-python", default=sys.executable, help="an install to measure")
    python = parser.parse_args().server_python

    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"XDG_CACHE_HOME": empty}
        for label in ("Cold start", "With compiled programs cached"):
            started = time.monotonic()
            with serve(python=python, env=env, cwd=Path(empty)) as server:
                client = OpenAI(base_url=f"{server.url}/v1", api_key="none")
                stream = client.chat.completions.create(
                    model="griffin-demo",
                    messages=[{"role": "user", "content": "What does river mean?"}],
                    temperature=0,
                    stream=True,
                )
                answer = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
                print(f"{label}: {time.monotonic() - started:.1f} s. {answer}")


if __name__ == "__main__":
    main()
