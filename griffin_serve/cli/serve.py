"""`griffin-serve serve`."""

import logging
import re
import socket
from typing import Annotated, Any

import typer

from griffin_serve.config import DType, EngineConfig, LoadFormat, ScanChoice
from griffin_serve.errors import ConfigError

logger = logging.getLogger(__name__)


def _flag(name: str, meaning: str, **more: Any) -> Any:
    variable = "GRIFFIN_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=meaning, **more)


def serve(
    model: Annotated[
        str | None,
        typer.Argument(
            envvar="GRIFFIN_MODEL",
            help="A Hub id, a folder or a preset. With none, the bundled demo.",
        ),
    ] = None,
    host: Annotated[str, _flag("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _flag("port", "0 picks a free one.", min=0, max=65535)] = 8000,
    served_model_name: Annotated[
        str | None, _flag("served-model-name", "The model's name in the API. Default: MODEL.")
    ] = None,
    dtype: Annotated[
        DType,
        _flag("dtype", "Of matrices and rings. auto: float32 for float32 files, else bfloat16."),
    ] = "auto",
    load_format: Annotated[LoadFormat, _flag("load-format", "dummy: random weights.")] = "auto",
    scan: Annotated[ScanChoice, _flag("scan", "auto: pallas on a TPU, else linear.")] = "auto",
    max_num_seqs: Annotated[
        int | None, _flag("max-num-seqs", "Requests that run at once.", min=1)
    ] = None,
    max_num_batched_tokens: Annotated[
        int | None, _flag("max-num-batched-tokens", "Prompt tokens between decode steps.", min=1)
    ] = None,
    max_model_len: Annotated[
        int | None, _flag("max-model-len", "A limit on prompt plus output tokens.", min=1)
    ] = None,
    attention_window: Annotated[
        int | None, _flag("attention-window", "Replaces the model's own window.", min=1)
    ] = None,
    chat_template: Annotated[
        str | None, _flag("chat-template", "A Jinja file or text. Replaces the model's own.")
    ] = None,
    metrics_prefix: Annotated[
        str, _flag("metrics-prefix", "Starts each metric's name. Some routers need vllm:")
    ] = "griffin_",
) -> None:
    """Serve a model over an OpenAI-compatible API."""
    if not re.fullmatch(r"([a-zA-Z_:][a-zA-Z0-9_:]*)?", metrics_prefix):
        raise ConfigError(f"--metrics-prefix {metrics_prefix!r} cannot start a Prometheus name")
    settings = EngineConfig(
        model=model,
        dtype=dtype,
        load_format=load_format,
        scan=scan,
        max_num_seqs=max_num_seqs,
        max_num_batched_tokens=max_num_batched_tokens,
        max_model_len=max_model_len,
        attention_window=attention_window,
        chat_template=chat_template,
    )
    with _bind(host, port) as listener:
        import uvicorn

        from griffin_serve.api.app import create_app
        from griffin_serve.engine.startup import start_engine

        app = create_app(
            start_engine(settings),
            name=served_model_name or settings.name,
            random_weights=load_format == "dummy",
            metrics_prefix=metrics_prefix,
        )
        listener.listen()
        shown_host = f"[{host}]" if ":" in host else host
        logger.info("Serving on http://%s:%d", shown_host, listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """Claim the port before loading, which can take minutes. Nobody can connect to it yet."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio turns off Nagle's delay only where the protocol is spelled out.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return listener
