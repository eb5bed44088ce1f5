"""One request's output so far: turns tokens into updates, and decides when it is over."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from griffin_serve.config import round_up
from griffin_serve.engine.request import FinishReason, PromptScores, Request, ScoredToken, Update
from griffin_serve.errors import EngineError
from griffin_serve.text.codec import TextCodec
from griffin_serve.text.detokenizer import Detokenizer, StopStrings
from griffin_serve.text.grammar import TokenMask

FREEZING_TOKENS = 8  # End tokens that the device knows. Only the host notices any more.
NOT_FINITE = "the model's logits are not finite"


class Reply:
    def __init__(self, request: Request, codec: TextCodec, vocab_size: int) -> None:
        params = request.params
        self.request = request
        self.tokens: list[int] = []
        self.prompt_scores = PromptScores(params.logprobs or 0, [])
        own_ends = () if params.ignore_eos else sorted(codec.end_tokens)
        ends = [token for token in (*own_ends, *params.stop_token_ids) if token < vocab_size]
        # After one of these the device leaves the slot as it is, though another step was launched.
        self.freezing_tokens = ends[:FREEZING_TOKENS]
        self._end_tokens = set(ends)
        self._vocab_size = vocab_size
        self._grammar = request.grammar.copy() if request.grammar else None
        self._detokenizer = Detokenizer(codec.tokenizer)
        self._stops = StopStrings(params.stop)

    def allowed(self) -> TokenMask | None:
        """None if any token may come next."""
        if self._grammar:
            return self._grammar.allowed()
        return self._all_but_the_ends if len(self.tokens) < self.request.params.min_tokens else None

    @cached_property
    def _all_but_the_ends(self) -> TokenMask:
        allowed = np.ones(round_up(self._vocab_size, 32), bool)
        allowed[list(self._end_tokens)] = False
        return np.packbits(allowed, bitorder="little").view(np.uint32)

    def readable_tokens(self) -> list[int]:
        """The most that the slot can have read."""
        is_frozen = bool(self.tokens) and self.tokens[-1] in self.freezing_tokens
        return self.request.prompt.tokens + self.tokens[: len(self.tokens) - is_frozen]

    def resume_scores(self, kept: PromptScores) -> None:
        top = self.prompt_scores.top
        fewer = [
            replace(s, top_logprobs=dict(list(s.top_logprobs.items())[:top])) for s in kept.tokens
        ]
        self.add_scores(fewer, kept.hidden)

    def add_scores(self, scores: Sequence[ScoredToken], hidden: Any) -> None:
        self.prompt_scores.tokens.extend(scores)
        self.prompt_scores = self.prompt_scores._replace(hidden=hidden)

    def advance(self, token: ScoredToken | None, now: float) -> Update:
        """`token` is None for a request that asked for no tokens."""
        prompt_scores = [] if self.tokens else self.prompt_scores.tokens
        for score in (*prompt_scores, token):
            if score and not math.isfinite(score.logprob):
                raise EngineError(NOT_FINITE)
        if token is None:
            return Update(self.request, now, prompt_scores=prompt_scores, finish_reason="length")
        text, finish_reason = self._read(token.token_id)
        is_first = len(self.tokens) == 1
        return Update(self.request, now, text, token, prompt_scores, finish_reason, None, is_first)

    def _read(self, token: int) -> tuple[str, FinishReason | None]:
        self.tokens.append(token)
        is_end = token in self._end_tokens
        is_complete = is_end or (self._grammar is not None and self._grammar.advance(token))
        is_last = is_complete or len(self.tokens) == self.request.max_tokens
        text = "" if is_end else self._detokenizer.push(token)
        if is_last:
            text += self._detokenizer.flush()
        if len(self.tokens) > self.request.params.min_tokens:
            text = self._stops.push(text, last=is_last)
        if is_complete or self._stops.matched:
            return text, "stop"
        return text, "length" if is_last else None
