"""A model's conventions for text: how prompts become tokens, and which tokens end a reply."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

from griffin_serve.errors import RequestError
from griffin_serve.text.chat_template import ChatTemplate, Message
from griffin_serve.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]  # What the model reads.
    added: int = 0  # How many leading tokens the caller did not send. They are not echoed.
    text: str | None = None
    field: str = "prompt"  # What to call it in an error.


@dataclass(frozen=True)
class TextCodec:
    tokenizer: Tokenizer
    bos: int | None  # None if the model does not want one.
    end_tokens: frozenset[int]
    chat_template: ChatTemplate | None
    named_tokens: Mapping[str, str]  # The text of "eos_token" and the like, where there is one.

    def prompt(self, source: str | Sequence[int], *, add_bos: bool = True) -> Prompt:
        """Gemma-family models collapse without BOS, so a prompt that lacks it gets it."""
        if isinstance(source, str):
            return self._begin(self._encode(source, "prompt"), add_bos, source, "prompt")
        if not all(issubclass(kind, Integral) for kind in set(map(type, source))):
            raise RequestError("prompt", "must be text or a list of token ids")
        return self._begin(list(map(int, source)), add_bos, None, "prompt")

    def chat_prompt(self, messages: Sequence[Message], *, add_bos: bool = True) -> Prompt:
        if self.chat_template is None:
            raise RequestError(
                "messages",
                "this model has no chat template, as is usual for a base model. "
                "Start the server with --chat-template FILE, or use /v1/completions",
            )
        if not messages or not all(map(_is_message, messages)):
            raise RequestError("messages", "must be one or more, each with a role and text content")
        # A mark goes inside any control token that a message spells. The text on its two sides is
        # tokenised apart, so it stays text and cannot open a turn.
        mark = str(secrets.randbits(128))
        text = self.chat_template.render(
            messages, lambda content: self._control_start.sub(rf"\g<0>{mark}", content)
        )
        parts = text.split(mark)
        tokens = [token for part in parts for token in self._encode(part, "messages")]
        return self._begin(tokens, add_bos, "".join(parts), "messages")

    @cached_property
    def _control_start(self) -> re.Pattern[str]:
        """Matches the first character of a control token's text."""
        control = self.tokenizer.special_ids | self.end_tokens
        names = (self.tokenizer.token_bytes(token).decode(errors="ignore") for token in control)
        choices = "|".join(re.escape(name) for name in names if len(name) > 1)
        return re.compile(f"(?={choices or '(?!)'}).", re.DOTALL)

    def _begin(self, tokens: list[int], add_bos: bool, text: str | None, field: str) -> Prompt:
        added = [self.bos] if add_bos and self.bos is not None and tokens[:1] != [self.bos] else []
        return Prompt(added + tokens, len(added), text, field)

    def _encode(self, text: str, field: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise RequestError(field, "holds a lone surrogate, which is not text") from error
        return self.tokenizer.encode(text)


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(
        isinstance(message.get(key), str) for key in ("role", "content")
    )
