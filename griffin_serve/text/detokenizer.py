"""Tokens to text, one at a time. Plain replies come this way too, so they equal streamed ones."""

import codecs
from collections.abc import Sequence

from griffin_serve.text.tokenizer import Tokenizer


class Detokenizer:
    """Holds back the bytes of a character until its last one arrives."""

    def __init__(self, tokenizer: Tokenizer, *, show_special: bool = False) -> None:
        self._tokenizer = tokenizer
        self._hidden = frozenset() if show_special else tokenizer.special_ids
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token: int) -> str:
        if token in self._hidden:
            return ""
        return self._utf8.decode(self._tokenizer.token_bytes(token))

    def flush(self) -> str:
        return self._utf8.decode(b"", final=True)


class StopStrings:
    """Passes text on until a stop string appears, and holds back what could be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.matched = False

    def push(self, text: str, *, last: bool = False) -> str:
        text = self._held + text
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.matched = True
            return text[: min(starts)]
        safe = len(text) if last else self._first_possible_start(text)
        self._held = text[safe:]
        return text[:safe]

    def _first_possible_start(self, text: str) -> int:
        for start in range(len(text) if self._stops else 0):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return start
        return len(text)
