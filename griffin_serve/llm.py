"""The offline interface: the server's engine, driven from the caller's thread."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike, fspath
from typing import cast

from griffin_serve.config import DType, EngineConfig, LoadFormat, ScanChoice
from griffin_serve.engine.request import Request, SamplingParams, ScoredToken, Update
from griffin_serve.errors import EngineError, GriffinError, RequestError
from griffin_serve.text.chat_template import Message
from griffin_serve.text.codec import Prompt

__all__ = ["LLM", "Completion", "GriffinError", "SamplingParams", "ScoredToken"]

PromptSource = str | Sequence[int]
Params = SamplingParams | Sequence[SamplingParams] | None


@dataclass(frozen=True, kw_only=True)
class Completion:
    text: str
    token_ids: list[int]
    finish_reason: str  # "stop" or "length"
    prompt_token_ids: list[int]  # As the model read them, with BOS.
    # How many of those came from a snapshot. It does not make two results differ.
    cached_tokens: int = field(compare=False)
    logprobs: list[ScoredToken] | None
    prompt_logprobs: list[ScoredToken] | None  # For each prompt token after the first.


class LLM:
    """Loads a model and compiles its programs. The arguments are `serve`'s flags."""

    def __init__(
        self,
        model: str | PathLike[str] | None = None,
        *,
        dtype: DType = "auto",
        quantization: str | None = None,
        load_format: LoadFormat = "auto",
        scan: ScanChoice = "auto",
        max_num_seqs: int | None = None,
        max_num_batched_tokens: int | None = None,
        max_model_len: int | None = None,
        attention_window: int | None = None,
        chat_template: str | None = None,
        tensor_parallel_size: int = 1,
        enable_prefix_caching: bool = True,
        prefix_cache_size: int | None = None,
        max_prompt_tokens: int = EngineConfig.max_prompt_tokens,
        max_output_tokens: int = EngineConfig.max_output_tokens,
    ) -> None:
        from griffin_serve.engine.startup import start_engine  # `import griffin_serve` stays quick.

        settings = EngineConfig(
            model=None if model is None else fspath(model),
            dtype=dtype,
            quantization=quantization,
            load_format=load_format,
            scan=scan,
            max_num_seqs=max_num_seqs,
            max_num_batched_tokens=max_num_batched_tokens,
            max_model_len=max_model_len,
            attention_window=attention_window,
            chat_template=chat_template,
            tensor_parallel_size=tensor_parallel_size,
            enable_prefix_caching=enable_prefix_caching,
            prefix_cache_size=prefix_cache_size,
            max_prompt_tokens=max_prompt_tokens,
            max_output_tokens=max_output_tokens,
        )
        self._engine = start_engine(settings)
        self._codec = self._engine.intake.codec
        self._one_caller = threading.Lock()

    def generate(
        self, prompts: PromptSource | Sequence[PromptSource], sampling_params: Params = None
    ) -> list[Completion]:
        """Continue one prompt or many, each text or token ids. The results keep their order."""
        is_one = isinstance(prompts, str) or (len(prompts) > 0 and isinstance(prompts[0], Integral))
        sources = cast(Sequence[PromptSource], [prompts] if is_one else prompts)
        return self._run([self._codec.prompt(one) for one in sources], sampling_params)

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: Params = None,
    ) -> list[Completion]:
        """Answer one conversation or many, each a list of {"role": ..., "content": ...}."""
        is_one = len(messages) > 0 and not isinstance(messages[0], list | tuple)
        chats = cast(Sequence[Sequence[Message]], [messages] if is_one else messages)
        return self._run([self._codec.chat_prompt(one) for one in chats], sampling_params)

    def _run(self, prompts: list[Prompt], params: Params) -> list[Completion]:
        if not isinstance(params, Sequence):
            params = [params or SamplingParams()] * len(prompts)
        if len(params) != len(prompts):
            raise RequestError("sampling_params", f"{len(params)} given for {len(prompts)} prompts")
        engine = self._engine
        updates: dict[Request, list[Update]] = {
            engine.intake.prepare([prompt], own)[0]: []
            for prompt, own in zip(prompts, params, strict=True)
        }
        with self._one_caller:
            try:
                for request in updates:
                    engine.submit(request)
                while engine.has_work:
                    for update in engine.step():
                        if update.error:
                            raise EngineError(update.error)
                        updates[update.request].append(update)
            finally:  # After an error or Ctrl-C, nothing stays behind for the next call.
                for request in updates:
                    engine.abort(request)
        return [_complete(request, received) for request, received in updates.items()]


def _complete(request: Request, updates: list[Update]) -> Completion:
    tokens = [update.token for update in updates if update.token]
    params = request.params
    return Completion(
        text="".join(update.text for update in updates),
        token_ids=[token.token_id for token in tokens],
        finish_reason=str(updates[-1].finish_reason),
        prompt_token_ids=request.prompt.tokens,
        cached_tokens=request.cached_tokens,
        logprobs=None if params.logprobs is None else tokens,
        prompt_logprobs=list(updates[0].prompt_scores) if params.prompt_logprobs else None,
    )
