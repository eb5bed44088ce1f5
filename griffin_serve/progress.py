"""Progress bars for start-up."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")


def track(items: Iterable[Item], label: str, sizes: Sequence[int]) -> Iterator[Item]:
    """Yield the items. A log file gets one line at the end instead of an animation."""
    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(label, total=sum(sizes))
        for item, size in zip(items, sizes, strict=True):
            progress.advance(task, size)
            yield item
