import pytest

from griffin_serve.config import EngineConfig
from griffin_serve.engine.footprint import Footprint
from griffin_serve.engine.sizing import choose_shapes, length_limit, ring_capacity
from griffin_serve.errors import ConfigError
from griffin_serve.model.presets import PRESETS


@pytest.mark.parametrize(
    ("preset", "asked", "limit", "capacity"),
    [
        ("griffin-100m", None, None, 1024),
        ("griffin-100m", 100, 100, 128),
        ("griffin-100m", 20_000, 20_000, 1024),
        ("mqa-100m", None, 8192, 8192),
        ("mqa-100m", 20_000, 20_000, 20_224),
    ],
)
def test_a_ring_holds_the_window_or_the_whole_sequence(preset, asked, limit, capacity):
    assert length_limit(EngineConfig(max_model_len=asked), PRESETS[preset]) == limit
    assert ring_capacity(PRESETS[preset], limit) == capacity


FOOTPRINT = Footprint(
    parameters=10**9,
    weight_bytes=1000,
    lookup_bytes=200,
    recurrence_bytes=36,
    entry_bytes=1,
    entry_flops=10**6,
    ring_capacity=64,
)


@pytest.mark.parametrize(
    ("asked", "memory", "platform", "slots"),
    [
        (None, 10**6, "cpu", 32),
        (None, 5000, "cpu", 10),
        (None, 5000, "tpu", 35),
        (None, 1100, "cpu", 1),
        (40, 5000, "cpu", 40),
    ],
)
def test_default_slots_fit_the_memory(asked, memory, platform, slots):
    assert (
        choose_shapes(EngineConfig(max_num_seqs=asked), FOOTPRINT, platform, memory).slots == slots
    )


@pytest.mark.parametrize(("asked", "memory"), [(None, 1099), (41, 5000)])
def test_what_cannot_fit_is_refused(asked, memory):
    with pytest.raises(ConfigError, match="does not fit"):
        choose_shapes(EngineConfig(max_num_seqs=asked), FOOTPRINT, "cpu", memory)


def test_a_step_is_equation_5_or_its_compute():
    assert FOOTPRINT.step_seconds(3, 32, bandwidth=10, peak_flops=1e30) == pytest.approx(
        (800 + 3 * 68) / 10
    )
    assert FOOTPRINT.step_seconds(3, 500, bandwidth=1e30, peak_flops=1e9) == pytest.approx(
        3 * 2.064
    )
