"""`griffin-serve bench` and guidellm, with the same prompts on the same server.

make bench-guidellm
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measures import print_rounds
from griffin_serve.bench.server_process import serve

GUIDELLM = Path(__file__).parents[1] / ".venv-clients" / "bin" / "guidellm"
REQUESTS, STREAMS, PROMPT_LETTERS, REPLY_TOKENS, ROUNDS = 12, 2, 200, 64, 3


def ours(url: str, prompts: Path, out: Path) -> dict[str, float]:
    flags = f"--api chat --num-prompts {REQUESTS} --max-concurrency {STREAMS}"
    flags += f" --output-len {REPLY_TOKENS}"
    command = [sys.executable, "-m", "griffin_serve", "bench", "--url", url, *flags.split()]
    subprocess.run([*command, "--dataset", prompts, "--json", out], check=True, capture_output=True)
    summary = json.loads(out.read_text())["summary"]
    means = {name: figures["mean"] for name, figures in summary["latency"].items()}
    return {
        "First token": 1000 * means["time_to_first_token"],
        "Inter-token": 1000 * means["inter_token"],
        "End to end": means["end_to_end"],
        "Tokens/s": summary["output_tokens_per_second"],
    }


def theirs(url: str, prompts: Path, out: Path) -> dict[str, float]:
    options = {
        "--backend": f"kind=openai_http,target={url}",
        "--profile": f"kind=concurrent,streams={STREAMS}",
        "--constraint": f"kind=max_requests,count={REQUESTS}",
        "--data": f"kind=json_file,path={prompts}",
        "--output": f"kind=json,path={out}",
    }
    flags = [part for pair in options.items() for part in pair]
    subprocess.run([GUIDELLM, "run", "--disable-console", *flags], check=True, cwd=out.parent)
    metrics = json.loads(out.read_text())["benchmarks"][0]["metrics"]
    names = {
        "First token": "time_to_first_token_ms",
        "Inter-token": "inter_token_latency_ms",
        "End to end": "request_latency",
        "Tokens/s": "output_tokens_per_second",
    }
    return {label: metrics[name]["successful"]["mean"] for label, name in names.items()}


def main() -> None:
    flags = ["--load-format", "dummy", "--no-enable-prefix-caching", "--max-num-seqs", str(STREAMS)]
    line = json.dumps({"prompt": "a" * PROMPT_LETTERS, "output_tokens_count": REPLY_TOKENS})
    with serve("griffin-100m", *flags) as server, tempfile.TemporaryDirectory() as folder:
        prompts, out = Path(folder) / "prompts.jsonl", Path(folder) / "out.json"
        prompts.write_text(f"{line}\n" * REQUESTS)
        pairs = [
            (ours(server.url, prompts, out), theirs(server.url, prompts, out))
            for _ in range(ROUNDS)
        ]
    print_rounds("Ours over guidellm's", [{key: a[key] / b[key] for key in a} for a, b in pairs])


if __name__ == "__main__":
    main()
