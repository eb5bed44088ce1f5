"""`griffin-serve chat`."""

import sys
from contextlib import ExitStack
from typing import Annotated

from griffin_serve.cli import flags
from griffin_serve.cli.flags import count_flag, flag


def chat(
    model: flags.Model = None,
    url: Annotated[
        str | None, flag("url", "A running server. Without one, MODEL is started.")
    ] = None,
    api_key: flags.ClientKey = None,
    quantization: flags.Quantization = None,
    system: Annotated[str | None, flag("system", "A system message.")] = None,
    temperature: Annotated[float, flag("temperature", "0 is greedy.", min=0)] = 0.3,
    top_p: Annotated[float, flag("top-p", "1 is no limit.", min=0, max=1)] = 0.95,
    max_tokens: Annotated[int | None, count_flag("max-tokens", "In a reply.")] = None,
) -> None:
    """Chat in the terminal, with a server's URL or with a model."""
    from griffin_serve.bench.server_process import serve
    from griffin_serve.cli.conversation import converse

    if model and model.startswith(("http://", "https://")):
        url, model = model, None
    settings = {"temperature": temperature, "top_p": top_p, "max_tokens": max_tokens}
    with ExitStack() as stack:
        if url is None:
            print(f"Loading {model or 'the demo'}. A first use may download it.", file=sys.stderr)
            arguments = [model] if model else []
            arguments += ["--quantization", quantization] if quantization else []
            url, model = stack.enter_context(serve(*arguments, "--max-num-seqs", "1")).url, None
        converse(url, api_key, model, system, {k: v for k, v in settings.items() if v is not None})
