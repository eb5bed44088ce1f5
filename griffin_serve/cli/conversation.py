"""The terminal's chat loop."""

import asyncio
import contextlib
import json
import re
import sys
import uuid
from typing import Any

from griffin_serve.bench.client import Client, Outcome

_HELP = (
    "/regenerate answers again, /clear starts again, /set NAME VALUE changes a sampling field, and "
    "/quit or Ctrl-D leaves. Ctrl-C stops a reply."
)
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)  # A model's text must not drive the terminal.


def converse(
    url: str, api_key: str | None, model: str | None, system: str | None, settings: dict[str, Any]
) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  It gives `input` editing and history.
    settings = settings | {"model": model or asyncio.run(_served_model(url, api_key))}
    opening = [{"role": "system", "content": system}] if system else []
    turns: list[dict[str, str]] = []
    session_id = uuid.uuid4().hex
    _note(f"Chatting with {settings['model']}. {_HELP}")
    while (line := _read_line()) != "/quit":
        match line.split(maxsplit=2):
            case []:
                continue
            case ["/clear"]:
                turns.clear()
                continue
            case ["/set", name, value]:
                settings[name] = _parse_value(value)
                continue
            case ["/regenerate"] if turns:
                if turns[-1]["role"] == "assistant":
                    turns.pop()
            case [word, *_] if re.fullmatch(r"/[a-z]*", word):
                _note(_HELP)
                continue
            case _:
                turns.append({"role": "user", "content": line})
        if text := _answer(url, api_key, settings | {"messages": opening + turns}, session_id):
            turns.append({"role": "assistant", "content": text})


def _answer(url: str, api_key: str | None, body: dict[str, Any], session_id: str) -> str:
    pieces: list[str] = []

    def show(text: str) -> None:
        pieces.append(text)
        print(_CONTROL.sub("", text), end="", flush=True)

    async def ask() -> Outcome:
        async with Client(url, api_key) as client:
            return await client.stream("chat", body, session_id=session_id, on_text=show)

    try:
        outcome = asyncio.run(ask())
        ending = f"error: {outcome.error}" if outcome.error else _figures(outcome)
    except KeyboardInterrupt:
        ending = "stopped"
    print(flush=True)
    _note(f"[{ending}]")
    return "".join(pieces)


async def _served_model(url: str, api_key: str | None) -> str:
    async with Client(url, api_key) as client:
        return await client.served_model()


def _figures(outcome: Outcome) -> str:
    times = outcome.chunk_times or [outcome.ended_at]
    parts = [f"first token {1000 * (times[0] - outcome.planned_at):.0f} ms"]
    if times[-1] > times[0]:
        parts.append(f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s")
    prompt_tokens = outcome.usage.get("prompt_tokens", "?")
    return ", ".join([*parts, f"{outcome.cached_tokens} of {prompt_tokens} prompt tokens cached"])


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _read_line() -> str:
    try:
        return input("> " if sys.stdin.isatty() else "").strip()
    except EOFError:
        return "/quit"


def _note(text: str) -> None:
    print(_CONTROL.sub("", text), file=sys.stderr, flush=True)
