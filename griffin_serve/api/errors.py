"""Every refusal, in OpenAI's shape. Clients retry a 5xx, so bad input must never cause one."""

from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from griffin_serve.api.responses import ErrorBody, ErrorDetail
from griffin_serve.errors import BusyError, RequestError, UnavailableError

_LONGEST_MESSAGE = 1000


class UnknownModelError(RequestError):
    pass


def error_body(
    status: int, message: str, param: str | None = None, code: str | None = None
) -> ErrorBody:
    kind = "invalid_request_error" if status < 500 else "server_error"
    # It may quote a lone surrogate, or megabytes.
    message = message[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
    return ErrorBody(error=ErrorDetail(message=message, type=kind, param=param, code=code))


def error_response(
    status: int,
    message: str,
    param: str | None = None,
    code: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    content = error_body(status, message, param, code).model_dump_json()
    return Response(content, status, headers, media_type="application/json")


def no_room_response(error: BusyError | UnavailableError) -> Response:
    if isinstance(error, UnavailableError):
        return error_response(503, str(error))
    return error_response(429, str(error), code="queue_full", headers={"retry-after": "1"})


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def bad_request(_: Request, error: RequestError) -> Response:
        return error_response(400, str(error), error.field)

    @app.exception_handler(UnknownModelError)
    async def unknown_model(_: Request, error: UnknownModelError) -> Response:
        return error_response(404, str(error), error.field, "model_not_found")

    @app.exception_handler(BusyError)
    @app.exception_handler(UnavailableError)
    async def no_room(_: Request, error: BusyError | UnavailableError) -> Response:
        return no_room_response(error)

    @app.exception_handler(RequestValidationError)
    async def bad_body(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            where = f"{first['ctx']['error']} at character {first['loc'][-1]}"
            return error_response(400, f"the body is not valid JSON: {where}")
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"][1:])
        field = "".join(steps).removeprefix(".")
        if not field:
            return error_response(
                400,
                "the body must be a JSON object, and a browser must send it as application/json",
            )
        return error_response(400, f"{field}: {first['msg'].removeprefix('Value error, ')}", field)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        message = f"{request.method} {request.url.path}: {error.detail}"
        return error_response(error.status_code, message, headers=error.headers)
