"""What every request passes before a route sees it: an id, the key, a bounded body, and room.

This is plain ASGI, because Starlette's BaseHTTPMiddleware would hide a client's disconnect.
"""

import hashlib
import hmac
import json
import logging
import time
import uuid
from collections.abc import Callable

import numpy as np
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from griffin_serve.api.errors import error_response, no_room_response
from griffin_serve.config import ServerConfig
from griffin_serve.errors import BusyError, UnavailableError

logger = logging.getLogger(__name__)

_PROBES = ("/health", "/metrics")
_QUEUED = ("/v1/completions", "/v1/chat/completions")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class _RefusedError(Exception):
    """Its arguments are `error_response`'s."""


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        config: ServerConfig,
        open_paths: frozenset[str],
        check_room: Callable[[], None],
    ) -> None:
        self._app = app
        self._config = config
        self._open_paths = open_paths.union(_PROBES)
        self._check_room = check_room

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope["request_id"] = request_id = uuid.uuid4().hex
        started, status = time.monotonic(), "abandoned"

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = str(message["status"])
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            self._check_key(scope)
            if scope["method"] == "POST":
                body = await self._read_body(Request(scope, receive))
                if scope["path"] in _QUEUED:  # Before any parsing, since overload brings many.
                    self._check_room()
                receive = self._replay_as_json(body, scope, receive)
            await self._app(scope, receive, send_with_id)
        except _RefusedError as refusal:
            await error_response(*refusal.args)(scope, receive, send_with_id)
        except (BusyError, UnavailableError) as error:
            await no_room_response(error)(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        finally:
            if scope["path"] not in _PROBES:
                # The route's own pattern: a path or a query could hold anything, a key included.
                route = getattr(scope.get("route"), "path", "-")
                seconds = time.monotonic() - started
                logger.info(
                    "%s %s %s %s %.3f s", request_id, scope["method"], route, status, seconds
                )
        return None

    def _check_key(self, scope: Scope) -> None:
        if self._config.api_key is None or scope["path"] in self._open_paths:
            return
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        # Digests have one length, so the time does not give away the key's either.
        digests = (
            hashlib.sha256(key.encode()).digest() for key in (given.strip(), self._config.api_key)
        )
        if not (hmac.compare_digest(*digests) and scheme.lower() == "bearer"):
            message = "the API key is missing or wrong; send Authorization: Bearer KEY"
            raise _RefusedError(
                401, message, None, "invalid_api_key", {"www-authenticate": "Bearer"}
            )

    def _replay_as_json(self, raw: bytearray, scope: Scope, receive: Receive) -> Receive:
        """Returns a `receive` that gives the body again, as plain UTF-8."""
        headers = Headers(scope=scope)
        if headers.get("content-encoding", "identity") != "identity":
            raise _RefusedError(415, "a compressed body is not supported")
        body = _as_utf8(raw)
        if _depth(body) > (limit := self._config.max_json_depth):
            raise _RefusedError(400, f"the body is nested too deeply; --max-json-depth is {limit}")
        # curl calls JSON a form. A browser is held to the right type, so that another site's page
        # cannot post here without asking first.
        if "origin" not in headers:
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    async def _read_body(self, request: Request) -> bytearray:
        limit, body = self._config.max_body_bytes, bytearray()
        too_large = (413, f"the body is too large; --max-body-bytes is {limit}")
        if int(request.headers.get("content-length", 0)) > limit:
            raise _RefusedError(*too_large)
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise _RefusedError(*too_large)
        return body


def _as_utf8(body: bytearray) -> bytes:
    try:
        return body.decode(json.detect_encoding(body)).encode()
    except UnicodeDecodeError as error:
        raise _RefusedError(400, f"the body is not UTF-8, at byte {error.start}") from error


def _depth(body: bytes) -> int:
    """Found without parsing, since a parser recurses."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int((2 * opens.view(np.int8) - 1).cumsum(dtype=np.int32).max(initial=0))
