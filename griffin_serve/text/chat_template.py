"""A checkpoint's Jinja chat template, run in a sandbox with the names that transformers offers."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from griffin_serve.errors import ConfigError, RequestError

Message = Mapping[str, str]

# Fine-tuning libraries mark the replies with this tag. It changes nothing in the text.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation\b")


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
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

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt for the assistant's next turn."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=True)
        except (TemplateError, TypeError) as error:
            if folded := _fold_system_message(messages):  # Gemma's template has no system role.
                return self.render(folded)
            raise RequestError("messages", f"the chat template refused them: {error}") from error


def _fold_system_message(messages: Sequence[Message]) -> list[Message] | None:
    if [message["role"] for message in messages[:2]] != ["system", "user"]:
        return None
    system, user, *rest = messages
    return [{**user, "content": f"{system['content']}\n\n{user['content']}"}, *rest]


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which models were not trained on."""
    return json.dumps(value, **{"ensure_ascii": False, **options})
