"""Runs the engine on a thread of its own, so that a model step never blocks an event loop."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from griffin_serve.engine.engine import Engine
from griffin_serve.engine.request import Request, Update
from griffin_serve.errors import BusyError, UnavailableError

logger = logging.getLogger(__name__)

MAILBOX_UPDATES = 512  # With this many unread, a reader's requests are paused.
# A socket write costs more than a token of a small model. So when steps are quicker than this for
# each stream, the updates of a few steps are delivered together.
_SECONDS_PER_WRITE = 0.0004


class Mailbox:
    """The updates that one reader has yet to take."""

    def __init__(self, pause: Callable[[Collection[Request], bool], None]) -> None:
        self._pause = pause
        self._updates: list[Update] = []
        self._paused: set[Request] = set()
        self._arrived = asyncio.Event()

    def put(self, update: Update) -> None:
        self._updates.append(update)
        self._arrived.set()
        if len(self._updates) >= MAILBOX_UPDATES and update.request not in self._paused:
            self._paused.add(update.request)
            self._pause([update.request], True)

    async def take(self) -> list[Update]:
        await self._arrived.wait()
        self._arrived.clear()
        if self._paused:
            self._pause(self._paused, False)
        updates, self._updates, self._paused = self._updates, [], set()
        return updates


class EngineLoop:
    """Create and use it on the event loop. Commands go in by a queue, and updates come back."""

    def __init__(self, engine: Engine, observe: Callable[[Update], None], max_queued: int) -> None:
        self.refusal: str | None = None  # Why no new work is taken.
        self.has_failed = False
        self._engine = engine
        self._observe = observe
        self._max_queued = max_queued
        self._event_loop = asyncio.get_running_loop()
        self._commands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._mailboxes: dict[Request, Mailbox] = {}
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def check_room(self, count: int) -> None:
        if self.refusal:
            raise UnavailableError(self.refusal)
        if len(self._mailboxes) + count > self._engine.scheduler.shapes.slots + self._max_queued:
            raise BusyError(f"the queue is full; --max-queued-requests is {self._max_queued}")

    @contextmanager
    def generate(self, requests: Sequence[Request]) -> Iterator[Mailbox]:
        """The requests run for as long as the block lasts. However it is left, their work stops."""
        mailbox = Mailbox(self._pause)
        self._mailboxes |= dict.fromkeys(requests, mailbox)
        self._command(self._engine.submit, requests)
        try:
            yield mailbox
        finally:
            if unfinished := [one for one in requests if self._mailboxes.pop(one, None)]:
                self._command(self._engine.abort, unfinished)

    def fail_all(self, reason: str) -> None:
        self.refusal = reason
        requests, now = list(self._mailboxes), time.monotonic()
        self._command(self._engine.abort, requests)
        self._deliver([Update(one, now, finish_reason="error", error=reason) for one in requests])

    async def close(self) -> None:
        self._commands.put(None)
        await asyncio.to_thread(self._thread.join, 1)  # The process need not wait for a long call.

    def _pause(self, requests: Collection[Request], is_paused: bool) -> None:
        self._command(partial(self._engine.pause, is_paused=is_paused), requests)

    def _command(self, action: Callable[[Request], None], requests: Collection[Request]) -> None:
        def apply() -> None:
            for request in requests:
                action(request)

        self._commands.put(apply)

    def _run(self) -> None:
        held: list[Update] = []
        delivered_at = 0.0
        try:
            while self._obey_commands():
                updates = self._engine.step()
                held += updates
                now = time.monotonic()
                is_due = now - delivered_at >= _SECONDS_PER_WRITE * len(updates)
                if held and (is_due or any(one.is_first or one.finish_reason for one in updates)):
                    self._event_loop.call_soon_threadsafe(self._deliver, held)
                    held, delivered_at = [], now
        except Exception as error:  # The donated state is gone, so there is no carrying on.
            if not self._event_loop.is_closed():
                logger.exception("The engine has stopped")
                self.has_failed = True
                reason = f"the engine has stopped: {error}"
                self._event_loop.call_soon_threadsafe(self.fail_all, reason)

    def _obey_commands(self) -> bool:
        """Sleeps while there is nothing to do. Returns False when it is time to close."""
        while not (self._engine.has_work and self._commands.empty()):
            command = self._commands.get()
            if command is None:
                return False
            command()
        return True

    def _deliver(self, updates: list[Update]) -> None:
        for update in updates:
            if mailbox := self._mailboxes.get(update.request):
                self._observe(update)
                mailbox.put(update)
                if update.finish_reason:
                    del self._mailboxes[update.request]
