"""One streamed request to an OpenAI-compatible server, with the time of each token."""

import json
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import aiohttp

from griffin_serve.errors import ConfigError

Api = Literal["completions", "chat"]

_PATHS = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
_FAULTS = (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, AttributeError)


@dataclass
class Outcome:
    """Times are `time.perf_counter` readings."""

    planned_at: float
    chunk_times: list[float] = field(default_factory=list)
    ended_at: float = 0.0
    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def output_tokens(self) -> int:
        return self.usage.get("completion_tokens") or len(self.chunk_times)

    @property
    def cached_tokens(self) -> int:
        return (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0


class Client:
    """Use it in `async with`."""

    def __init__(self, url: str, api_key: str | None = None, timeout: float | None = None) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # A limit would queue requests on our side.
            headers={"authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=aiohttp.ClientTimeout(total=timeout),
            read_bufsize=1 << 22,  # It bounds a line.
        )

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def served_model(self) -> str:
        try:
            async with self._session.get(f"{self.url}/v1/models") as response:
                await _raise_for_status(response)
                return (await response.json(content_type=None))["data"][0]["id"]
        except _FAULTS as error:
            raise ConfigError(f"{self.url}/v1/models names no model: {_describe(error)}") from error

    async def stream(
        self,
        api: Api,
        body: dict[str, Any],
        planned_at: float | None = None,
        session_id: str | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Outcome:
        """A failure is part of the outcome, and is not raised."""
        outcome = Outcome(planned_at or time.perf_counter())
        body = {"stream": True, "stream_options": {"include_usage": True}} | body
        headers = {"x-session-id": session_id} if session_id else {}
        try:
            async with self._session.post(
                self.url + _PATHS[api], json=body, headers=headers
            ) as reply:
                await _raise_for_status(reply)
                async for text in _read_chunks(reply, outcome):
                    outcome.chunk_times.append(time.perf_counter())
                    outcome.text += text
                    if on_text:
                        on_text(text)
        except _FAULTS as error:
            outcome.error = _describe(error)
        outcome.ended_at = time.perf_counter()
        return outcome


async def _read_chunks(response: aiohttp.ClientResponse, outcome: Outcome) -> AsyncIterator[str]:
    """The text of each chunk that holds a token."""
    is_whole = False
    async for line in response.content:
        if not line.startswith(b"data:"):
            continue
        if (data := line[5:].strip()) == b"[DONE]":
            is_whole = True
            continue
        chunk = json.loads(data)
        if chunk.get("error"):
            raise ValueError(_error_message(chunk))
        outcome.usage = chunk.get("usage") or outcome.usage
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            text = choice.get("text", delta.get("content"))
            outcome.token_ids += choice.get("token_ids") or ()
            is_whole |= bool(choice.get("finish_reason"))
            # Some servers open with a role alone, or close with a reason alone.
            if text or (text is not None and not delta.get("role") and not is_whole):
                yield text
    if not is_whole:
        raise ValueError("the stream ended early")


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        try:
            detail = _error_message(await response.json(content_type=None))
        except _FAULTS:
            detail = response.reason or ""
        raise ValueError(f"HTTP {response.status}: {detail}")


def _error_message(body: Any) -> str:
    error = body["error"]
    return str(error["message"] if isinstance(error, dict) else error)


def _describe(error: BaseException) -> str:
    return "timed out" if isinstance(error, TimeoutError) else str(error)[:300] or repr(error)
