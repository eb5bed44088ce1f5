"""`griffin-serve serve`."""

import gc
import ipaddress
import logging
import socket
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, TypeVar

import typer

from griffin_serve.cli import flags
from griffin_serve.cli.flags import count_flag, flag, positive_flag, size_flag
from griffin_serve.config import EngineConfig, LoadFormat, ServerConfig
from griffin_serve.errors import ConfigError, EngineError

logger = logging.getLogger(__name__)

Settings = TypeVar("Settings", EngineConfig, ServerConfig)


def settings_from(kind: type[Settings], values: Mapping[str, Any], **others: Any) -> Settings:
    """A flag has the name of the field that it sets."""
    return kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values} | others)


def serve(
    context: typer.Context,
    model: flags.Model = None,
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, count_flag("port", "0 picks a free one.", least=0, max=65535)] = 8000,
    served_model_name: Annotated[
        str | None, flag("served-model-name", "The model's name in the API. Default: MODEL.")
    ] = None,
    api_key: Annotated[
        str | None, flag("api-key", "Clients must send it as a bearer token.")
    ] = None,
    allowed_origins: Annotated[
        str, flag("allowed-origins", "Sites whose pages may call the API, with commas between.")
    ] = "",
    dtype: flags.Dtype = "auto",
    quantization: flags.Quantization = None,
    load_format: Annotated[LoadFormat, flag("load-format", "dummy: random weights.")] = "auto",
    scan: flags.Scan = "auto",
    tensor_parallel_size: flags.TensorParallelSize = 1,
    max_num_seqs: flags.MaxNumSeqs = None,
    max_num_batched_tokens: flags.MaxNumBatchedTokens = None,
    max_model_len: flags.MaxModelLen = None,
    attention_window: flags.AttentionWindow = None,
    chat_template: Annotated[
        str | None, flag("chat-template", "A Jinja file or text. Replaces the model's own.")
    ] = None,
    enable_prefix_caching: Annotated[
        bool, flag("enable-prefix-caching/--no-enable-prefix-caching", "Reuse state.")
    ] = True,
    prefix_cache_size: Annotated[
        int | None, size_flag("prefix-cache-size", "Host memory for snapshots, such as 4GB.")
    ] = None,
    metrics_prefix: Annotated[
        str, flag("metrics-prefix", "Starts each metric's name. Some routers need vllm:")
    ] = ServerConfig.metrics_prefix,
    max_prompt_tokens: Annotated[
        int, count_flag("max-prompt-tokens", "In a prompt.")
    ] = EngineConfig.max_prompt_tokens,
    max_output_tokens: Annotated[
        int, count_flag("max-output-tokens", "In a reply.")
    ] = EngineConfig.max_output_tokens,
    max_body_bytes: Annotated[
        int, size_flag("max-body-bytes", "Of a request.")
    ] = ServerConfig.max_body_bytes,
    max_json_depth: Annotated[
        int, count_flag("max-json-depth", "Of a request.", max=200)
    ] = ServerConfig.max_json_depth,
    max_prompts: Annotated[
        int, count_flag("max-prompts", "In a request.")
    ] = ServerConfig.max_prompts,
    max_n: Annotated[int, count_flag("max-n", "Replies to a prompt.")] = ServerConfig.max_n,
    max_stop_strings: Annotated[
        int, count_flag("max-stop-strings", "In a request.")
    ] = ServerConfig.max_stop_strings,
    max_stop_length: Annotated[
        int, count_flag("max-stop-length", "Characters in a stop string.")
    ] = ServerConfig.max_stop_length,
    max_schema_bytes: Annotated[
        int, size_flag("max-schema-bytes", "Of a JSON schema.")
    ] = ServerConfig.max_schema_bytes,
    max_queued_requests: Annotated[
        int, count_flag("max-queued-requests", "That wait for a slot.", least=0)
    ] = ServerConfig.max_queued_requests,
    stall_timeout: Annotated[
        float, positive_flag("stall-timeout", "Until a client that does not read is dropped.")
    ] = ServerConfig.stall_timeout,
    drain_timeout: Annotated[
        float, positive_flag("drain-timeout", "For replies to finish after SIGTERM.")
    ] = ServerConfig.drain_timeout,
) -> None:
    """Serve a model over an OpenAI-compatible API.

    Each flag has an environment variable: --max-num-seqs is GRIFFIN_MAX_NUM_SEQS.
    """
    settings = settings_from(EngineConfig, context.params)
    config = settings_from(
        ServerConfig,
        context.params,
        served_model_name=served_model_name or settings.name,
        allowed_origins=tuple(allowed_origins.replace(",", " ").split()),
    )
    with _bind(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            logger.warning("Anyone who can reach %s can use this server. Set --api-key.", host)

        from griffin_serve.api.app import create_app
        from griffin_serve.api.server import Server
        from griffin_serve.engine.startup import start_engine

        app = create_app(start_engine(settings), config, random_weights=load_format == "dummy")
        server = Server(app, drain_timeout)
        gc.freeze()  # Otherwise each full collection would walk JAX's objects, and stall a step.
        _listen(listener, host, port)
        logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([listener])
        if server.has_failed:
            raise EngineError("the engine has stopped, for the reason that is logged above")


def _bind(host: str, port: int) -> socket.socket:
    """Claim the port before loading, which can take minutes. Nobody can connect to it yet."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # asyncio turns off Nagle's delay only where the protocol is spelled out.
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return listener


def _listen(listener: socket.socket, host: str, port: int) -> None:
    try:
        listener.listen()
    except OSError as error:  # Another server claimed it too, and was ready first.
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from error
