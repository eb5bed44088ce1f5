import pytest

from griffin_serve.config import EngineConfig
from griffin_serve.engine.sizing import Footprint, length_limit, make_scheduler, ring_capacity
from griffin_serve.model.presets import PRESETS


@pytest.mark.parametrize(
    ("preset", "asked", "limit", "capacity"),
    [
        ("griffin-100m", None, None, 1024),
        ("griffin-100m", 100, 100, 100),
        ("griffin-100m", 20_000, 20_000, 1024),
        ("mqa-100m", None, 8192, 8192),
        ("mqa-100m", 20_000, 20_000, 20_000),
    ],
)
def test_a_ring_holds_the_window_or_the_whole_sequence(preset, asked, limit, capacity):
    assert length_limit(EngineConfig(max_model_len=asked), PRESETS[preset]) == limit
    assert ring_capacity(PRESETS[preset], limit) == capacity


@pytest.mark.parametrize(
    ("asked", "spare_bytes", "slots"),
    [(None, 10**6, 32), (None, 400, 10), (None, -5, 1), (50, 400, 50)],
)
def test_default_slots_fit_the_memory(asked, spare_bytes, slots):
    footprint = Footprint(parameters=10**9, request_bytes=10, spare_bytes=spare_bytes)
    assert make_scheduler(EngineConfig(max_num_seqs=asked), footprint, "cpu").shapes.slots == slots
