"""Write a request's updates as OpenAI choices: all at once, or one at a time for a stream."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from griffin_serve.api.requests import GenerationBody
from griffin_serve.api.responses import (
    AssistantMessage,
    ChatChoice,
    ChatLogprobs,
    ChosenTokenLogprob,
    TextChoice,
    TextLogprobs,
    TokenLogprob,
)
from griffin_serve.engine.request import Request, ScoredToken, Update
from griffin_serve.text.detokenizer import Detokenizer
from griffin_serve.text.tokenizer import Tokenizer


class ChoiceWriter(ABC):
    ID_PREFIX: ClassVar[str]
    OBJECT: ClassVar[str]
    CHUNK_OBJECT: ClassVar[str]

    def __init__(
        self, index: int, request: Request, body: GenerationBody, tokenizer: Tokenizer
    ) -> None:
        self.request = request
        self._index = index
        self._body = body
        self._tokenizer = tokenizer
        self._is_first = True

    def needs_only_text(self, update: Update) -> bool:
        """Whether this update's choice would differ from the last such one in its text alone."""
        has_extras = self._body.return_token_ids or self.request.params.logprobs is not None
        return not (self._is_first or update.finish_reason or has_extras)

    def write(self, updates: Sequence[Update]) -> TextChoice | ChatChoice:
        tokens = [update.token for update in updates if update.token]
        common: dict[str, Any] = {"index": self._index, "finish_reason": updates[-1].finish_reason}
        if self._body.return_token_ids:
            common["token_ids"] = [token.token_id for token in tokens]
            if self._is_first:
                common["prompt_token_ids"] = self.request.prompt.tokens
        text = "".join(update.text for update in updates)
        choice = self._choice(text, tokens, updates[0].prompt_scores, common)
        self._is_first = False
        return choice

    @abstractmethod
    def _choice(
        self,
        text: str,
        tokens: list[ScoredToken],
        prompt_scores: Sequence[ScoredToken],
        common: dict[str, Any],
    ) -> TextChoice | ChatChoice: ...

    def _name(self, token: int) -> str:
        """Part of a character is named by its bytes, as OpenAI does."""
        piece = self._tokenizer.token_bytes(token)
        try:
            return piece.decode() or f"token_id:{token}"
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


class TextWriter(ChoiceWriter):
    ID_PREFIX = "cmpl"
    OBJECT = CHUNK_OBJECT = "text_completion"

    def __init__(
        self, index: int, request: Request, body: GenerationBody, tokenizer: Tokenizer, echo: bool
    ) -> None:
        super().__init__(index, request, body, tokenizer)
        self._echo = echo
        self._offset = 0
        self._reply_text = Detokenizer(tokenizer)  # For offsets: updates hold text back.

    def _choice(
        self,
        text: str,
        tokens: list[ScoredToken],
        prompt_scores: Sequence[ScoredToken],
        common: dict[str, Any],
    ) -> TextChoice:
        logprobs = None
        if self.request.params.logprobs is not None:
            logprobs = TextLogprobs(tokens=[], token_logprobs=[], top_logprobs=[], text_offset=[])
        if self._echo and self._is_first:
            text = self._echo_prompt(prompt_scores, logprobs) + text
        if logprobs:
            for token in tokens:
                self._add(logprobs, token.token_id, token, self._reply_text.push(token.token_id))
        return TextChoice(text=text, logprobs=logprobs, **common)

    def _echo_prompt(self, scores: Sequence[ScoredToken], logprobs: TextLogprobs | None) -> str:
        prompt = self.request.prompt
        if prompt.text is not None and not logprobs:
            return prompt.text
        sent = prompt.tokens[prompt.added :]
        detokenizer = Detokenizer(self._tokenizer, show_special=True)
        pieces = [detokenizer.push(token) for token in sent]
        if logprobs and sent:
            # Clients expect no score for the first token, even when an added BOS gave it one.
            for token, score, piece in zip(
                sent, [None, *scores[prompt.added :]], pieces, strict=True
            ):
                self._add(logprobs, token, score, piece)
        text = "".join(pieces) + detokenizer.flush() if prompt.text is None else prompt.text
        self._offset = len(text)
        return text

    def _add(
        self, logprobs: TextLogprobs, token: int, score: ScoredToken | None, piece: str
    ) -> None:
        top: dict[str, float] | None = None
        if score:
            top = {}
            # The chosen token is always listed. Of two tokens with one name, the likelier stays.
            for candidate, logprob in (score.top_logprobs | {token: score.logprob}).items():
                top.setdefault(self._name(candidate), logprob)
        logprobs.tokens.append(self._name(token))
        logprobs.token_logprobs.append(score.logprob if score else None)
        logprobs.top_logprobs.append(top)
        logprobs.text_offset.append(self._offset)
        self._offset += len(piece)


class ChatWriter(ChoiceWriter):
    ID_PREFIX = "chatcmpl"
    OBJECT = "chat.completion"
    CHUNK_OBJECT = "chat.completion.chunk"

    def _choice(
        self,
        text: str,
        tokens: list[ScoredToken],
        prompt_scores: Sequence[ScoredToken],
        common: dict[str, Any],
    ) -> ChatChoice:
        # The role rides with the first token: load testers time the first chunk as that token.
        message = AssistantMessage(content=text)
        if self._is_first:
            message.role = "assistant"
        common["delta" if self._body.stream else "message"] = message
        logprobs = None
        if self.request.params.logprobs is not None:
            logprobs = ChatLogprobs(content=[self._chosen(token) for token in tokens])
        return ChatChoice(logprobs=logprobs, **common)

    def _chosen(self, token: ScoredToken) -> ChosenTokenLogprob:
        top = [TokenLogprob(**self._describe(*pair)) for pair in token.top_logprobs.items()]
        return ChosenTokenLogprob(**self._describe(token.token_id, token.logprob), top_logprobs=top)

    def _describe(self, token: int, logprob: float) -> dict[str, Any]:
        piece = list(self._tokenizer.token_bytes(token))
        return {"token": self._name(token), "logprob": logprob, "bytes": piece}
