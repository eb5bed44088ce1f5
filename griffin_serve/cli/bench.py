"""`griffin-serve bench`, and its subcommands."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from griffin_serve.cli import flags
from griffin_serve.cli.flags import count_flag, flag, parse_counts, positive_flag, size_flag
from griffin_serve.errors import ConfigError

app = typer.Typer(rich_markup_mode=None)

JsonFile = Annotated[Path | None, typer.Option("--json", help="Save the results here.")]
HtmlFile = Annotated[Path | None, typer.Option("--html", help="Save a report with plots here.")]


@app.callback(invoke_without_command=True)
def load(
    context: typer.Context,
    url: Annotated[str, flag("url", "Any OpenAI-compatible server.")] = "http://127.0.0.1:8000",
    model: Annotated[str | None, typer.Option(help="Default: the first that it lists.")] = None,
    api_key: flags.ClientKey = None,
    api: Annotated[
        Literal["completions", "chat"] | None,
        flag("api", "Default: chat if there are several turns, else completions."),
    ] = None,
    num_prompts: Annotated[int, count_flag("num-prompts", "Requests, or conversations.")] = 32,
    max_concurrency: Annotated[int | None, count_flag("max-concurrency", "At a time.")] = None,
    request_rate: Annotated[
        float | None, positive_flag("request-rate", "Poisson arrivals a second.", "RATE")
    ] = None,
    turns: Annotated[int, count_flag("turns", "Requests in each conversation.")] = 1,
    input_len: Annotated[
        int, count_flag("input-len", "New tokens in a prompt; words for chat.")
    ] = 128,
    output_len: Annotated[int, count_flag("output-len", "Tokens in a reply.")] = 128,
    dataset: Annotated[
        str | None, flag("dataset", "A JSONL file of prompts.", metavar="FILE")
    ] = None,
    warmup: Annotated[int, count_flag("warmup", "Requests that are not counted.", 0)] = 2,
    seed: Annotated[int | None, flag("seed", "Default: new prompts at each run.")] = None,
    extra_body: Annotated[str, flag("extra-body", "More request fields.", metavar="JSON")] = "{}",
    timeout: Annotated[float, positive_flag("timeout", "For one request.")] = 3600,
    ttft_target: Annotated[
        float | None, positive_flag("ttft-target", "Goodput: first token.")
    ] = None,
    tpot_target: Annotated[
        float | None, positive_flag("tpot-target", "Goodput: each later token.")
    ] = None,
    e2e_target: Annotated[
        float | None, positive_flag("e2e-target", "Goodput: the whole reply.")
    ] = None,
    json_file: JsonFile = None,
    html_file: HtmlFile = None,
) -> None:
    """Load-test a server.

    With neither --max-concurrency nor --request-rate, everything is sent at once.
    """
    if context.invoked_subcommand:
        return
    import asyncio

    from griffin_serve.bench.client import Client
    from griffin_serve.bench.load import run_load
    from griffin_serve.bench.results import check_writable, stamp
    from griffin_serve.bench.summary import Targets
    from griffin_serve.bench.workload import Workload

    check_writable(json_file, html_file)
    workload = Workload(
        api=api or ("chat" if turns > 1 else "completions"),
        conversations=num_prompts,
        turns=turns,
        concurrency=max_concurrency,
        rate=request_rate,
        input_tokens=input_len,
        output_tokens=output_len,
        dataset=dataset,
        warmup=warmup,
        extra_body=_parse_object(extra_body),
    )
    workload = workload if seed is None else replace(workload, seed=seed)

    async def run() -> dict[str, Any]:
        async with Client(url, api_key, timeout) as client:
            return await run_load(
                client, workload, Targets(ttft_target, tpot_target, e2e_target), model
            )

    result = stamp("load", asyncio.run(run()))
    _publish(result, json_file, html_file)
    if not result["summary"]["succeeded"]:
        raise ConfigError("every request failed")


@app.command()
def compare(
    paper: Annotated[
        bool, flag("paper", "Start from the paper's settings, not quick ones.")
    ] = False,
    device: Annotated[
        str, flag("device", "Any but local is only predicted. See `plan`.")
    ] = "local",
    size: Annotated[str | None, flag("size", "From 100m to 14b.")] = None,
    memory: Annotated[
        int | None, size_flag("memory", "For each model's weights and state.")
    ] = None,
    latency_batch: Annotated[int | None, count_flag("latency-batch", "Requests at once.")] = None,
    prompt_tokens: Annotated[int | None, count_flag("prompt-tokens", "Of the long prompt.")] = None,
    latency_lengths: Annotated[str, flag("latency-lengths", "Such as 128,256.")] = "",
    throughput_lengths: Annotated[str, flag("throughput-lengths", "Such as 512,1024.")] = "",
    throughput_batches: Annotated[
        str, flag("throughput-batches", "To try. Each is cut to what the memory holds.")
    ] = "",
    json_file: JsonFile = None,
    html_file: HtmlFile = None,
) -> None:
    """Repeat the Griffin paper's latency and throughput experiments."""
    from griffin_serve.bench.compare import PAPER, Experiment, run_comparison
    from griffin_serve.bench.results import check_writable, stamp

    check_writable(json_file, html_file)
    given: dict[str, Any] = {
        "size": size and size.lower(),
        "memory": memory,
        "latency_batch": latency_batch,
        "prompt_tokens": prompt_tokens,
        "latency_lengths": latency_lengths and parse_counts(latency_lengths, "--latency-lengths"),
        "throughput_lengths": throughput_lengths
        and parse_counts(throughput_lengths, "--throughput-lengths"),
        "throughput_batches": throughput_batches
        and parse_counts(throughput_batches, "--throughput-batches"),
    }
    experiment = replace(PAPER if paper else Experiment(), **{k: v for k, v in given.items() if v})
    _publish(stamp("compare", run_comparison(experiment, device)), json_file, html_file)


@app.command()
def scan(
    batch: Annotated[int, count_flag("batch", "Sequences at once.")] = 8,
    width: Annotated[int, count_flag("width", "Channels.")] = 1024,
    lengths: Annotated[str, flag("lengths", "Steps in a scan.")] = "2048,4096,8192,16384",
    repeats: Annotated[int, count_flag("repeats", "The median is shown.")] = 3,
    json_file: JsonFile = None,
    html_file: HtmlFile = None,
) -> None:
    """Time the scan kernels on this machine's device."""
    from griffin_serve.bench.results import check_writable, stamp
    from griffin_serve.bench.scans import time_scans

    check_writable(json_file, html_file)
    result = time_scans(batch, width, parse_counts(lengths, "--lengths"), repeats)
    _publish(stamp("scan", result), json_file, html_file)


@app.command()
def report(
    file: Annotated[Path, typer.Argument(help="Written by --json.")],
    html_file: HtmlFile = None,
    svg_file: Annotated[Path | None, typer.Option("--svg", help="Save the plots here.")] = None,
) -> None:
    """Show saved results again."""
    from griffin_serve.bench.results import check_writable, read_result

    check_writable(html_file, svg_file)
    try:
        _publish(read_result(file), None, html_file, svg_file)
    except (LookupError, TypeError) as error:
        raise ConfigError(f"{file} is incomplete: {error!r}") from error


def _parse_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is not a JSON object", param_hint="--extra-body")


def _publish(
    result: dict[str, Any],
    json_file: Path | None,
    html_file: Path | None,
    svg_file: Path | None = None,
) -> None:
    from griffin_serve.bench.describe import describe
    from griffin_serve.bench.report import as_html, as_svg, print_report

    if json_file:
        json_file.write_text(json.dumps(result) + "\n")
    described = describe(result)
    print_report(described)
    if html_file:
        html_file.write_text(as_html(described), "utf-8")
    if svg_file and described.plots:
        svg_file.write_text(as_svg(described.plots), "utf-8")
