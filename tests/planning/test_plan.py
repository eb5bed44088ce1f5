import json

import pytest

from griffin_serve.bench.server_process import serve
from griffin_serve.config import EngineConfig
from griffin_serve.errors import ConfigError
from griffin_serve.planning.plan import make_plan
from tests.support.helpers import run_command


def plan(model, device, context=None, **settings):
    return make_plan(EngineConfig(model=model, **settings), device, context, compiles=False)


def test_the_2b_on_the_papers_chip_by_hand():
    figures = plan("recurrentgemma-2b", "v3")
    weights, state = (
        figures["footprint"]["weight_bytes"],
        8 * 2 * 2048 * 256 * 2 + 18 * 4 * 2560 * 4,
    )
    assert weights == pytest.approx(2 * 2_682_862_080, rel=1e-3)
    assert figures["request_bytes"] == state
    assert figures["requests_that_fit"] == int((0.9 * 2**35 - weights) / state)
    seconds = {step["requests"]: step["seconds"] for step in figures["steps"]}
    assert seconds[16] == pytest.approx((weights + 16 * state) / 900e9)
    assert seconds[1024] == pytest.approx(1024 * (2 * 2_682_862_080 / 123e12 + state / 900e9))


@pytest.mark.parametrize(("family", "grows"), [("griffin", False), ("hawk", False), ("mqa", True)])
def test_only_the_transformer_grows_past_the_window(family, grows):
    short, long = (plan(f"{family}-1.3b", "h100", n, max_model_len=n) for n in (1024, 16_384))
    assert long["request_bytes"] == short["request_bytes"] * (16 if grows else 1)
    assert (long["steps"][0]["seconds"] > short["steps"][0]["seconds"]) == grows


def test_what_does_not_fit_says_so_and_quantising_or_sharding_helps():
    with pytest.raises(ConfigError, match="does not fit"):
        plan("recurrentgemma-9b", "v5e")
    assert plan("recurrentgemma-9b", "v5e", quantization="int8")["slots"] == 128
    assert plan("recurrentgemma-9b", "v5e:2x2", tensor_parallel_size=4)["slots"] == 128
    with pytest.raises(ConfigError, match="--device must be"):
        plan("recurrentgemma-9b", "h100:2x2")


def test_the_server_starts_with_what_was_planned():
    flags = ["--quantization", "int8", "--max-model-len", "32"]
    figures = json.loads(run_command("plan", "--json", *flags).stdout)
    with serve(*flags) as server:
        assert f"int8, {figures['footprint']['weight_bytes']:,} bytes" in server.log
        assert f"{figures['slots']} slots, {figures['request_bytes']:,} bytes" in server.log
    assert "Requests that fit" in run_command("plan", "hawk-3b", "--device", "v6e").stdout
