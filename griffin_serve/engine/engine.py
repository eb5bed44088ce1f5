"""The engine: submit, abort and step, all from one thread.

A step launches a model call before it waits for the one before, so the device never idles. Only
then does it launch the new call's sampling, whose masks may depend on the tokens just read.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from griffin_serve.engine.intake import Intake
from griffin_serve.engine.reply import NOT_FINITE, Reply
from griffin_serve.engine.request import Request, ScoredToken, Update
from griffin_serve.engine.scheduler import Batch, Save, Scheduler
from griffin_serve.engine.snapshots import Snapshot
from griffin_serve.errors import EngineError


class RowResult(NamedTuple):
    token: ScoredToken | None
    is_finite: bool = True
    prompt_scores: Sequence[ScoredToken] = ()
    hidden: Any = None  # With the scores: what scores the token after this row.


class Call(Protocol):
    """A model call in progress. A row's reply is None if its request is over."""

    def sample(self, replies: Sequence[Reply | None]) -> None: ...

    def collect(self, replies: Sequence[Reply | None]) -> list[RowResult]:
        """The only method that waits."""


class Device(Protocol):
    """What the engine needs of a runner. Work is only queued, and runs in order."""

    def launch(self, batch: Batch) -> Call: ...

    def save(self, slot: int, length: int) -> Callable[[], Any]:
        """Start to copy a slot that has read `length` tokens. The result fetches the copy."""

    def restore(self, slot: int, state: Any) -> None: ...


@dataclass
class _Step:
    batch: Batch | None = None
    call: Call | None = None
    saves: list[tuple[Save, Callable[[], Any]]] = field(default_factory=list)


class Engine:
    def __init__(self, runner: Device, scheduler: Scheduler, intake: Intake) -> None:
        self.scheduler = scheduler
        self.intake = intake
        self.has_work = False  # False once a step has found nothing to do.
        self._runner = runner
        self._replies: dict[Request, Reply] = {}
        self._in_flight = _Step()

    def submit(self, request: Request) -> None:
        self._replies[request] = Reply(request, self.intake.codec, self.intake.vocab_size)
        self.scheduler.add(request)
        self.has_work = True

    def abort(self, request: Request) -> None:
        """Does nothing to a request that is over."""
        if self._replies.pop(request, None):
            self.scheduler.remove(request)
            self.has_work = True

    def pause(self, request: Request, is_paused: bool) -> None:
        self.scheduler.pause(request, is_paused)
        self.has_work = True

    def step(self) -> list[Update]:
        previous, step = self._in_flight, self._launch()
        self._in_flight = step
        self.has_work = any(one.call or one.saves for one in (previous, step))
        updates = self._collect(previous)
        if step.call:
            step.call.sample(self._replies_of(step.batch))
        return updates

    def _launch(self) -> _Step:
        restores, batch, saves = self.scheduler.plan()
        for request, slot, snapshot in restores:
            self._runner.restore(slot, snapshot.state)
            if snapshot.scores and request.params.prompt_logprobs:
                self._replies[request].resume_scores(snapshot.scores)
        call = self._runner.launch(batch) if batch else None
        return _Step(batch, call, [self._start_save(save) for save in saves])

    def _start_save(self, save: Save) -> tuple[Save, Callable[[], Any]]:
        return save, self._runner.save(save.slot, save.node.length)

    def _collect(self, step: _Step) -> list[Update]:
        updates, spoilt = [], set()
        if step.batch and step.call:
            replies = self._replies_of(step.batch)
            results = step.call.collect(replies)
            now = time.monotonic()
            for row, reply, result in zip(step.batch.rows, replies, results, strict=True):
                if not result.is_finite:
                    spoilt.add(row.request)
                if reply and (update := self._advance(reply, result, row.reaches_reply, now)):
                    updates.append(update)
        for save, fetch in step.saves:
            snapshot = None if save.request in spoilt else self._snapshot(save.request, fetch())
            self.scheduler.reuse.finish_copy(save.node, snapshot)
        return updates

    def _advance(
        self, reply: Reply, result: RowResult, reaches_reply: bool, now: float
    ) -> Update | None:
        request = reply.request
        try:
            if not result.is_finite:
                raise EngineError(NOT_FINITE)
            if result.hidden is not None:
                reply.add_scores(result.prompt_scores, result.hidden)
            update = reply.advance(result.token, now) if reaches_reply else None
        except EngineError as error:
            self._distrust(request)
            self.abort(request)
            return Update(request, now, finish_reason="error", error=str(error))
        if update and update.finish_reason:
            if save := self.scheduler.plan_reply_save(request, reply.readable_tokens()):
                self._in_flight.saves.append(self._start_save(save))
            self.abort(request)
        return update

    def _distrust(self, request: Request) -> None:
        """Nothing that a failed request's slot held stays in the cache, or gets there."""
        reuse, saves = self.scheduler.reuse, self._in_flight.saves
        reuse.discard(request)
        for pair in [pair for pair in saves if pair[0].request is request]:
            saves.remove(pair)
            reuse.finish_copy(pair[0].node, None)

    def _snapshot(self, request: Request, state: Any) -> Snapshot:
        reply = self._replies.get(request)
        if reply is None or not request.params.prompt_logprobs:
            return Snapshot(state)
        scores = reply.prompt_scores
        return Snapshot(state, scores._replace(tokens=list(scores.tokens)))

    def _replies_of(self, batch: Batch | None) -> list[Reply | None]:
        return [self._replies.get(row.request) for row in batch.rows] if batch else []
