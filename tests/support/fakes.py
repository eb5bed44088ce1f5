"""An engine whose model is a Python function, for tests of everything around the model."""

import math
import time

from griffin_serve.checkpoint.folder import DEMO_FOLDER
from griffin_serve.checkpoint.tokenizer_files import read_codec
from griffin_serve.engine.engine import Engine, RowResult
from griffin_serve.engine.request import ScoredToken
from griffin_serve.engine.scheduler import Scheduler
from griffin_serve.engine.shapes import Shapes

CODEC = read_codec(DEMO_FOLDER, None)
VOCAB_SIZE = 4096
NOT_FINITE = -1  # A fake model returns this where a real one's logits would be NaN.


def depends_on_everything(history):
    return 300 + hash(tuple(history)) % 3000


class FakeRunner:
    """A slot's state is the list of tokens that it has read."""

    def __init__(self, shapes):
        self.next_token = depends_on_everything
        self.seconds_per_call = 0
        self.batches = []
        self._shapes = shapes
        self._read = {}
        self._last = {}

    def launch(self, batch):
        assert batch.shape in self._shapes.decode + self._shapes.prefill
        assert len({row.slot for row in batch.rows}) == len(batch.rows) <= batch.shape.rows
        assert all(0 < row.length <= batch.shape.length for row in batch.rows)
        self.batches.append(batch)
        results = [self._run(row) for row in batch.rows]

        def collect():
            if self.seconds_per_call:
                time.sleep(self.seconds_per_call)
            return results

        return collect

    def _run(self, row):
        read = self._read[row.slot] if row.start else []
        assert len(read) == row.start
        new = row.request.prompt.tokens[row.start : row.start + row.length]
        self._read[row.slot] = read = read + (new or [self._last[row.slot]])
        if not row.samples:
            return RowResult(None)
        self._last[row.slot] = token = self.next_token(read)
        return RowResult(ScoredToken(token, math.nan if token == NOT_FINITE else -1.0, {}))


def fake_engine(slots=2, budget=64, shared_budget=16, max_model_len=None):
    shapes = Shapes(slots, budget)
    runner = FakeRunner(shapes)
    scheduler = Scheduler(shapes, shared_budget)
    return Engine(runner, scheduler, CODEC, VOCAB_SIZE, max_model_len), runner
