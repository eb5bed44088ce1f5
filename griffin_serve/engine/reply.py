"""One request's output so far: turns tokens into updates, and decides when it is over."""

import math
from collections.abc import Sequence

from griffin_serve.engine.request import FinishReason, Request, ScoredToken, Update
from griffin_serve.text.codec import TextCodec
from griffin_serve.text.detokenizer import Detokenizer, StopStrings


class Reply:
    def __init__(self, request: Request, codec: TextCodec) -> None:
        params = request.params
        self._request = request
        self._end_tokens = {
            *params.stop_token_ids,
            *(() if params.ignore_eos else codec.end_tokens),
        }
        self._detokenizer = Detokenizer(codec.tokenizer)
        self._stops = StopStrings(params.stop)
        self._prompt_scores: list[ScoredToken] = []
        self._length = 0

    def add_prompt_scores(self, scores: Sequence[ScoredToken]) -> None:
        self._prompt_scores += scores

    def advance(self, token: ScoredToken | None, now: float) -> Update:
        """`token` is None for a request that asked for no tokens."""
        prompt_scores, self._prompt_scores = self._prompt_scores, []
        scores = [*prompt_scores, token] if token else prompt_scores
        if not all(math.isfinite(score.logprob) for score in scores):
            error = "the model's logits are not finite"
            return Update(self._request, now, finish_reason="error", error=error)
        if token is None:
            return Update(self._request, now, prompt_scores=prompt_scores, finish_reason="length")
        text, finish_reason = self._read(token.token_id)
        return Update(self._request, now, text, token, prompt_scores, finish_reason)

    def _read(self, token: int) -> tuple[str, FinishReason | None]:
        self._length += 1
        is_end = token in self._end_tokens
        is_last = is_end or self._length == self._request.max_tokens
        text = "" if is_end else self._detokenizer.push(token)
        if is_last:
            text += self._detokenizer.flush()
        text = self._stops.push(text, last=is_last)
        if is_end or self._stops.matched:
            return text, "stop"
        return text, "length" if is_last else None
