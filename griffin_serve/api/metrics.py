"""Prometheus metrics under vLLM's names, which routers and dashboards already know."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from griffin_serve.engine.request import Request, Update
from griffin_serve.engine.scheduler import Scheduler

# From a step of the demo to a long reply of the 9B on a CPU.
_SECONDS = [step * 10**power / 1000 for power in range(6) for step in (1, 2, 3, 5, 7.5)]


class Metrics:
    """The engine stamps the times. The histograms are filled here, off its thread."""

    def __init__(self, scheduler: Scheduler, model: str, prefix: str) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["model_name"]

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            Gauge(prefix + name, meaning, labels, registry=registry).labels(model).set_function(
                read
            )

        def counter(name: str, meaning: str) -> Counter:
            return Counter(prefix + name, meaning, labels, registry=registry).labels(model)

        def seconds(name: str, meaning: str) -> Histogram:
            family = Histogram(prefix + name, meaning, labels, registry=registry, buckets=_SECONDS)
            return family.labels(model)

        slots = scheduler.shapes.slots
        gauge("num_requests_running", "Requests that hold a slot.", lambda: scheduler.running)
        gauge("num_requests_waiting", "Requests that wait for a slot.", lambda: scheduler.waiting)
        gauge(
            "kv_cache_usage_perc",
            "Share of slots in use, 0 to 1.",
            lambda: scheduler.running / slots,
        )
        cache = scheduler.reuse.cache
        gauge("prefix_cache_bytes", "Bytes of snapshots.", lambda: cache.used_bytes)
        gauge("prefix_cache_capacity_bytes", "The limit on those.", lambda: cache.capacity_bytes)
        gauge("prefix_cache_snapshots", "Snapshots kept.", lambda: len(cache))
        self._uses_cache = cache.capacity_bytes > 0
        self._cache_queries = counter("prefix_cache_queries", "Prompt tokens that were looked up.")
        self._cache_hits = counter("prefix_cache_hits", "Prompt tokens that a snapshot held.")
        self._failures = counter("request_failure", "Requests that the engine could not finish.")
        self.rejections = counter("request_rejected", "HTTP requests that met a full queue.")
        self._prompt_tokens = counter("prompt_tokens", "Tokens of prompts, cached ones included.")
        self._generation_tokens = counter("generation_tokens", "Tokens generated.")
        self._queue_time = seconds("request_queue_time_seconds", "From arrival to a slot.")
        self._first_token = seconds("time_to_first_token_seconds", "From arrival to first token.")
        self._inter_token = seconds("inter_token_latency_seconds", "Between a reply's tokens.")
        self._end_to_end = seconds("e2e_request_latency_seconds", "From arrival to last token.")
        successes = Counter(
            f"{prefix}request_success",
            "Requests that ran to their end.",
            [*labels, "finished_reason"],
            registry=registry,
        )
        self._successes = {why: successes.labels(model, why) for why in ("stop", "length")}
        self._previous_update: WeakKeyDictionary[Request, float] = WeakKeyDictionary()

    def observe(self, update: Update) -> None:
        if update.error:
            self._failures.inc()
            return
        request = update.request
        previous = self._previous_update.get(request)
        self._previous_update[request] = update.at
        if previous is None:
            self._prompt_tokens.inc(len(request.prompt.tokens))
            self._cache_queries.inc(len(request.prompt.tokens) * self._uses_cache)
            self._cache_hits.inc(request.cached_tokens)
            self._queue_time.observe((request.admitted_at or update.at) - request.arrived_at)
        if update.token:
            self._generation_tokens.inc()
            if previous is None:
                self._first_token.observe(update.at - request.arrived_at)
            else:
                self._inter_token.observe(update.at - previous)
        if update.finish_reason:
            self._end_to_end.observe(update.at - request.arrived_at)
            self._successes[update.finish_reason].inc()
