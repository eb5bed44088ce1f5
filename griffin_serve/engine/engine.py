"""The engine: submit, abort and step, all from one thread."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from griffin_serve.engine.reply import Reply
from griffin_serve.engine.request import Request, SamplingParams, ScoredToken, Update
from griffin_serve.engine.scheduler import Batch, Scheduler
from griffin_serve.errors import RequestError
from griffin_serve.text.codec import Prompt, TextCodec

# Where a request with no `max_tokens` ends. A recurrent model has no limit of its own.
DEFAULT_OUTPUT_LIMIT = 32_768


class RowResult(NamedTuple):
    token: ScoredToken | None
    prompt_scores: Sequence[ScoredToken] = ()


# Waits for a model call, and returns a result for each of its rows.
Collect = Callable[[], list[RowResult]]


class Launcher(Protocol):
    """What the engine needs of a runner."""

    def launch(self, batch: Batch) -> Collect:
        """Start a model call, without waiting for it or for those before it."""


class Engine:
    def __init__(
        self,
        runner: Launcher,
        scheduler: Scheduler,
        codec: TextCodec,
        vocab_size: int,
        max_model_len: int | None,
    ) -> None:
        self.scheduler = scheduler
        self.codec = codec
        self.vocab_size = vocab_size
        self.max_model_len = max_model_len
        self._runner = runner
        self._replies: dict[Request, Reply] = {}
        self._in_flight: deque[tuple[Batch, Collect]] = deque()

    @property
    def has_work(self) -> bool:
        return bool(self._replies or self._in_flight)

    def prepare(self, prompt: Prompt, params: SamplingParams) -> Request:
        """Check a request, so that a bad one never joins a batch. Any thread may call this."""
        if not prompt.tokens:
            raise RequestError(prompt.field, "is empty, and no BOS token was added")
        for field, tokens in (
            (prompt.field, prompt.tokens),
            ("stop_token_ids", params.stop_token_ids),
        ):
            if outside := [token for token in tokens if not 0 <= token < self.vocab_size]:
                limit = f"the model's ids are 0 to {self.vocab_size - 1}"
                raise RequestError(field, f"token id {outside[0]} is out of range; {limit}")
        return Request(prompt, params, self._output_limit(prompt, params.max_tokens))

    def submit(self, request: Request) -> None:
        self._replies[request] = Reply(request, self.codec)
        self.scheduler.add(request)

    def abort(self, request: Request) -> None:
        """Does nothing to a request that is over."""
        self._replies.pop(request, None)
        self.scheduler.remove(request)

    def step(self) -> list[Update]:
        """Wait for one model call, with the next already queued so that the device never idles."""
        while len(self._in_flight) < 2 and (batches := self.scheduler.plan()):
            self._in_flight.extend((batch, self._runner.launch(batch)) for batch in batches)
        if not self._in_flight:
            return []

        batch, collect = self._in_flight.popleft()
        results = collect()
        now = time.monotonic()
        updates = []
        for row, result in zip(batch.rows, results, strict=True):
            reply = self._replies.get(row.request)
            if reply is None:  # It ended while this call was in flight.
                continue
            reply.add_prompt_scores(result.prompt_scores)
            if row.reaches_reply:
                updates.append(reply.advance(result.token, now))
                if updates[-1].finish_reason:
                    self.abort(row.request)
        return updates

    def _output_limit(self, prompt: Prompt, asked: int | None) -> int:
        if self.max_model_len is None:
            return DEFAULT_OUTPUT_LIMIT if asked is None else asked
        length = len(prompt.tokens)
        room = self.max_model_len - length
        limit = f"--max-model-len is {self.max_model_len}"
        if room < (0 if asked == 0 else 1):
            raise RequestError(prompt.field, f"{length} tokens leave no room for a reply; {limit}")
        if asked is not None and asked > room:
            raise RequestError("max_tokens", f"{asked} do not fit after {length} tokens; {limit}")
        return min(room, DEFAULT_OUTPUT_LIMIT) if asked is None else asked
