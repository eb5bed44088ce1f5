"""Progress bars."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def counter(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields a function that advances the bar. A log file gets one line, not an animation."""
    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda amount=1: progress.advance(task, amount)


def track(items: Iterable[Item], label: str, sizes: Sequence[int]) -> Iterator[Item]:
    with counter(label, sum(sizes)) as advance:
        for item, size in zip(items, sizes, strict=True):
            advance(size)
            yield item


def map_in_threads(
    work: Callable[[Item], Result], sizes: Mapping[Item, int], threads: int, label: str
) -> dict[Item, Result]:
    """Each item's result. Its size is its share of the bar."""
    pool = ThreadPoolExecutor(threads)
    try:
        results = track(pool.map(work, sizes), label, list(sizes.values()))
        return dict(zip(sizes, results, strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest.
