"""`griffin-serve plan`."""

import json
import os
from typing import Annotated, Any

import typer

from griffin_serve.cli import flags
from griffin_serve.cli.flags import count_flag, flag
from griffin_serve.cli.serve import settings_from
from griffin_serve.config import EngineConfig

# libtpu would otherwise ask a cloud metadata address about its chips, and lock them.
_NO_CHIP = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "ALLOW_MULTIPLE_LIBTPU_LOAD": "1"}


def plan(
    command: typer.Context,
    model: flags.Model = None,
    device: Annotated[
        str, flag("device", "local (measured), v3, v4, v5e, v5p, v6e, h100, or a slice: v5e:2x2.")
    ] = "local",
    context: Annotated[
        int | None, count_flag("context", "Tokens that each request has read. Default: 2,048.")
    ] = None,
    compiles: Annotated[
        bool, flag("compile", "Compile the serving programs for that TPU.")
    ] = False,
    as_json: Annotated[bool, flag("json", "Print JSON instead of tables.")] = False,
    dtype: flags.Dtype = "auto",
    quantization: flags.Quantization = None,
    scan: flags.Scan = "auto",
    tensor_parallel_size: flags.TensorParallelSize = 1,
    max_num_seqs: flags.MaxNumSeqs = None,
    max_num_batched_tokens: flags.MaxNumBatchedTokens = None,
    max_model_len: flags.MaxModelLen = None,
    attention_window: flags.AttentionWindow = None,
) -> None:
    """Predict a model's memory and speed on a device, without loading its weights."""
    settings = settings_from(EngineConfig, command.params)
    if device != "local":
        os.environ.update(_NO_CHIP)
    if compiles:
        os.environ["HF_HUB_OFFLINE"] = "1"
        # Without these, libtpu prints errors about a host that has no chips.
        os.environ.update(TPU_ACCELERATOR_TYPE="v5litepod-4", TPU_WORKER_HOSTNAMES="localhost")
    from griffin_serve.planning.plan import make_plan

    figures = make_plan(settings, device, context, compiles)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        _show(figures)


def _show(plan: dict[str, Any]) -> None:
    from griffin_serve.bench.report import Report, Table, print_report

    device, several = plan["device"], plan["devices"] > 1
    notes = [
        f"{plan['parameters']:,} parameters in {plan['weights']}.",
        f"A device: {device['memory_bytes'] / 1e9:.1f} GB, {device['bandwidth'] / 1e9:.0f} GB/s, "
        f"{device['peak_flops'] / 1e12:.3g} TFLOP/s.",
        *(["Sizes are of each device. Times leave out the collectives."] if several else []),
    ]
    sizes = [
        ["Weights, bytes", plan["footprint"]["weight_bytes"]],
        ["State of a request, bytes", plan["request_bytes"]],
        ["Requests that fit", plan["requests_that_fit"]],
        ["The server's slots", plan["slots"]],
    ]
    steps = [[s["requests"], 1000 * s["seconds"], s["tokens_per_second"]] for s in plan["steps"]]
    title = f"Predicted decoding, at {plan['context']:,} tokens of context"
    tables = [
        Table("Memory", ["", "Value"], sizes),
        Table(title, ["Requests", "Step, ms", "Tokens/s"], steps),
    ]
    if plan["programs"]:
        columns = ["Program", "HBM use, GB", "Traffic, GB", "All-reduces", "All-gathers"]
        rows = [
            [
                p["name"],
                p["hbm_bytes"] / 1e9,
                p["traffic_bytes"] / 1e9,
                p["all_reduces"],
                p["all_gathers"],
            ]
            for p in plan["programs"]
        ]
        tables.append(Table("Compiled, not run. Traffic is with full rings", columns, rows))
    where = f"{plan['devices']} x {device['name']}" if several else device["name"]
    print_report(Report(f"{plan['model']} on {where}", notes, tables, []))
