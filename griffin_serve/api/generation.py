"""The HTTP response that runs requests, plain or streamed, until they end or the client leaves."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from griffin_serve.api.choices import ChoiceWriter
from griffin_serve.api.errors import error_body, error_response
from griffin_serve.api.requests import GenerationBody
from griffin_serve.api.responses import Generation, PromptTokensDetails, Usage
from griffin_serve.config import ServerConfig
from griffin_serve.engine.loop import Mailbox
from griffin_serve.engine.request import Request, Update
from griffin_serve.errors import EngineError

logger = logging.getLogger(__name__)

Run = Callable[[Sequence[Request]], AbstractContextManager[Mailbox]]

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Stops nginx from holding a stream back.
]
_TOKENS_TO_WRITE_INLINE = 512  # More are written on a worker thread, off the event loop.
_BLANK = "\0"


class GenerationResponse(Response):
    def __init__(
        self, run: Run, writers: Sequence[ChoiceWriter], body: GenerationBody, config: ServerConfig
    ) -> None:
        super().__init__()
        self._run = run
        self._writers = {writer.request: writer for writer in writers}
        self._request_body = body
        self._stall_timeout = config.stall_timeout
        self._kind = kind = writers[0]
        self._header: dict[str, Any] = {
            "object": kind.CHUNK_OBJECT if body.stream else kind.OBJECT,
            "created": int(time.time()),
            "model": config.served_model_name,
        }
        self._prompt_tokens = sum(len(r.prompt.tokens) for r in self._writers if not r.sibling)
        self._completion_tokens = 0
        self._frames: dict[Request, list[bytes]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._header["id"] = f"{self._kind.ID_PREFIX}-{scope['request_id']}"

        async def answer(mailbox: Mailbox) -> None:
            if self._request_body.stream:
                await self._stream(mailbox, send)
            else:
                await (await self._plain(mailbox))(scope, receive, send)

        with self._run(list(self._writers)) as mailbox:
            await _unless_disconnected(answer(mailbox), receive)

    async def _plain(self, mailbox: Mailbox) -> Response:
        try:
            updates = [update async for batch in self._batches(mailbox) for update in batch]
        except EngineError as error:
            return error_response(500, str(error))
        return Response(await self._write(self._whole, updates), media_type="application/json")

    async def _stream(self, mailbox: Mailbox, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            async for events in self._all_events(mailbox):
                async with asyncio.timeout(self._stall_timeout):
                    await send({"type": "http.response.body", "body": events, "more_body": True})
        except TimeoutError:
            logger.warning("%s dropped: the client has stopped reading", self._header["id"])
            return
        await send({"type": "http.response.body", "body": b""})

    async def _all_events(self, mailbox: Mailbox) -> AsyncIterator[bytes]:
        try:
            async for updates in self._batches(mailbox):
                yield await self._write(self._events, updates)
            if self._request_body.stream_options.include_usage:
                yield _event(Generation(**self._header, choices=[], usage=self._usage()))
        except EngineError as error:
            yield _event(error_body(500, str(error)))
        yield b"data: [DONE]\n\n"

    async def _batches(self, mailbox: Mailbox) -> AsyncIterator[list[Update]]:
        unfinished = len(self._writers)
        while unfinished:
            updates = await mailbox.take()
            for count, update in enumerate(updates):
                if update.error:
                    yield updates[:count]
                    raise EngineError(update.error)
                unfinished -= update.finish_reason is not None
            yield updates

    async def _write(self, write: Callable[[list[Update]], bytes], updates: list[Update]) -> bytes:
        prompts = (one.request.prompt.tokens for one in updates if one.is_first or not one.token)
        if len(updates) + sum(map(len, prompts)) > _TOKENS_TO_WRITE_INLINE:
            return await asyncio.to_thread(write, updates)
        return write(updates)

    def _whole(self, updates: list[Update]) -> bytes:
        received: dict[Request, list[Update]] = {request: [] for request in self._writers}
        for update in updates:
            received[update.request].append(update)
            self._completion_tokens += update.token is not None
        choices = [writer.write(received[request]) for request, writer in self._writers.items()]
        return _json(Generation(**self._header, choices=choices, usage=self._usage()))

    def _events(self, updates: list[Update]) -> bytes:
        return b"".join(map(self._update_event, updates))

    def _update_event(self, update: Update) -> bytes:
        writer, options = self._writers[update.request], self._request_body.stream_options
        self._completion_tokens += update.token is not None
        if options.include_usage and options.continuous_usage_stats:
            choices = [writer.write([update])]
            return _event(Generation(**self._header, choices=choices, usage=self._usage()))
        if not writer.needs_only_text(update):
            return _event(Generation(**self._header, choices=[writer.write([update])]))
        # Most events differ only in their text, so the JSON around it is written once.
        if update.request not in self._frames:
            blank = Generation(
                **self._header, choices=[writer.write([replace(update, text=_BLANK)])]
            )
            self._frames[update.request] = _event(blank).split(to_json(_BLANK))
        return to_json(update.text).join(self._frames[update.request])

    def _usage(self) -> Usage:
        """A prompt counts once, however many replies it has."""
        cached = sum(request.cached_tokens for request in self._writers if not request.sibling)
        return Usage(
            prompt_tokens=self._prompt_tokens,
            completion_tokens=self._completion_tokens,
            total_tokens=self._prompt_tokens + self._completion_tokens,
            prompt_tokens_details=PromptTokensDetails(cached_tokens=cached),
        )


async def _unless_disconnected(work: Awaitable[None], receive: Receive) -> None:
    """Starlette would notice a lost client only at the next write, which may be minutes away."""

    async def disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.ensure_future(work), asyncio.ensure_future(disconnect())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()


def _json(body: BaseModel) -> bytes:
    return body.model_dump_json(exclude_unset=True).encode()


def _event(body: BaseModel) -> bytes:
    return b"data: %s\n\n" % _json(body)
