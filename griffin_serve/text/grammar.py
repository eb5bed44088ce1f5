"""Structured output: which tokens keep a reply valid under a JSON schema, through llguidance."""

import json
import threading
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import llguidance
import numpy as np
from jaxtyping import UInt32

from griffin_serve.errors import EngineError, RequestError
from griffin_serve.text.codec import TextCodec

TokenMask = UInt32[np.ndarray, " words"]  # Bit t % 32 of word t // 32 allows token t.

# These win over a schema's own "x-guidance". Free whitespace would let a reply run for ever, so
# the only kind is one optional space after a separator.
_OPTIONS: Any = {
    "whitespace_flexible": False,
    "whitespace_pattern": None,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "lenient": False,
    "coerce_one_of": False,
}


class Grammar:
    """One reply's place in its schema."""

    def __init__(self, matcher: llguidance.LLMatcher) -> None:
        self._matcher = matcher

    def copy(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy())

    def allowed(self) -> TokenMask:
        return np.frombuffer(self._matcher.compute_bitmask(), np.uint32)

    def advance(self, token: int) -> bool:
        """Returns whether the value is complete."""
        if not self._matcher.consume_token(token) or self._matcher.is_error():
            raise EngineError(f"the schema could not be followed: {_reason(self._matcher)}")
        return self._matcher.is_stopped()


class GrammarCompiler:
    """Any thread may use it. Indexing a vocabulary takes a second, so the first schema does it."""

    def __init__(self, codec: TextCodec, vocab_size: int) -> None:
        self._codec = codec
        self._vocab_size = vocab_size
        self._index: tuple[llguidance.LLTokenizer, set[int]] | None = None
        self._indexing = threading.Lock()

    def compile(self, schema: Mapping[str, Any]) -> Grammar:
        with self._indexing:
            self._index = self._index or _index_vocabulary(self._codec, self._vocab_size)
        index, known_bytes = self._index
        try:
            text = json.dumps(schema, allow_nan=False, ensure_ascii=False)
            if not known_bytes.issuperset(text.encode()):
                raise ValueError("it holds a character that this tokenizer cannot write")
            grammar = llguidance.LLMatcher.grammar_from_json_schema(text, overrides=_OPTIONS)
        except (TypeError, ValueError) as error:
            raise RequestError("response_format", f"the schema is not valid: {error}") from error
        limits = llguidance.LLParserLimits(verbose_errors=False)
        matcher = llguidance.LLMatcher(index, grammar, log_level=0, limits=limits)
        matcher.compute_bitmask()  # The first mask is the slow one, and can find more faults.
        if matcher.is_error() or matcher.get_grammar_warnings():
            problem = f"the schema cannot be enforced: {_reason(matcher)}"
            raise RequestError("response_format", problem)
        return Grammar(matcher)


class _Vocabulary(SimpleNamespace):
    def __call__(self, text: bytes) -> list[int]:
        """llguidance tokenises the text that a schema forces, so that it is split as usual."""
        tokens = self.tokenizer.encode(text.decode())
        if b"".join(self.tokens[token] for token in tokens if token < len(self.tokens)) == text:
            return tokens
        # The text names a control token, or the tokenizer put a space before it.
        return [self.by_piece[bytes([byte])] for byte in text]


def _index_vocabulary(codec: TextCodec, size: int) -> tuple[llguidance.LLTokenizer, set[int]]:
    """The index, and the bytes that have a token of their own."""
    tokenizer = codec.tokenizer
    ends = sorted(token for token in codec.end_tokens or {tokenizer.find("<eos>") or 0})
    pieces = [tokenizer.token_bytes(token) for token in range(size)]
    special = {*tokenizer.special_ids, *ends, *(t for t, piece in enumerate(pieces) if not piece)}
    # llguidance knows a control token by a first byte that UTF-8 never has.
    pieces = [b"\xff<[%d]>" % t if t in special else piece for t, piece in enumerate(pieces)]
    vocabulary = _Vocabulary(
        tokenizer=tokenizer,
        tokens=pieces,
        by_piece={piece: token for token, piece in enumerate(pieces)},
        eos_token_id=ends[0],
        bos_token_id=None,
    )
    index = llguidance.LLTokenizer(llguidance.TokenizerWrapper(vocabulary), eos_token=ends)
    return index, {piece[0] for piece in pieces if len(piece) == 1}


def _reason(matcher: llguidance.LLMatcher) -> str:
    return (matcher.get_error() or "; ".join(matcher.get_grammar_warnings())).split("\n")[0][:300]
