"""The routes."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.cors import CORSMiddleware

from griffin_serve.api.choices import ChatWriter, TextWriter
from griffin_serve.api.errors import UnknownModelError, add_error_handlers, error_response
from griffin_serve.api.gate import Gate
from griffin_serve.api.generation import GenerationResponse
from griffin_serve.api.metrics import Metrics
from griffin_serve.api.requests import ChatBody, CompletionBody, DetokenizeBody, TokenizeBody
from griffin_serve.api.responses import (
    Detokenized,
    ErrorBody,
    Generation,
    ModelCard,
    ModelList,
    Tokenized,
    TokenizerInfo,
)
from griffin_serve.config import ServerConfig
from griffin_serve.engine.engine import Engine
from griffin_serve.engine.intake import Intake
from griffin_serve.engine.loop import EngineLoop, Mailbox
from griffin_serve.engine.request import Request
from griffin_serve.errors import BusyError, RequestError
from griffin_serve.text.detokenizer import Detokenizer

_GENERATED: dict[int | str, dict[str, Any]] = {
    200: {"model": Generation, "content": {"text/event-stream": {}}}
}
_NO_MODEL = (None, "", "dummy")  # huggingface_hub sends the last when it is given only a URL.
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/chat.css": ("chat.css", "text/css"),
    "/chat.js": ("chat.js", "text/javascript"),
}
_PAGE_HEADERS = {"content-security-policy": "default-src 'self'; img-src data:"}

CheckModel = Callable[[str | None], None]


def create_app(engine: Engine, config: ServerConfig, *, random_weights: bool = False) -> FastAPI:
    name = config.served_model_name
    metrics = Metrics(engine.scheduler, name, config.metrics_prefix)
    card = ModelCard(
        id=name,
        created=int(time.time()),
        max_model_len=engine.intake.max_model_len,
        random_weights=random_weights,
    )

    @asynccontextmanager
    async def run_engine(app: FastAPI) -> AsyncIterator[None]:
        app.state.loop = EngineLoop(engine, metrics.observe, config.max_queued_requests)
        yield
        await app.state.loop.close()

    # FastAPI's documentation pages load scripts from outside. /openapi.json stays.
    app = FastAPI(
        title="griffin-serve",
        version=version("griffin-serve"),
        lifespan=run_engine,
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": ErrorBody}},
    )
    add_error_handlers(app)

    def check_room(count: int = 1) -> None:
        if count > engine.scheduler.shapes.slots + config.max_queued_requests:
            # It would never fit, so the client must not be told to try again.
            problem = f"{count} replies are more than the slots and --max-queued-requests hold"
            raise RequestError("n", problem)
        with metrics.rejections.count_exceptions(BusyError):
            app.state.loop.check_room(count)

    app.add_middleware(
        Gate, config=config, open_paths=frozenset(_PAGE_FILES), check_room=check_room
    )
    if config.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
        )

    def check_model(asked: str | None) -> None:
        if asked not in (name, *_NO_MODEL):
            raise UnknownModelError("model", f"the model here is {name!r}, not {asked!r}")

    _add_generation_routes(app, engine, config, check_room, check_model)
    _add_tokenizer_routes(app, engine.intake, check_model)
    for path, (file, media_type) in _PAGE_FILES.items():
        _add_page_route(app, path, file, media_type)

    @app.get("/v1/models")
    async def models() -> ModelList:
        return ModelList(data=[card])

    @app.get("/v1/models/{model:path}")
    async def model(model: str) -> ModelCard:
        check_model(model)
        return card

    @app.get("/health", response_class=Response)
    async def health() -> Response:
        refusal = app.state.loop.refusal
        return error_response(503, refusal) if refusal else Response()

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _add_generation_routes(
    app: FastAPI,
    engine: Engine,
    config: ServerConfig,
    check_room: Callable[[int], None],
    check_model: CheckModel,
) -> None:
    intake, codec = engine.intake, engine.intake.codec

    @contextmanager
    def run(requests: Sequence[Request]) -> Iterator[Mailbox]:
        check_room(len(requests))
        with app.state.loop.generate(requests) as mailbox:
            yield mailbox

    # These are not async, so FastAPI tokenises on a worker thread and not on the event loop. They
    # check for room first, so that a refusal is cheap.
    @app.post("/v1/completions", responses=_GENERATED)
    def completions(body: CompletionBody) -> Response:
        check_model(body.model)
        params = body.sampling(config)
        check_room(len(body.prompts()) * body.n)
        prompts = [codec.prompt(one, add_bos=body.add_special_tokens) for one in body.prompts()]
        writers = [
            TextWriter(index, request, body, codec.tokenizer, body.echo)
            for index, request in enumerate(intake.prepare(prompts, params, body.n))
        ]
        return GenerationResponse(run, writers, body, config)

    @app.post("/v1/chat/completions", responses=_GENERATED)
    def chat_completions(body: ChatBody) -> Response:
        check_model(body.model)
        params = body.sampling(config)
        check_room(body.n)
        messages = [message.plain() for message in body.messages]
        prompt = codec.chat_prompt(messages, add_bos=body.add_special_tokens)
        writers = [
            ChatWriter(index, request, body, codec.tokenizer)
            for index, request in enumerate(intake.prepare([prompt], params, body.n))
        ]
        return GenerationResponse(run, writers, body, config)


def _add_tokenizer_routes(app: FastAPI, intake: Intake, check_model: CheckModel) -> None:
    codec = intake.codec

    @app.post("/tokenize")
    def tokenize(body: TokenizeBody) -> Tokenized:
        check_model(body.model)
        if body.prompt is not None and body.messages is None:
            prompt = codec.prompt(body.prompt, add_bos=body.add_special_tokens)
        elif body.prompt is None and body.messages is not None:
            messages = [message.plain() for message in body.messages]
            prompt = codec.chat_prompt(messages, add_bos=body.add_special_tokens)
        else:
            raise RequestError("prompt", "give either this or messages")
        tokens = prompt.tokens
        return Tokenized(tokens=tokens, count=len(tokens), max_model_len=intake.max_model_len)

    @app.post("/detokenize")
    def detokenize(body: DetokenizeBody) -> Detokenized:
        check_model(body.model)
        intake.check_tokens("tokens", body.tokens)
        detokenizer = Detokenizer(codec.tokenizer, show_special=True)
        return Detokenized(prompt="".join(map(detokenizer.push, body.tokens)) + detokenizer.flush())

    @app.get("/tokenizer_info")
    async def tokenizer_info() -> TokenizerInfo:
        template = codec.chat_template.source if codec.chat_template else None
        return TokenizerInfo(**codec.named_tokens, chat_template=template)


def _add_page_route(app: FastAPI, path: str, file: str, media_type: str) -> None:
    content = (Path(__file__).with_name("page") / file).read_bytes()

    @app.get(path, include_in_schema=False)
    async def page() -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)
