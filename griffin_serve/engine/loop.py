"""Runs the engine on a thread of its own, so that a model step never blocks an event loop."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from griffin_serve.engine.engine import Engine
from griffin_serve.engine.request import Request, Update

logger = logging.getLogger(__name__)

Mailbox = asyncio.Queue[Update]


class EngineLoop:
    """Create and use it on the event loop. Commands go in by a queue, and updates come back."""

    def __init__(self, engine: Engine, observe: Callable[[Update], None]) -> None:
        self.failure: str | None = None
        self._engine = engine
        self._observe = observe
        self._event_loop = asyncio.get_running_loop()
        self._commands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._mailboxes: dict[Request, Mailbox] = {}
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @contextmanager
    def generate(self, requests: Sequence[Request]) -> Iterator[Mailbox]:
        """The requests run for as long as the block lasts. However it is left, their work stops."""
        mailbox = Mailbox()
        self._mailboxes |= dict.fromkeys(requests, mailbox)
        self._commands.put(partial(_apply, self._engine.submit, requests))
        if self.failure:
            self._fail(self.failure)
        try:
            yield mailbox
        finally:
            if unfinished := [one for one in requests if self._mailboxes.pop(one, None)]:
                self._commands.put(partial(_apply, self._engine.abort, unfinished))

    async def close(self) -> None:
        self._commands.put(None)
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        try:
            while self._obey_commands():
                if updates := self._engine.step():
                    self._event_loop.call_soon_threadsafe(self._deliver, updates)
        except Exception as error:  # The donated state is gone, so there is no carrying on.
            logger.exception("The engine has stopped")
            self._event_loop.call_soon_threadsafe(self._fail, f"the engine has stopped: {error}")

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
                mailbox.put_nowait(update)
                if update.finish_reason:
                    del self._mailboxes[update.request]

    def _fail(self, reason: str) -> None:
        self.failure = reason
        now = time.monotonic()
        self._deliver(
            [Update(r, now, finish_reason="error", error=reason) for r in self._mailboxes]
        )


def _apply(action: Callable[[Request], None], requests: Sequence[Request]) -> None:
    for request in requests:
        action(request)
