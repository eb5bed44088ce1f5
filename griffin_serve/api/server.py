"""uvicorn, with this server's ways to stop: a drain on a signal, and an exit on an engine fault."""

import logging
import signal
import time
from types import FrameType

import uvicorn
from fastapi import FastAPI

from griffin_serve.engine.loop import EngineLoop

logger = logging.getLogger(__name__)

_SECONDS_TO_REPORT_FAULT = 1.0  # For the last errors to be sent, and for /health to say 503.


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, drain_timeout: float) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,  # The gate writes it.
                timeout_keep_alive=75,  # Longer than a client's or a proxy's, so they close first.
                timeout_graceful_shutdown=2,
                ws="none",
            )
        )
        self._app = app
        self._drain_timeout = drain_timeout
        self._deadline: float | None = None

    @property
    def has_failed(self) -> bool:
        return self._app.state.loop.has_failed

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The port stays open while it drains, so that a newcomer is told why it is refused."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._drain_timeout
        elif sig == signal.SIGINT:  # A second Ctrl-C does not wait.
            self._deadline = 0

    async def on_tick(self, counter: int) -> bool:
        loop: EngineLoop = self._app.state.loop
        if self._deadline is None and loop.has_failed:
            self._deadline = time.monotonic() + _SECONDS_TO_REPORT_FAULT
        if self._deadline is not None:
            if not (loop.refusal or loop.has_failed):
                loop.refusal = "the server is shutting down"
                logger.info("Draining for up to %g s", self._drain_timeout)
            is_idle = not (self.server_state.tasks or loop.has_failed)
            if is_idle or time.monotonic() >= self._deadline:
                loop.fail_all("the server shut down before this request was finished")
                return True
        return await super().on_tick(counter)
