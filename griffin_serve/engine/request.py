"""What goes into the engine, and what comes out."""

import math
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal

from griffin_serve.errors import RequestError
from griffin_serve.text.codec import Prompt

MAX_TOP_LOGPROBS = 20

FinishReason = Literal["stop", "length", "error"]


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How to continue a prompt. docs/api.md describes each field."""

    max_tokens: int | None = 256
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None
    stop: str | Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    logprobs: int | None = None
    prompt_logprobs: bool = False

    def __post_init__(self) -> None:
        self._check("max_tokens", Integral, 0, optional=True)
        self._check("temperature", Real, 0)
        self._check("top_k", Integral, -1)
        self._check("top_p", Real, 0, 1)
        self._check("seed", Integral, -(2**63), 2**64 - 1, optional=True)
        self._check("logprobs", Integral, 0, MAX_TOP_LOGPROBS, optional=True)
        stops = (self.stop,) if isinstance(self.stop, str) else self.stop
        if not _is_list_of(stops, str) or "" in stops:
            raise RequestError("stop", "must be a string or a list of strings, none of them empty")
        object.__setattr__(self, "stop", tuple(stops))
        if not _is_list_of(self.stop_token_ids, Integral):
            raise RequestError("stop_token_ids", "must be a list of token ids")

    def _check(
        self, name: str, kind: type, low: float, high: float = math.inf, *, optional: bool = False
    ) -> None:
        value = getattr(self, name)
        if value is None and optional:
            return
        is_number = isinstance(value, kind)
        if not (is_number and low <= value <= high and value != math.inf):
            noun = "an integer" if kind is Integral else "a finite number"
            bounds = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
            raise RequestError(name, f"must be {noun} {bounds}, not {value!r}")


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, Collection) and all(isinstance(item, kind) for item in value)


@dataclass(frozen=True, slots=True)
class ScoredToken:
    """Logprobs are the model's own, before temperature, top-k and top-p."""

    token_id: int
    logprob: float
    top_logprobs: dict[int, float]  # The likeliest tokens at this position, best first.


@dataclass(eq=False)
class Request:
    """A valid prompt with its settings. Times are `time.monotonic` readings."""

    prompt: Prompt
    params: SamplingParams
    max_tokens: int
    arrived_at: float = field(default_factory=time.monotonic)
    admitted_at: float | None = None
    seed: int = field(init=False)

    def __post_init__(self) -> None:
        given = self.params.seed
        self.seed = secrets.randbits(64) if given is None else int(given) % 2**64


@dataclass(frozen=True, slots=True)
class Update:
    """News of one request: as a rule, one more token."""

    request: Request
    at: float
    text: str = ""
    token: ScoredToken | None = None
    # In the first update, if asked for: each prompt token after the first.
    prompt_scores: Sequence[ScoredToken] = ()
    finish_reason: FinishReason | None = None
    error: str | None = None
