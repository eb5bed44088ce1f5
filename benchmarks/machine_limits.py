"""Measure this machine's limits, then how much of them the server uses, over HTTP.

    make bench

The weights are random. A machine's speed drifts, so each round measures the limits again, and each
figure is the median of the rounds' ratios.
"""

import argparse
from functools import partial

from benchmarks import measures
from benchmarks.measures import Probe, decode_rate, logged_number
from griffin_serve.bench.server_process import Server, serve
from griffin_serve.config import ModelConfig
from griffin_serve.model.presets import PRESETS
from griffin_serve.model.stack import Model

STREAMS = 32
PREFILL_TOKENS = 512
SAMPLING = {"greedy": {"temperature": 0.0}, "top-p": {"top_p": 0.9}}


def measure_round(
    server: Server, probe: Probe, config: ModelConfig, number: int
) -> dict[str, float]:
    parameters = Model(config).parameter_count
    layer_parameters = parameters - config.vocab_size * config.width
    bandwidth, peak = probe.read()
    alone = decode_rate(server, 1, 24)
    # They take turns to go first, so that drift favours neither.
    kinds = list(SAMPLING)[:: -1 if number % 2 else 1]
    rates = {kind: decode_rate(server, STREAMS, 8, **SAMPLING[kind]) for kind in kinds}
    greedy, together = rates["greedy"], rates["top-p"]
    prefill = measures.prefill_rate(server, PREFILL_TOKENS)
    return {
        "Read bandwidth, GB/s": bandwidth / 1e9,
        "Multiply-add peak, GFLOP/s": peak / 1e9,
        "1 stream, tokens/s": alone,
        "1 stream, % of bandwidth": 100 * alone * measures.weight_bytes(server) / bandwidth,
        f"{STREAMS} streams, tokens/s": together,
        f"{STREAMS} streams, % of peak": 200 * together * parameters / peak,
        "Top-p's cost over greedy, %": 100 * (greedy / together - 1),
        f"Prefill of {PREFILL_TOKENS}, tokens/s": prefill,
        f"Prefill of {PREFILL_TOKENS}, % of peak": 200 * prefill * layer_parameters / peak,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="recurrentgemma-2b", choices=PRESETS, metavar="NAME")
    parser.add_argument("--formats", nargs="+", default=["bfloat16", "int8", "int4"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    for name in arguments.formats:
        flags = ["--load-format", "dummy", "--max-num-seqs", str(STREAMS)]
        flags += [] if name == "bfloat16" else ["--quantization", name]
        with measures.built_probe() as probe, serve(arguments.preset, *flags) as server:
            config = PRESETS[arguments.preset]
            rounds = measures.run_rounds(
                partial(measure_round, server, probe, config), arguments.rounds
            )
            measures.print_rounds(f"{arguments.preset} in {name}", rounds)
            state = STREAMS * logged_number(server, r"([\d,]+) bytes per request")
            print(
                f"Ready in {logged_number(server, 'ready in ([0-9.]+) s')} s. Peak memory "
                f"{measures.memory_bytes(server, 'VmHWM') / 1e9:.2f} GB, with weights "
                f"{measures.weight_bytes(server) / 1e9:.2f} and state {state / 1e9:.2f}"
            )


if __name__ == "__main__":
    main()
