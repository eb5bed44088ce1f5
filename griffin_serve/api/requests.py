"""The request bodies. Types are checked here, and ranges in `SamplingParams`."""

import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from griffin_serve.config import ServerConfig
from griffin_serve.engine.request import MAX_TOP_LOGPROBS, SamplingParams
from griffin_serve.errors import RequestError
from griffin_serve.text.chat_template import Message

# Otherwise a long list of the wrong things would cost an error object for each.
TokenIds = Annotated[list[int], Field(fail_fast=True)]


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


class _ForModel(_Body):
    model: str | None = None


class StreamOptions(_Body):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class JsonSchema(_Body):
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(_Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def to_schema(self) -> dict[str, Any] | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if self.json_schema is None:
            raise RequestError("response_format.json_schema", "is required with this type")
        return self.json_schema.definition


def check_limit(field: str, count: int, unit: str, flag: str, limit: int) -> None:
    if count > limit:
        raise RequestError(field, f"{count} {unit} are too many; {flag} is {limit}")


class GenerationBody(_ForModel):
    """What the two routes share. Unknown fields are ignored."""

    # Known fields that would change the answer but are not implemented, with their harmless values.
    UNSUPPORTED: ClassVar[dict[str, list[Any]]] = {
        "add_generation_prompt": [True],
        "allowed_token_ids": [],
        "audio": [],
        "bad_words": [[]],
        "best_of": [1],
        "chat_template": [],
        "continue_final_message": [False],
        "function_call": ["none", "auto"],
        "functions": [[]],
        "guided_choice": [],
        "guided_grammar": [],
        "guided_json": [],
        "guided_regex": [],
        "include_stop_str_in_output": [False],
        "modalities": [["text"]],
        "skip_special_tokens": [True],
        "structured_outputs": [],
        "suffix": [""],
        "tool_choice": ["none", "auto"],
        "tools": [[]],
        "truncate_prompt_tokens": [],
        "use_beam_search": [False],
        "web_search_options": [],
    }

    n: int = Field(1, ge=1)
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Annotated[
        dict[Annotated[str, Field(pattern=r"^[0-9]{1,10}$")], float],
        _one_message("must map token ids to numbers"),
    ] = {}
    response_format: ResponseFormat = ResponseFormat(type="text")
    seed: int | None = None
    min_tokens: int = 0
    stop: Annotated[
        str | Annotated[list[str], Field(fail_fast=True)],
        _one_message("must be a string or a list of strings"),
    ] = []
    stop_token_ids: TokenIds = []
    ignore_eos: bool = False
    cache_salt: str | None = None
    add_special_tokens: bool = True
    return_token_ids: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def _sampling(self, limits: ServerConfig, **by_route: Any) -> SamplingParams:
        for name, value in (self.model_extra or {}).items():
            if name in self.UNSUPPORTED and value not in self.UNSUPPORTED[name]:
                raise RequestError(name, "is not supported by this server; leave it out")
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        longest, schema = max(map(len, stops), default=0), self.response_format.to_schema()
        schema_bytes = len(json.dumps(schema, separators=(",", ":"))) if schema else 0
        check_limit("n", self.n, "replies", "--max-n", limits.max_n)
        check_limit("stop", len(stops), "strings", "--max-stop-strings", limits.max_stop_strings)
        check_limit("stop", longest, "characters", "--max-stop-length", limits.max_stop_length)
        check_limit(
            "response_format", schema_bytes, "bytes", "--max-schema-bytes", limits.max_schema_bytes
        )
        by_route["logit_bias"] = {int(token): bias for token, bias in self.logit_bias.items()}
        shared = {name: getattr(self, name) for name in _SAME_NAMES}
        return SamplingParams(**shared | by_route, json_schema=schema)


_SAME_NAMES = GenerationBody.model_fields.keys() & SamplingParams.__dataclass_fields__.keys()


class CompletionBody(GenerationBody):
    prompt: Annotated[
        str | TokenIds | Annotated[list[str | TokenIds], Field(fail_fast=True)],
        _one_message("must be text, a list of token ids, or a list of either"),
    ]
    max_tokens: int = 16
    echo: bool = False
    logprobs: int | None = None

    def prompts(self) -> list[str | list[int]]:
        prompt: Any = self.prompt
        is_one = isinstance(prompt, str) or not prompt or isinstance(prompt[0], int)
        return [prompt] if is_one else prompt

    def sampling(self, limits: ServerConfig) -> SamplingParams:
        check_limit("prompt", len(self.prompts()), "prompts", "--max-prompts", limits.max_prompts)
        return self._sampling(
            limits,
            max_tokens=self.max_tokens,
            logprobs=self.logprobs,
            prompt_logprobs=self.echo and self.logprobs is not None,
        )


class TextPart(_Body):
    type: Literal["text"]
    text: str


class ChatMessage(_Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        str | Annotated[list[TextPart], Field(fail_fast=True)],
        _one_message("must be text or text parts; images, audio and files are not supported"),
    ]

    @model_validator(mode="before")
    @classmethod
    def _refuse_tools(cls, body: Any) -> Any:
        if isinstance(body, dict) and (
            body.get("role") in ("tool", "function")
            or body.get("tool_calls")
            or body.get("function_call")
        ):
            raise ValueError("tool calls and their results are not supported by this server")
        return body

    def plain(self) -> Message:
        content = self.content
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": content if isinstance(content, str) else "\n".join(p.text for p in content),
        }


class ChatBody(GenerationBody):
    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    max_tokens: int | None = None
    max_completion_tokens: int | None = Field(None, ge=0)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_TOP_LOGPROBS)

    def sampling(self, limits: ServerConfig) -> SamplingParams:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs", "needs logprobs to be true")
        newer = self.max_completion_tokens
        return self._sampling(
            limits,
            max_tokens=self.max_tokens if newer is None else newer,
            logprobs=self.top_logprobs if self.logprobs else None,
        )


class TokenizeBody(_ForModel):
    prompt: str | None = None
    messages: list[ChatMessage] | None = Field(None, min_length=1, fail_fast=True)
    add_special_tokens: bool = True


class DetokenizeBody(_ForModel):
    tokens: TokenIds
