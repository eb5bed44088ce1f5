"""From each request's record to a load test's figures. Times are in seconds."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Record = dict[str, Any]


class Targets(NamedTuple):
    """A request counts towards goodput if it meets each one that is set."""

    time_to_first_token: float | None = None
    time_per_output_token: float | None = None
    end_to_end: float | None = None


def latencies(request: Record) -> dict[str, list[float]]:
    times, later_tokens = request["chunk_seconds"], request["output_tokens"] - 1
    has_pace = len(times) > 1 and later_tokens > 0
    return {
        "time_to_first_token": times[:1],
        "inter_token": np.diff(times).tolist(),
        "time_per_output_token": [(times[-1] - times[0]) / later_tokens] if has_pace else [],
        "end_to_end": [request["seconds"]],
    }


def pooled_latencies(requests: Sequence[Record]) -> dict[str, list[float]]:
    """Of the requests that succeeded."""
    pooled: dict[str, list[float]] = {}
    for request in requests:
        for name, values in () if request["error"] else latencies(request).items():
            if values:
                pooled.setdefault(name, []).extend(values)
    return pooled


def summarise(requests: Sequence[Record], targets: Targets) -> dict[str, Any]:
    seconds = max(request["planned_at"] + request["seconds"] for request in requests)
    succeeded = [request for request in requests if not request["error"]]
    limits = {name: limit for name, limit in targets._asdict().items() if limit is not None}

    def is_good(request: Record) -> bool:
        own = latencies(request)
        return all(value <= limit for name, limit in limits.items() for value in own[name])

    totals = {
        name: sum(request[name] for request in succeeded)
        for name in ("prompt_tokens", "cached_tokens", "output_tokens")
    }
    return {
        "seconds": seconds,
        "succeeded": len(succeeded),
        "failed": len(requests) - len(succeeded),
        "errors": dict(Counter(request["error"] for request in requests if request["error"])),
        **totals,
        "requests_per_second": len(succeeded) / seconds,
        "output_tokens_per_second": totals["output_tokens"] / seconds,
        "good_requests_per_second": sum(map(is_good, succeeded)) / seconds if limits else None,
        "latency": {
            name: {"mean": float(np.mean(values))}
            | {f"p{rank}": float(np.percentile(values, rank)) for rank in (50, 90, 99)}
            for name, values in pooled_latencies(requests).items()
        },
    }
