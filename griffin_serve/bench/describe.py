"""What a report says about each kind of result, as tables and plots."""

from typing import Any

import numpy as np

from griffin_serve.bench.report import Curve, Plot, Report, Table
from griffin_serve.bench.results import Result
from griffin_serve.bench.summary import pooled_latencies

_LATENCY_NAMES = {
    "time_to_first_token": "Time to first token",
    "inter_token": "Inter-token",
    "time_per_output_token": "Time per output token",
    "end_to_end": "End to end",
}
_FAMILY_NAMES = {"griffin": "Griffin", "hawk": "Hawk", "mqa": "MQA"}


def describe(result: Result) -> Report:
    report = {"load": _load, "compare": _comparison, "scan": _scans}[result["kind"]](result)
    report.notes.append(
        f"griffin-serve {result['version']}, {result['machine']}, {result['created']}"
    )
    return report


def _load(result: Result) -> Report:
    summary, requests = result["summary"], result["requests"]
    totals = [
        ["Requests that succeeded", summary["succeeded"]],
        ["Requests that failed", summary["failed"]],
        ["Seconds", summary["seconds"]],
        ["Requests/s", summary["requests_per_second"]],
        ["Output tokens/s", summary["output_tokens_per_second"]],
        ["Prompt tokens", summary["prompt_tokens"]],
        ["Of those, cached", summary["cached_tokens"]],
    ]
    if summary["good_requests_per_second"] is not None:
        totals.append(["Goodput, requests/s", summary["good_requests_per_second"]])
    percentiles = [
        [_LATENCY_NAMES[name], *(1000 * seconds for seconds in figures.values())]
        for name, figures in summary["latency"].items()
    ]
    tables = [
        Table("Totals", ["", "Value"], totals),
        Table("Latency, ms", ["", "Mean", "p50", "p90", "p99"], percentiles),
    ]
    if summary["errors"]:
        tables.append(
            Table("Failures", ["Cause", "Requests"], [*map(list, summary["errors"].items())])
        )

    ranks = list(range(101))
    plots = [
        Plot(
            _LATENCY_NAMES[name],
            "Percentile",
            "ms",
            [Curve("", ranks, 1000 * np.percentile(values, ranks))],
        )
        for name, values in pooled_latencies(requests).items()
    ]
    if times := [one["planned_at"] + at for one in requests for at in one["chunk_seconds"]]:
        counts, edges = np.histogram(times, 40, (0, summary["seconds"]))
        plots.append(
            Plot("Output", "Seconds", "Chunks/s", [Curve("", edges[1:], counts / edges[1])])
        )
    return Report(f"{result['model']}: {result['scenario']}", [result["url"]], tables, plots)


def _comparison(result: Result) -> Report:
    experiment, device = result["experiment"], result["device"]
    notes = [
        f"Random bfloat16 weights. {experiment['memory'] / 1e9:.2f} GB for weights and state.",
        f"Predictions, dashed in the plots, are for {device['name']}: "
        f"{device['bandwidth'] / 1e9:.0f} GB/s and {device['peak_flops'] / 1e12:.3g} TFLOP/s.",
    ]
    tables, plots = [], []
    for prompt in (0, experiment["prompt_tokens"]):
        points = [point for point in result["latency"] if point["prompt_tokens"] == prompt]
        title = f"Latency at batch {experiment['latency_batch']}, prompt of {prompt}"
        tables.append(_family_table(f"{title}, seconds", points, "seconds", []))
        plots.append(
            Plot(title, "Tokens decoded", "Seconds", _family_curves(points, "seconds"), True)
        )
    points, figure = result["throughput"], "tokens_per_second"
    tables.append(_family_table("Best throughput, tokens/s", points, figure, ["batch"]))
    plots.append(
        Plot("Best throughput", "Tokens decoded", "Tokens/s", _family_curves(points, figure), True)
    )
    return Report(f"Griffin, Hawk and MQA at {experiment['size']}", notes, tables, plots)


def _family_table(title: str, points: list[Result], figure: str, extras: list[str]) -> Table:
    baseline = {point["length"]: point for point in points if point["family"] == "mqa"}
    keys = {"Measured": figure, "Predicted": f"predicted_{figure}"}
    if points[0][figure] is None:
        del keys["Measured"]
    rows = []
    for point in sorted(points, key=lambda point: point["length"]):
        row: list[Any] = [
            _FAMILY_NAMES[point["family"]],
            point["length"],
            *(point[key] for key in extras),
        ]
        for key in keys.values():
            row += [point[key], point[key] / baseline[point["length"]][key]]
        rows.append(row)
    columns = [name for kind in keys for name in (kind, "Over MQA")]
    return Table(title, ["Model", "Length", *map(str.capitalize, extras), *columns], rows)


def _family_curves(points: list[Result], figure: str) -> list[Curve]:
    curves = []
    for family, name in _FAMILY_NAMES.items():
        own = [point for point in points if point["family"] == family]
        for key in (figure, f"predicted_{figure}"):
            if own[0][key] is not None:
                lengths, values = ([point[part] for point in own] for part in ("length", key))
                curves.append(Curve(name, lengths, values, is_predicted=key != figure))
    return curves


def _scans(result: Result) -> Report:
    lengths = sorted({point["length"] for point in result["points"]})
    times: dict[str, list[float]] = {}
    for point in result["points"]:
        times.setdefault(point["kernel"], []).append(1000 * point["seconds"])
    rows = [list(row) for row in zip(lengths, *times.values(), strict=True)]
    curves = [Curve(kernel, lengths, values) for kernel, values in times.items()]
    return Report(
        f"Scans on {result['device']}",
        [f"Batch {result['batch']}, width {result['width']}, float32."],
        [Table("One scan, ms", ["Length", *times], rows)],
        [Plot("One scan", "Length", "ms", curves, True)],
    )
