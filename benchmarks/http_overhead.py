"""The demo through HTTP and offline, and what a grammar costs its neighbours.

python -m benchmarks.http_overhead
"""

import time
from dataclasses import replace

from benchmarks.measures import complete, print_rounds
from griffin_serve import LLM, SamplingParams
from griffin_serve.bench.server_process import serve
from griffin_serve.bench.workload import random_prompt

STREAMS, TOKENS, ROUNDS, CONSTRAINED = 64, 200, 7, 8
# Too long to finish, so that the batch stays the same.
SCHEMA = {"type": "array", "items": {"type": "string", "maxLength": 20}, "minItems": 200}


def main() -> None:
    llm, free = LLM(max_num_seqs=STREAMS), SamplingParams(max_tokens=TOKENS, ignore_eos=True)
    mixed = [replace(free, json_schema=SCHEMA)] * CONSTRAINED + [free] * (STREAMS - CONSTRAINED)
    rounds = []
    with serve("--max-num-seqs", str(STREAMS)) as server:
        runs = [
            lambda prompts: llm.generate(prompts, free),
            lambda prompts: complete(server, prompts, TOKENS),
            lambda prompts: llm.generate(prompts, mixed),
        ]
        for _ in range(ROUNDS):
            rates = []
            for run in runs:
                started = time.perf_counter()
                run([random_prompt(4) for _ in range(STREAMS)])
                rates.append(STREAMS * TOKENS / (time.perf_counter() - started))
            offline, http, constrained = rates
            rounds.append(
                {
                    "Offline, tokens/s": offline,
                    "HTTP, tokens/s": http,
                    "HTTP, % of offline": 100 * http / offline,
                    f"Offline with {CONSTRAINED} under a schema, %": 100 * constrained / offline,
                }
            )
    print_rounds(f"{STREAMS} streams of the demo", rounds)


if __name__ == "__main__":
    main()
