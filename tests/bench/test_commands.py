import json
from pathlib import Path

import pytest

from griffin_serve.bench.server_process import serve
from tests.support.helpers import edit_json, run_command

STORED = Path(__file__).parents[1] / "stored"


def test_a_load_test_of_the_real_server(tmp_path):
    saved = tmp_path / "result.json"
    with serve("--api-key", "sesame") as server:
        flags = ["--url", server.url, "--num-prompts", 3, "--input-len", 20, "--output-len", 5]
        assert "401" in run_command("bench", *flags, status=1).stderr
        flags += ["--api-key", "sesame", "--api", "completions", "--turns", 2]
        assert (
            "cannot be written" in run_command("bench", *flags, "--html", tmp_path, status=1).stderr
        )
        printed = run_command("bench", *flags, "--json", saved).stdout
    summary = json.loads(saved.read_text())["summary"]
    assert (summary["output_tokens"], summary["prompt_tokens"], summary["cached_tokens"]) == (
        30,
        3 * (21 + 46),
        3 * 25,
    )
    assert "sesame" not in saved.read_text()
    assert run_command("bench", "report", saved).stdout == printed
    edit_json(saved, format_version=2)
    assert "version 2" in run_command("bench", "report", saved, status=1).stderr


def test_the_scans_are_timed(tmp_path):
    run_command("bench", "scan", "--lengths", "16,32", "--json", tmp_path / "scan.json")
    points = json.loads((tmp_path / "scan.json").read_text())["points"]
    assert [(p["kernel"], p["length"]) for p in points] == [
        (k, n) for n in (16, 32) for k in ("linear", "associative")
    ]


@pytest.mark.parametrize("kind", ["load", "compare", "scan"])
def test_results_of_format_version_1_still_open(kind, tmp_path):
    run_command(
        "bench", "report", STORED / f"bench-1-{kind}.json", "--html", tmp_path / "report.html"
    )
    assert all(part in (tmp_path / "report.html").read_text() for part in ("<svg", "<td>"))
