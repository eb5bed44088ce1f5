"""What goes into the engine, and what comes out."""

import math
import secrets
import time
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from griffin_serve.errors import RequestError
from griffin_serve.text.codec import Prompt
from griffin_serve.text.grammar import Grammar

MAX_TOP_LOGPROBS = 20
MAX_LISTED_TOKENS = 1024  # In `logit_bias` or `stop_token_ids`.

FinishReason = Literal["stop", "length", "error"]


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How to continue a prompt. docs/api.md describes each field."""

    max_tokens: int | None = 256
    min_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    json_schema: Mapping[str, Any] | None = None
    seed: int | None = None
    stop: str | Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    logprobs: int | None = None
    prompt_logprobs: bool = False
    cache_salt: str | None = None

    def __post_init__(self) -> None:
        self._check("max_tokens", Integral, 0, optional=True)
        self._check("temperature", Real, 0)
        self._check("top_k", Integral, -1)
        self._check("top_p", Real, 0, 1)
        self._check("min_p", Real, 0, 1)
        self._check(
            "min_tokens", Integral, 0, math.inf if self.max_tokens is None else self.max_tokens
        )
        self._check("presence_penalty", Real, -2, 2)
        self._check("frequency_penalty", Real, -2, 2)
        self._check("repetition_penalty", Real, 0.01, 100)
        self._check("seed", Integral, -(2**63), 2**64 - 1, optional=True)
        self._check("logprobs", Integral, 0, MAX_TOP_LOGPROBS, optional=True)
        stops = (self.stop,) if isinstance(self.stop, str) else self.stop
        if not _is_list_of(stops, str) or "" in stops:
            raise RequestError("stop", "must be a string or a list of strings, none of them empty")
        object.__setattr__(self, "stop", tuple(stops))
        if (
            not _is_list_of(self.stop_token_ids, Integral)
            or len(self.stop_token_ids) > MAX_LISTED_TOKENS
        ):
            raise RequestError("stop_token_ids", f"must list at most {MAX_LISTED_TOKENS} token ids")
        if not _is_logit_bias(self.logit_bias):
            problem = f"must map at most {MAX_LISTED_TOKENS} token ids to numbers from -100 to 100"
            raise RequestError("logit_bias", problem)
        if not isinstance(self.cache_salt, str | None):
            raise RequestError("cache_salt", "must be a string")
        if not isinstance(self.json_schema, Mapping | None):
            raise RequestError("json_schema", "must be a JSON schema, as a dictionary")
        if self.json_schema is not None and self.min_tokens:
            raise RequestError("min_tokens", "cannot be kept under a schema, which ends the reply")

    @property
    def penalises(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)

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


def _is_logit_bias(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) <= MAX_LISTED_TOKENS
        and _is_list_of(value.keys(), Integral)
        and all(isinstance(bias, Real) and -100 <= bias <= 100 for bias in value.values())  # type: ignore[operator]
    )


@dataclass(frozen=True, slots=True)
class ScoredToken:
    """Logprobs are the model's own, before penalties, temperature and any filter."""

    token_id: int
    logprob: float
    top_logprobs: dict[int, float]  # The likeliest tokens at this position, best first.


class PromptScores(NamedTuple):
    """How far a prompt has been scored."""

    top: int  # Top logprobs for each token.
    tokens: list[ScoredToken]  # Each token after the first.
    hidden: Any = None  # The model's output at the last one, which scores whatever follows it.

    @staticmethod
    def bytes_per_token(top: int) -> int:
        return 200 + 100 * top  # What CPython needs for a ScoredToken, roughly.


@dataclass(eq=False)
class Request:
    """A valid prompt with its settings. Times are `time.monotonic` readings."""

    prompt: Prompt
    params: SamplingParams
    max_tokens: int
    grammar: Grammar | None = None  # At its start. The reply advances a copy.
    group: Hashable = field(default_factory=object)  # Requests that were sent together.
    sibling: int = 0  # Which of a prompt's `n` replies this is.
    arrived_at: float = field(default_factory=time.monotonic)
    admitted_at: float | None = None
    cached_tokens: int = 0
    seed: int = field(init=False)

    def __post_init__(self) -> None:
        given = self.params.seed
        self.seed = secrets.randbits(64) if given is None else (int(given) + self.sibling) % 2**64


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
    is_first: bool = False
