"""What a load test sends, and when."""

import json
import random
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from griffin_serve.bench.client import Api, Outcome
from griffin_serve.errors import ConfigError
from griffin_serve.text.files import read_user_text

# Most vocabularies hold each of these as one token, and have ordinary tokens at these ids.
_WORDS = (  # noqa: SIM905
    "the of and to in is that for it as with on by at from or an are not be this which one have "
    "small large water time work part form place light house point line group state"
).split()
_TOKEN_IDS = range(300, 4000)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """With neither a concurrency nor a rate it is offline: everything is sent at once."""

    api: Api = "completions"
    conversations: int = 32
    turns: int = 1
    concurrency: int | None = None
    rate: float | None = None  # Conversations a second, as a Poisson process.
    input_tokens: int = 128
    output_tokens: int = 128
    dataset: str | None = None
    warmup: int = 2
    seed: int = field(default_factory=lambda: random.getrandbits(32))
    extra_body: dict[str, Any] = field(default_factory=dict)

    @property
    def scenario(self) -> str:
        parts = [f"Poisson arrivals at {self.rate:g}/s"] if self.rate else []
        parts += [f"{self.concurrency} at a time"] if self.concurrency else []
        return ", ".join(parts) or "offline"

    def arrival_times(self) -> list[float]:
        rng, rate = random.Random(self.seed), self.rate
        gaps = (rng.expovariate(rate) if rate else 0 for _ in range(self.conversations - 1))
        return list(accumulate(gaps, initial=0.0))


class Opening(NamedTuple):
    """A conversation's first request."""

    api: Api
    content: Any  # A prompt, or a list of messages.
    max_tokens: int | None = None


class Conversation:
    """Each turn sends the whole history again, with the server's own replies in it."""

    def __init__(self, workload: Workload, name: str, opening: Opening | None = None) -> None:
        self.name = f"{workload.seed}-{name}"
        self._workload = workload
        self._rng = random.Random(self.name)
        if opening is None:
            is_chat = workload.api == "chat"
            opening = Opening(workload.api, [self._message()] if is_chat else self._token_ids())
        self.api, self._history, max_tokens = opening
        self._max_tokens = max_tokens or workload.output_tokens

    def body(self) -> dict[str, Any]:
        body = {"messages" if self.api == "chat" else "prompt": self._history}
        body |= {"max_tokens": self._max_tokens, "ignore_eos": True}
        if self.api == "completions" and self._workload.turns > 1:
            body["return_token_ids"] = True
        # A null takes a field out, for a server that refuses it.
        return {k: v for k, v in (body | self._workload.extra_body).items() if v is not None}

    def advance(self, reply: Outcome) -> None:
        if self.api == "chat":
            more: Any = [{"role": "assistant", "content": reply.text}, self._message()]
        elif isinstance(self._history, str):
            more = f"{reply.text}\n{self._message()['content']}"
        else:
            more = reply.token_ids + self._token_ids()
        self._history = self._history + more

    def _token_ids(self) -> list[int]:
        return self._rng.choices(_TOKEN_IDS, k=self._workload.input_tokens)

    def _message(self) -> dict[str, str]:
        words = self._rng.choices(_WORDS, k=self._workload.input_tokens)
        return {"role": "user", "content": " ".join(words)}


def random_prompt(length: int) -> list[int]:
    """For a preset, whose BOS is 2."""
    return [2, *random.choices(_TOKEN_IDS, k=length - 1)]


def make_conversations(workload: Workload) -> list[Conversation]:
    """A file with too few lines is used again from its start."""
    openings = read_dataset(Path(workload.dataset), workload.api) if workload.dataset else [None]
    return [
        Conversation(workload, str(number), openings[number % len(openings)])
        for number in range(workload.conversations)
    ]


def read_dataset(path: Path, api: Api) -> list[Opening]:
    openings = []
    # Not splitlines, which also cuts at characters that JSON allows inside a string.
    for number, line in enumerate(read_user_text(path).split("\n"), 1):
        if line.strip():
            try:
                openings.append(_read_line(line, api))
            except UnicodeEncodeError as error:
                raise ConfigError(f"{path}, line {number}: a lone surrogate is not text") from error
            except (ValueError, RecursionError) as error:
                problem = f"not valid JSON: {error.msg}" if hasattr(error, "msg") else error
                raise ConfigError(f"{path}, line {number}: {problem}") from error
    if not openings:
        raise ConfigError(f"{path} holds no prompts")
    return openings


def _read_line(line: str, api: Api) -> Opening:
    record = json.loads(line)
    if not isinstance(record, dict):
        raise ValueError("each line must be one JSON object")
    prompt, messages, max_tokens = (record.get(key) for key in ("prompt", "messages", "max_tokens"))
    json.dumps([prompt, messages], ensure_ascii=False).encode()
    if max_tokens is not None and not (type(max_tokens) is int and max_tokens > 0):
        raise ValueError(f"max_tokens must be a positive integer, not {max_tokens!r}")
    if _is_list_of(messages, dict):
        return Opening("chat", messages, max_tokens)
    if isinstance(prompt, str) and api == "chat":
        return Opening("chat", [{"role": "user", "content": prompt}], max_tokens)
    if isinstance(prompt, str) or _is_list_of(prompt, int):
        return Opening("completions", prompt, max_tokens)
    raise ValueError('it needs "prompt", as text or token ids, or a list of "messages"')


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and {type(item) for item in value} == {kind}
