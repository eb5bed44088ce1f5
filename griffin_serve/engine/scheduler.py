"""Who runs next. This is host logic with no tensors.

A request's state has a fixed size, so admission is "is a slot free", and nothing is ever evicted.
The scheduler counts work when it is planned, not when it is done, so that it can plan one step
while the device runs the one before.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

from griffin_serve.engine.request import Request
from griffin_serve.engine.shapes import BatchShape, Shapes


class Row(NamedTuple):
    """One request's share of a model call: `length` tokens from position `start`."""

    request: Request
    slot: int
    start: int
    length: int

    @property
    def reads_prompt(self) -> bool:
        return self.start < len(self.request.prompt.tokens)

    @property
    def reaches_reply(self) -> bool:
        """Whether the whole prompt has been read once this row has run."""
        return self.start + self.length >= len(self.request.prompt.tokens)

    @property
    def samples(self) -> bool:
        return self.reaches_reply and self.request.max_tokens > 0


class Batch(NamedTuple):
    rows: list[Row]
    shape: BatchShape


@dataclass(slots=True)
class _Seat:
    slot: int
    planned: int = 0  # Tokens that the slot will have read once all planned work is done.


class Scheduler:
    def __init__(self, shapes: Shapes, shared_prefill_tokens: int) -> None:
        """`shared_prefill_tokens` bounds a tick's prompt work while replies are being decoded."""
        self.shapes = shapes
        self._shared_prefill_tokens = shared_prefill_tokens
        self._free_slots = list(reversed(range(shapes.slots)))
        self._waiting: dict[Request, None] = {}  # A queue that any member can leave at once.
        self._running: dict[Request, _Seat] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return len(self._running)

    def add(self, request: Request) -> None:
        self._waiting[request] = None

    def remove(self, request: Request) -> None:
        """The slot is free at once: the device runs calls in order, so old work cannot follow."""
        self._waiting.pop(request, None)
        if seat := self._running.pop(request, None):
            self._free_slots.append(seat.slot)

    def plan(self) -> list[Batch]:
        """One tick: a token for every reply in progress, then a bounded share of the prompts."""
        self._admit()
        decode = self._plan_decode()
        prefill = self._plan_prefill(
            self._shared_prefill_tokens if decode else self.shapes.prefill_tokens
        )
        batches = [batch for batch in (decode, prefill) if batch]
        for batch in batches:
            for row in batch.rows:
                self._running[row.request].planned += row.length
        return batches

    def _admit(self) -> None:
        while self._waiting and self._free_slots:
            request = next(iter(self._waiting))
            del self._waiting[request]
            request.admitted_at = time.monotonic()
            self._running[request] = _Seat(self._free_slots.pop())

    def _plan_decode(self) -> Batch | None:
        rows = [
            Row(request, seat.slot, seat.planned, 1)
            for request, seat in self._running.items()
            # The prompt's last token yields the first of the reply, whose last is never read.
            if 0 <= seat.planned - len(request.prompt.tokens) < request.max_tokens - 1
        ]
        return Batch(rows, self.shapes.fit_decode(len(rows))) if rows else None

    def _plan_prefill(self, budget: int) -> Batch | None:
        batch = None
        rows: list[Row] = []
        for request, seat in self._running.items():
            length = min(len(request.prompt.tokens) - seat.planned, budget)
            if length <= 0:
                continue
            longest = max(length, *(row.length for row in rows), 0)
            if shape := self.shapes.fit_prefill(len(rows) + 1, longest):
                rows.append(Row(request, seat.slot, seat.planned, length))
                batch = Batch(rows, shape)
                budget -= length
        return batch
