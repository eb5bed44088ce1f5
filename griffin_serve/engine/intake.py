"""Checks each request before it is submitted, so that a bad one never joins a batch."""

from collections.abc import Collection, Sequence

from griffin_serve.config import EngineConfig
from griffin_serve.engine.request import Request, SamplingParams
from griffin_serve.errors import RequestError
from griffin_serve.text.codec import Prompt, TextCodec
from griffin_serve.text.grammar import GrammarCompiler


class Intake:
    """Any thread may use it."""

    def __init__(
        self, codec: TextCodec, vocab_size: int, max_model_len: int | None, settings: EngineConfig
    ) -> None:
        self.codec = codec
        self.vocab_size = vocab_size
        self.max_model_len = max_model_len
        self.max_prompt_tokens = settings.max_prompt_tokens
        self._max_output_tokens = settings.max_output_tokens
        self._grammars = GrammarCompiler(codec, vocab_size)

    def prepare(
        self, prompts: Sequence[Prompt], params: SamplingParams, n: int = 1
    ) -> list[Request]:
        """One group: `n` requests for each prompt."""
        self.check_tokens("stop_token_ids", params.stop_token_ids)
        self.check_tokens("logit_bias", params.logit_bias.keys())
        limits = [self._check_prompt(prompt, params) for prompt in prompts]
        schema, group = params.json_schema, object()
        grammar = None if schema is None else self._grammars.compile(schema)
        return [
            Request(prompt, params, max_tokens, grammar, group, sibling)
            for prompt, max_tokens in zip(prompts, limits, strict=True)
            for sibling in range(n)
        ]

    def check_tokens(self, field: str, tokens: Collection[int]) -> None:
        for token in (min(tokens), max(tokens)) if len(tokens) else ():
            if not 0 <= token < self.vocab_size:
                limit = f"the model's ids are 0 to {self.vocab_size - 1}"
                raise RequestError(field, f"token id {token} is out of range; {limit}")

    def _check_prompt(self, prompt: Prompt, params: SamplingParams) -> int:
        """Returns the most tokens that its reply may have."""
        length, asked = len(prompt.tokens), params.max_tokens
        if not length:
            raise RequestError(prompt.field, "is empty, and no BOS token was added")
        if length > self.max_prompt_tokens:
            limit = f"--max-prompt-tokens is {self.max_prompt_tokens}"
            raise RequestError(prompt.field, f"{length} tokens are too many; {limit}")
        self.check_tokens(prompt.field, prompt.tokens)

        room, limit = self._max_output_tokens, f"--max-output-tokens is {self._max_output_tokens}"
        if self.max_model_len is not None and self.max_model_len - length < room:
            room, limit = self.max_model_len - length, f"--max-model-len is {self.max_model_len}"
        if room < (0 if asked == 0 else 1):
            raise RequestError(prompt.field, f"{length} tokens leave no room for a reply; {limit}")
        for field, count in (("max_tokens", asked), ("min_tokens", params.min_tokens)):
            if count is not None and count > room:
                raise RequestError(field, f"{count} do not fit after {length} tokens; {limit}")
        return room if asked is None else asked
