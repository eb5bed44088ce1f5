"""A worker reads the name of a measure, and answers with its tokens a second."""

import sys
import time
from collections.abc import Callable, Mapping

PREFILL_TOKENS = 512
STREAMS = 32


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def answer(measures: Mapping[str, Callable[[], float]]) -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        print(measures[line.strip()](), flush=True)
