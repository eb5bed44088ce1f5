"""What a model costs one device. `plan` and the server's defaults share this arithmetic."""

from dataclasses import dataclass

from griffin_serve.config import RING_UNIT, round_up

_HOST_STATE_SHARE = 0.25  # Of the memory that the weights leave. A host has other work to do too.
_ACCELERATOR_RESERVE = 0.1  # Of its memory, for programs and their temporaries.


@dataclass(frozen=True, kw_only=True)
class Footprint:
    parameters: int  # Those that each token is multiplied by.
    weight_bytes: int
    lookup_bytes: int  # Of an embedding that is not the head too, which a step does not read.
    recurrence_bytes: int
    entry_bytes: int  # One token's keys and values, in all layers.
    entry_flops: int  # To attend to one such token.
    ring_capacity: int

    @property
    def request_bytes(self) -> int:
        return self.state_bytes(self.ring_capacity)

    def filled(self, context: int) -> int:
        return min(context, self.ring_capacity)

    def state_bytes(self, context: int) -> int:
        """The part of a slot that is in use after this many tokens."""
        return self.recurrence_bytes + self.entry_bytes * round_up(self.filled(context), RING_UNIT)

    def state_budget(self, memory_bytes: int, platform: str) -> int:
        if platform == "cpu":
            return int(_HOST_STATE_SHARE * (memory_bytes - self.weight_bytes))
        return int((1 - _ACCELERATOR_RESERVE) * memory_bytes) - self.weight_bytes

    def requests_that_fit(self, memory_bytes: int, platform: str) -> int:
        return max(self.state_budget(memory_bytes, platform) // self.request_bytes, 0)

    def step_seconds(self, rows: int, context: int, bandwidth: float, peak_flops: float) -> float:
        """The Griffin paper's equation 5. Each of its two terms may be bound by compute instead."""
        weights = (self.weight_bytes - self.lookup_bytes) / bandwidth
        products = 2 * rows * self.parameters / peak_flops
        state = self.state_bytes(context) / bandwidth
        attention = self.entry_flops * self.filled(context) / peak_flops
        return max(weights, products) + rows * max(state, attention)
