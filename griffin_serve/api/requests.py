"""The request bodies. Types are checked here, and ranges in `SamplingParams`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from griffin_serve.engine.request import MAX_TOP_LOGPROBS, SamplingParams
from griffin_serve.errors import RequestError
from griffin_serve.text.chat_template import Message


def _one_message(message: str) -> WrapValidator:
    """pydantic reports a union once for each member, which helps nobody."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError(message) from None

    return WrapValidator(validate)


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, body: Any) -> Any:
        """Null means the default. 12.0 means 12, since many clients have one kind of number."""
        if not isinstance(body, dict):
            return body
        return {
            key: int(value) if isinstance(value, float) and value.is_integer() else value
            for key, value in body.items()
            if value is not None
        }


class StreamOptions(_Body):
    include_usage: bool = False


class GenerationBody(_Body):
    """What the two routes share. Unknown fields are ignored."""

    # Known fields that would change the answer but are not implemented, with their harmless values.
    UNSUPPORTED: ClassVar[dict[str, list[Any]]] = {
        "n": [1],
        "best_of": [1],
        "suffix": [""],
        "presence_penalty": [0],
        "frequency_penalty": [0],
        "repetition_penalty": [1],
        "min_p": [0],
        "min_tokens": [0],
        "logit_bias": [{}],
        "tools": [[]],
        "functions": [[]],
        "response_format": [{"type": "text"}],
    }

    model: str | None = None
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    seed: int | None = None
    stop: Annotated[str | list[str], _one_message("must be a string or a list of strings")] = []
    stop_token_ids: list[int] = []
    ignore_eos: bool = False
    add_special_tokens: bool = True
    return_token_ids: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def _sampling(self, **by_route: Any) -> SamplingParams:
        for name, value in (self.model_extra or {}).items():
            if name in self.UNSUPPORTED and value not in self.UNSUPPORTED[name]:
                raise RequestError(name, "is not supported by this server; leave it out")
        shared = {"temperature", "top_p", "top_k", "seed", "stop", "stop_token_ids", "ignore_eos"}
        return SamplingParams(**{name: getattr(self, name) for name in shared}, **by_route)


class CompletionBody(GenerationBody):
    prompt: Annotated[
        str | list[int] | list[str | list[int]],
        _one_message("must be text, a list of token ids, or a list of either"),
    ]
    max_tokens: int = 16
    echo: bool = False
    logprobs: int | None = None

    def prompts(self) -> list[str | list[int]]:
        prompt: Any = self.prompt
        is_one = isinstance(prompt, str) or not prompt or isinstance(prompt[0], int)
        return [prompt] if is_one else prompt

    def sampling(self) -> SamplingParams:
        return self._sampling(
            max_tokens=self.max_tokens,
            logprobs=self.logprobs,
            prompt_logprobs=self.echo and self.logprobs is not None,
        )


class TextPart(_Body):
    type: Literal["text"]
    text: str


class ChatMessage(_Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str | list[TextPart], _one_message("must be text or a list of text parts")]

    def plain(self) -> Message:
        content = self.content
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": content if isinstance(content, str) else "\n".join(p.text for p in content),
        }


class ChatBody(GenerationBody):
    messages: list[ChatMessage] = Field(min_length=1)
    max_tokens: int | None = None
    max_completion_tokens: int | None = Field(None, ge=0)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_TOP_LOGPROBS)

    def sampling(self) -> SamplingParams:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs", "needs logprobs to be true")
        newer = self.max_completion_tokens
        return self._sampling(
            max_tokens=self.max_tokens if newer is None else newer,
            logprobs=self.top_logprobs if self.logprobs else None,
        )
