"""The HTTP response that runs requests, plain or streamed, until they end or the client leaves."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from griffin_serve.api.choices import ChoiceWriter
from griffin_serve.api.errors import error_body, error_response
from griffin_serve.api.requests import GenerationBody
from griffin_serve.api.responses import Generation, Usage
from griffin_serve.engine.loop import EngineLoop, Mailbox
from griffin_serve.engine.request import Request, Update
from griffin_serve.errors import EngineError

# The last one stops nginx from holding a stream back.
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class GenerationResponse(Response):
    def __init__(
        self, loop: EngineLoop, writers: Sequence[ChoiceWriter], body: GenerationBody, model: str
    ) -> None:
        super().__init__()
        self._loop = loop
        self._writers = {writer.request: writer for writer in writers}
        self._request_body = body
        kind = writers[0]
        self._header: dict[str, Any] = {
            "id": f"{kind.ID_PREFIX}-{uuid.uuid4().hex}",
            "object": kind.CHUNK_OBJECT if body.stream else kind.OBJECT,
            "created": int(time.time()),
            "model": model,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def answer(mailbox: Mailbox) -> None:
            if self._request_body.stream:
                events = self._events(mailbox)
                stream = StreamingResponse(events, 200, _STREAM_HEADERS, "text/event-stream")
                await stream.stream_response(send)
            else:
                await (await self._plain(mailbox))(scope, receive, send)

        with self._loop.generate(list(self._writers)) as mailbox:
            await _unless_disconnected(answer(mailbox), receive)

    async def _plain(self, mailbox: Mailbox) -> Response:
        received: dict[Request, list[Update]] = {request: [] for request in self._writers}
        try:
            async for update in self._updates(mailbox):
                received[update.request].append(update)
        except EngineError as error:
            return error_response(500, str(error))
        choices = [writer.write(received[request]) for request, writer in self._writers.items()]
        reply = Generation(**self._header, choices=choices, usage=self._usage())
        return Response(_json(reply), media_type="application/json")

    async def _events(self, mailbox: Mailbox) -> AsyncIterator[str]:
        try:
            async for update in self._updates(mailbox):
                choice = self._writers[update.request].write([update])
                yield _event(Generation(**self._header, choices=[choice]))
            if self._request_body.stream_options.include_usage:
                yield _event(Generation(**self._header, choices=[], usage=self._usage()))
        except EngineError as error:
            yield _event(error_body(500, str(error)))
        yield "data: [DONE]\n\n"

    async def _updates(self, mailbox: Mailbox) -> AsyncIterator[Update]:
        unfinished = len(self._writers)
        while unfinished:
            update = await mailbox.get()
            if update.error:
                raise EngineError(update.error)
            unfinished -= update.finish_reason is not None
            yield update

    def _usage(self) -> Usage:
        read = sum(len(request.prompt.tokens) for request in self._writers)
        written = sum(writer.token_count for writer in self._writers.values())
        return Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)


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


def _json(body: BaseModel) -> str:
    return body.model_dump_json(exclude_unset=True)


def _event(body: BaseModel) -> str:
    return f"data: {_json(body)}\n\n"
