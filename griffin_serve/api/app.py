"""The routes."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from griffin_serve.api.choices import ChatWriter, TextWriter
from griffin_serve.api.errors import UnknownModelError, add_error_handlers, error_response
from griffin_serve.api.generation import GenerationResponse
from griffin_serve.api.metrics import Metrics
from griffin_serve.api.requests import ChatBody, CompletionBody
from griffin_serve.api.responses import ErrorBody, Generation, ModelCard, ModelList
from griffin_serve.engine.engine import Engine
from griffin_serve.engine.loop import EngineLoop

_GENERATION_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"model": Generation, "content": {"text/event-stream": {}}},
    "4XX": {"model": ErrorBody},
}


def create_app(engine: Engine, *, name: str, random_weights: bool, metrics_prefix: str) -> FastAPI:
    metrics = Metrics(engine.scheduler, name, metrics_prefix)
    codec = engine.codec
    card = ModelCard(
        id=name,
        created=int(time.time()),
        max_model_len=engine.max_model_len,
        random_weights=random_weights,
    )

    @asynccontextmanager
    async def run_engine(app: FastAPI) -> AsyncIterator[None]:
        app.state.loop = EngineLoop(engine, metrics.observe)
        yield
        await app.state.loop.close()

    # FastAPI's documentation pages load scripts from outside. /openapi.json stays.
    app = FastAPI(
        title="griffin-serve",
        version=version("griffin-serve"),
        lifespan=run_engine,
        docs_url=None,
        redoc_url=None,
    )
    add_error_handlers(app)

    def check_model(asked: str | None) -> None:
        if asked and asked != name:
            raise UnknownModelError("model", f"{asked!r} is not served here; the model is {name!r}")

    # These two are not async, so FastAPI tokenises on a worker thread and not on the event loop.
    @app.post("/v1/completions", responses=_GENERATION_REPLIES)
    def completions(body: CompletionBody) -> Response:
        check_model(body.model)
        params = body.sampling()
        writers = []
        for index, source in enumerate(body.prompts()):
            request = engine.prepare(codec.prompt(source, add_bos=body.add_special_tokens), params)
            writers.append(TextWriter(index, request, body, codec.tokenizer, body.echo))
        return GenerationResponse(app.state.loop, writers, body, name)

    @app.post("/v1/chat/completions", responses=_GENERATION_REPLIES)
    def chat_completions(body: ChatBody) -> Response:
        check_model(body.model)
        messages = [message.plain() for message in body.messages]
        prompt = codec.chat_prompt(messages, add_bos=body.add_special_tokens)
        writer = ChatWriter(0, engine.prepare(prompt, body.sampling()), body, codec.tokenizer)
        return GenerationResponse(app.state.loop, [writer], body, name)

    @app.get("/v1/models")
    async def models() -> ModelList:
        return ModelList(data=[card])

    @app.get("/v1/models/{model:path}")
    async def model(model: str) -> ModelCard:
        check_model(model)
        return card

    @app.get("/health")
    async def health() -> Response:
        failure = app.state.loop.failure
        return error_response(503, failure) if failure else Response()

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
