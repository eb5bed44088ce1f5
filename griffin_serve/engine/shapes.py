"""The closed set of batch shapes. Each is compiled at start-up, and no other is ever run."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_SHORTEST_CHUNK = 16
# Prompt positions that are scored at a time. A whole chunk's logits would take gigabytes.
SCORING_ROWS = 32


class BatchShape(NamedTuple):
    rows: int
    length: int


@dataclass(frozen=True)
class Shapes:
    """Each size is the one before it times a growth factor, which trades padding for start-up time.

    Prefill can afford a larger factor: the CPU kernel skips padding, and an accelerator is bound
    by reading the weights at the smaller sizes.
    """

    slots: int
    prefill_tokens: int
    decode_growth: int = 2
    prefill_growth: int = 4

    @cached_property
    def decode(self) -> list[BatchShape]:
        sizes = [1]
        while sizes[-1] < self.slots:
            sizes.append(min(sizes[-1] * self.decode_growth, self.slots))
        return [BatchShape(rows, 1) for rows in sizes]

    @cached_property
    def prefill(self) -> list[BatchShape]:
        """Smallest first."""
        lengths = [self.prefill_tokens]
        while lengths[-1] // self.prefill_growth >= _SHORTEST_CHUNK:
            lengths.append(lengths[-1] // self.prefill_growth)
        shapes = [
            BatchShape(rows, length)
            for rows in (self.prefill_growth**power for power in range(len(lengths)))
            for length in lengths
            if rows <= self.slots and rows * length <= self.prefill_tokens
        ]
        return sorted(shapes, key=lambda shape: (shape.rows * shape.length, shape.rows))

    @cached_property
    def sampling_rows(self) -> list[int]:
        return sorted({shape.rows for shape in self.decode + self.prefill} | {SCORING_ROWS})

    def fit_decode(self, rows: int) -> BatchShape:
        return next(shape for shape in self.decode if shape.rows >= rows)

    def fit_prefill(self, rows: int, length: int) -> BatchShape | None:
        return next((s for s in self.prefill if s.rows >= rows and s.length >= length), None)
