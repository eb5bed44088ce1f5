"""An engine whose model is a Python function, for tests of everything around the model."""

import math
import time

from griffin_serve.checkpoint.folder import DEMO_FOLDER
from griffin_serve.checkpoint.tokenizer_files import read_codec
from griffin_serve.config import EngineConfig
from griffin_serve.engine.engine import Engine, RowResult
from griffin_serve.engine.intake import Intake
from griffin_serve.engine.request import ScoredToken
from griffin_serve.engine.scheduler import Scheduler
from griffin_serve.engine.shapes import Shapes
from griffin_serve.engine.snapshots import PrefixCache

CODEC = read_codec(DEMO_FOLDER, None)
VOCAB_SIZE = 4096
STATE_BYTES = 10_000
NOT_FINITE = -1  # A fake model returns this where a real one's logits would be NaN.
_FROZEN = object()


def depends_on_everything(history):
    return 300 + hash(tuple(history)) % 3000


class FakeRunner:
    """A slot's state is the list of tokens that it has read."""

    def __init__(self, shapes):
        self.next_token = depends_on_everything
        self.seconds_per_call = 0
        self.batches = []
        self.read = {}
        self.last = {}
        self._shapes = shapes

    def launch(self, batch):
        assert batch.shape in self._shapes.decode + self._shapes.prefill
        assert len({row.slot for row in batch.rows}) == len(batch.rows) <= batch.shape.rows
        assert all(0 < row.length <= batch.shape.length for row in batch.rows)
        self.batches.append(batch)
        for row in batch.rows:
            read = self.read[row.slot] if row.start else []
            assert len(read) == row.start
            new = row.request.prompt.tokens[row.start : row.start + row.length]
            new = new or [self.last[row.slot]]
            self.read[row.slot] = read if new == [_FROZEN] else read + new
        return FakeCall(self, batch.rows)

    def save(self, slot, length):
        copy = self.read[slot]
        assert len(copy) == length
        return lambda: copy

    def restore(self, slot, state):
        self.read[slot] = state


class FakeCall:
    def __init__(self, runner, rows):
        self._runner, self._rows = runner, rows
        self._results = [RowResult(None)] * len(rows)

    def sample(self, replies):
        for index, (row, reply) in enumerate(zip(self._rows, replies, strict=True)):
            if reply and row.samples:
                token = self._runner.next_token(self._runner.read[row.slot])
                self._runner.last[row.slot] = _FROZEN if token in reply.freezing_tokens else token
                logprob = math.nan if token == NOT_FINITE else -1.0
                self._results[index] = RowResult(ScoredToken(token, logprob, {}))

    def collect(self, replies):
        if self._runner.seconds_per_call:
            time.sleep(self._runner.seconds_per_call)
        return self._results


def fake_engine(
    slots=2, budget=64, shared_budget=16, max_model_len=None, cache_bytes=0, codec=CODEC, **settings
):
    shapes = Shapes(slots, budget)
    runner = FakeRunner(shapes)
    scheduler = Scheduler(shapes, shared_budget, PrefixCache(cache_bytes, lambda _: STATE_BYTES))
    intake = Intake(codec, VOCAB_SIZE, max_model_len, EngineConfig(**settings))
    return Engine(runner, scheduler, intake), runner
