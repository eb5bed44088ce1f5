"""Flags that several commands share. Each has a GRIFFIN_* environment variable."""

import math
import re
from typing import Annotated, Any

import typer

from griffin_serve.config import DType, ScanChoice


def flag(name: str, meaning: str, **more: Any) -> Any:
    variable = "GRIFFIN_" + name.partition("/")[0].upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=meaning, show_envvar=False, **more)


def count_flag(name: str, meaning: str, least: int = 1, **more: Any) -> Any:
    return flag(name, meaning, min=least, metavar="N", **more)


def size_flag(name: str, meaning: str) -> Any:
    return flag(name, meaning, parser=_parse_size, metavar="SIZE")


def positive_flag(name: str, meaning: str, metavar: str = "SECONDS") -> Any:
    return flag(name, meaning, parser=_parse_positive, metavar=metavar)


def parse_counts(text: str, name: str) -> tuple[int, ...]:
    if not re.fullmatch(r" *[1-9][0-9]* *(, *[1-9][0-9]* *)*", text):
        raise typer.BadParameter(f"{text!r} is not a list such as 128,256", param_hint=name)
    return tuple(sorted(set(map(int, text.split(",")))))


def _parse_size(text: str | int) -> int:
    parts = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", str(text).lower())
    if not parts:
        raise typer.BadParameter(f"{text!r} is not a size such as 1000000, 512MB or 2GiB")
    number, prefix, binary = parts.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def _parse_positive(text: str | float) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is not a number above 0")


Model = Annotated[
    str | None,
    typer.Argument(
        envvar="GRIFFIN_MODEL",
        help="A Hub id, a folder or a preset. With none, the bundled demo.",
        show_envvar=False,
    ),
]
Dtype = Annotated[
    DType, flag("dtype", "Of matrices and rings. auto: float32 for float32 files, else bfloat16.")
]
Quantization = Annotated[
    str | None, flag("quantization", "int8, int4, or eXmY such as e3m2.", metavar="FORMAT")
]
Scan = Annotated[ScanChoice, flag("scan", "auto: pallas on a TPU, else linear.")]
MaxNumSeqs = Annotated[int | None, count_flag("max-num-seqs", "Requests that run at once.")]
MaxNumBatchedTokens = Annotated[
    int | None, count_flag("max-num-batched-tokens", "Prompt tokens between decode steps.")
]
MaxModelLen = Annotated[
    int | None, count_flag("max-model-len", "A limit on prompt plus output tokens.")
]
AttentionWindow = Annotated[
    int | None, count_flag("attention-window", "Replaces the model's own window.")
]
TensorParallelSize = Annotated[
    int, count_flag("tensor-parallel-size", "Devices that share the model.")
]
ClientKey = Annotated[str | None, flag("api-key", "Sent to the server as a bearer token.")]
