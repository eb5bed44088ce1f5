"""Who runs next. This is host logic with no tensors.

A request's state has a fixed size, so admission is "is a slot free", and nothing is ever evicted.
The scheduler counts work when it is planned, not when it is done, so that it can plan one step
while the device runs the one before.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

from griffin_serve.engine.admission import WaitingLine
from griffin_serve.engine.request import Request
from griffin_serve.engine.reuse import Reuse
from griffin_serve.engine.shapes import BatchShape, Shapes
from griffin_serve.engine.snapshots import Node, PrefixCache, Snapshot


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


class Restore(NamedTuple):
    request: Request
    slot: int
    snapshot: Snapshot


class Save(NamedTuple):
    request: Request
    slot: int
    node: Node


class StepPlan(NamedTuple):
    """In the order in which they run."""

    restores: list[Restore]
    batch: Batch | None
    saves: list[Save]


@dataclass(slots=True)
class _Seat:
    slot: int
    planned: int = 0  # Tokens that the slot will have read once all planned work is done.
    has_started: bool = False
    is_paused: bool = False


class Scheduler:
    def __init__(self, shapes: Shapes, shared_prefill_tokens: int, cache: PrefixCache) -> None:
        """`shared_prefill_tokens` bounds a call's prompt work while replies are being decoded."""
        self.shapes = shapes
        self.reuse = Reuse(cache)
        self._shared_prefill_tokens = shared_prefill_tokens
        self._free_slots = list(reversed(range(shapes.slots)))
        self._line = WaitingLine(shapes.slots)
        self._running: dict[Request, _Seat] = {}
        self._has_just_decoded = False
        self._shortest_goes_first = False

    @property
    def waiting(self) -> int:
        return len(self._line)

    @property
    def running(self) -> int:
        return len(self._running)

    def add(self, request: Request) -> None:
        self._line.add(request)
        self.reuse.add(request)

    def remove(self, request: Request) -> None:
        """The slot is free at once: the device runs calls in order, so old work cannot follow."""
        self._line.withdraw(request)
        self.reuse.remove(request)
        if seat := self._running.pop(request, None):
            self._free_slots.append(seat.slot)
            self._line.note_finished(request)

    def pause(self, request: Request, is_paused: bool) -> None:
        """A paused request keeps its slot, and is not decoded."""
        if seat := self._running.get(request):
            seat.is_paused = is_paused

    def plan(self) -> StepPlan:
        """One model call. A token for every reply and a share of the prompts take turns."""
        while self._free_slots and (request := self._line.admit()):
            request.admitted_at = time.monotonic()
            self._running[request] = _Seat(self._free_slots.pop())
        restores = self._start()

        decoding = self._decode_rows()
        batch, saves = None, list[Save]()
        if self._has_just_decoded or not decoding:
            budget = self._shared_prefill_tokens if decoding else self.shapes.prefill_tokens
            batch, saves = self._plan_prefill(budget)
        self._has_just_decoded = batch is None
        if batch is None and decoding:
            batch = Batch(decoding, self.shapes.fit_decode(len(decoding)))
        for row in batch.rows if batch else ():
            self._running[row.request].planned += row.length
        return StepPlan(restores, batch, saves)

    def plan_reply_save(self, request: Request, readable: list[int]) -> Save | None:
        """`readable` is the prompt and the reply, as far as the device would feed it back."""
        seat = self._running[request]
        node = self.reuse.begin_reply_copy(request, readable[: seat.planned])
        return Save(request, seat.slot, node) if node else None

    def _start(self) -> list[Restore]:
        new = [request for request, seat in self._running.items() if not seat.has_started]
        if not new:
            return []
        started = {r: seat.planned for r, seat in self._running.items() if seat.has_started}
        coming, restores = self.reuse.coming(started), []
        for request in new:
            seat = self._running[request]
            if node := self.reuse.find_start(request, coming):
                if not (node.snapshot and node.serves(request)):
                    continue
                seat.planned = request.cached_tokens = node.length
                restores.append(Restore(request, seat.slot, node.snapshot))
            seat.has_started = True
            coming.update(self.reuse.stops(request, seat.planned))
        return restores

    def _decode_rows(self) -> list[Row]:
        """A prompt's last token rides with these, so stopping just before it costs little."""
        rows = []
        for request, seat in self._running.items():
            yielded = seat.planned + 1 - len(request.prompt.tokens)
            is_ready = seat.has_started and not seat.is_paused
            if is_ready and 0 <= yielded < max(request.max_tokens, 1):
                rows.append(Row(request, seat.slot, seat.planned, 1))
        return rows

    def _plan_prefill(self, budget: int) -> tuple[Batch | None, list[Save]]:
        stretches: list[tuple[Row, Node | None]] = []
        for request, seat in self._running.items():
            left = len(request.prompt.tokens) - seat.planned
            if seat.has_started and left > 1:
                stop = next(iter(self.reuse.stops(request, seat.planned)), None)
                length = stop.length - seat.planned if stop else left
                stretches.append((Row(request, seat.slot, seat.planned, length), stop))
        if not stretches:
            return None, []
        # Calls alternate between oldest first and shortest first, so neither kind is starved.
        self._shortest_goes_first = not self._shortest_goes_first
        if self._shortest_goes_first:
            stretches.sort(key=lambda stretch: stretch[0].length)

        batch, saves, longest = None, [], 0
        rows: list[Row] = []
        for row, stop in stretches:
            length = min(row.length, budget)
            if length and (shape := self.shapes.fit_prefill(len(rows) + 1, max(length, longest))):
                rows.append(row._replace(length=length))
                batch, budget, longest = Batch(rows, shape), budget - length, max(length, longest)
                if stop and length == row.length:
                    self.reuse.begin_copy(stop)
                    saves.append(Save(row.request, row.slot, stop))
        return batch, saves
