import json
import os
from pathlib import Path

import pytest

from griffin_serve.bench.server_process import serve
from griffin_serve.checkpoint.folder import DEMO_FOLDER, find_folder

CLIENTS = Path(__file__).parents[2] / "clients"
RUNNERS = {".py": "python", ".mjs": "node", ".sh": "sh"}
TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    "name", ["curl.sh", "openai_chat.py", "openai_chat.mjs", "langchain_chat.py", "hub_chat.py"]
)
def test_an_example_gets_its_answer(outside, demo, name):
    # huggingface_hub will not call even a local server in offline mode.
    env = {"GRIFFIN_URL": demo.url, "GRIFFIN_API_KEY": "sesame", "HF_HUB_OFFLINE": "0"}
    assert "stream of water" in outside.run(RUNNERS[Path(name).suffix], CLIENTS / name, **env)


def test_lm_eval_gets_the_log_likelihoods_of_its_own_back_end(outside, tmp_path, record_property):
    folder = find_folder(TRAINED, with_weights=True)
    flags = ["--dtype", "float32", "--max-num-seqs", "4", "--max-num-batched-tokens", "32"]
    with serve(folder, *flags, "--served-model-name", "smol") as server:
        script = [
            CLIENTS / "lm_eval.sh",
            "smol",
            "--log_samples",
            "--output_path",
            tmp_path / "ours",
        ]
        outside.run("sh", *script, GRIFFIN_URL=server.url)
    own = f"lm-eval --model hf --model_args pretrained={folder},dtype=float32 --device cpu"
    task = f"--include_path . --tasks everyday --log_samples --output_path {tmp_path / 'theirs'}"
    outside.run("sh", "-c", f"cd {CLIENTS / 'lm_eval'} && {own} {task}")

    def scores(name):
        (file,) = (tmp_path / name).rglob("samples_*.jsonl")
        samples = map(json.loads, file.read_text().splitlines())
        return [
            (float(value), greedy) for one in samples for value, greedy in one["filtered_resps"]
        ]

    ours, theirs = scores("ours"), scores("theirs")
    assert len(ours) == 16 and [greedy for _, greedy in ours] == [greedy for _, greedy in theirs]
    difference = max(abs(a - b) for (a, _), (b, _) in zip(ours, theirs, strict=True))
    record_property("difference", difference)
    assert difference < 1e-3


def test_guidellm_counts_every_token(outside, demo, tmp_path):
    outside.run(
        *("guidellm", "run", "--disable-console"),
        *("--backend", f"kind=openai_http,target={demo.url},api_key=sesame"),
        *("--profile", "kind=concurrent,streams=2", "--constraint", "kind=max_requests,count=6"),
        *("--tokenizer", f"kind=huggingface_auto,model={DEMO_FOLDER}"),
        *("--data", "kind=synthetic_text,prompt_tokens=20,output_tokens=30"),
        *("--output", f"kind=json,path={tmp_path / 'report.json'}"),
    )
    metrics = json.loads((tmp_path / "report.json").read_text())["benchmarks"][0]["metrics"]
    assert (metrics["request_totals"]["successful"], metrics["request_totals"]["errored"]) == (6, 0)
    assert metrics["output_token_count"]["successful"]["mean"] == 30


def test_schemathesis_finds_no_server_error_and_no_hang(outside):
    with serve("--max-output-tokens", "32") as server:
        printed = outside.run(
            *(
                "schemathesis",
                "run",
                f"{server.url}/openapi.json",
                "--checks",
                "not_a_server_error",
            ),
            *(
                "--seed",
                1,
                "--request-timeout",
                60,
                "--max-examples",
                os.environ.get("FUZZ_EXAMPLES", 40),
            ),
        )
        print(printed)
        assert "/v1/chat/completions 200" in server.log and "Traceback" not in server.log
