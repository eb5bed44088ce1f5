"""A checkpoint's Jinja chat template, run in a sandbox with the names that transformers offers."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from griffin_serve.errors import ConfigError, RequestError

Message = Mapping[str, str]

# Fine-tuning libraries mark the replies with this tag. It changes nothing in the text.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation\b")


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self.source = source
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        helpers = {
            "raise_exception": _refuse,
            "strftime_now": lambda pattern: datetime.now().strftime(pattern),
        }
        source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if 1"), source)
        try:
            self._template = environment.from_string(source, {**special_tokens, **helpers})
        except TemplateSyntaxError as error:
            raise ConfigError(f"chat template, line {error.lineno}: {error.message}") from error

    def render(self, messages: Sequence[Message], escape: Callable[[str], str]) -> str:
        """The prompt for the assistant's next turn. `escape` is applied to each message's text."""
        try:
            return self._render(messages, escape)
        except RequestError:  # Gemma's template has no system role, and wants strict turns.
            return self._render(_in_strict_turns(messages), escape)

    def _render(self, messages: Sequence[Message], escape: Callable[[str], str]) -> str:
        escaped = [{**message, "content": escape(message["content"])} for message in messages]
        try:
            return self._template.render(messages=escaped, add_generation_prompt=True)
        except Exception as error:  # A template is a program, and can raise anything.
            raise RequestError("messages", f"the chat template refused them: {error}") from error


def _in_strict_turns(messages: Sequence[Message]) -> list[Message]:
    """User and assistant in turn, from the user. A system message counts as the user's."""

    def speaker(message: Message) -> str:
        return "user" if message["role"] in ("system", "developer") else message["role"]

    turns: list[Message] = [
        {"role": role, "content": "\n\n".join(message["content"] for message in run)}
        for role, run in groupby(messages, speaker)
    ]
    return turns if turns[0]["role"] == "user" else [{"role": "user", "content": ""}, *turns]


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which models were not trained on."""
    return json.dumps(value, **{"ensure_ascii": False, **options})
