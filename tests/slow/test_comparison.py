"""`bench compare` from end to end, at its smallest. `make test-comparison`."""

import json

from tests.support.helpers import run_command


def test_each_family_is_measured_within_one_budget(tmp_path):
    flags = ["--latency-batch", 1, "--prompt-tokens", 8, "--latency-lengths", "4,8"]
    flags += ["--throughput-batches", 1, "--throughput-lengths", 16, "--json", tmp_path / "r.json"]
    assert (
        "latency runs need"
        in run_command("bench", "compare", "--device", "v3", "--memory", "1MB", status=1).stderr
    )
    run_command("bench", "compare", *flags)
    result = json.loads((tmp_path / "r.json").read_text())
    assert [point["family"] for point in result["throughput"]] == ["griffin", "hawk", "mqa"]
    assert all(point["tokens_per_second"] > 0 for point in result["throughput"])
    short, long = result["latency"][::2], result["latency"][1::2]
    assert len(short) == 6 and all(
        a["seconds"] < b["seconds"] for a, b in zip(short, long, strict=True)
    )
