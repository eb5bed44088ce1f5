"""What snapshots gain in a chat, what they cost with no hits, and a very long conversation.

python -m benchmarks.state_reuse
"""

import argparse
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.measures import complete, memory_bytes, print_rounds
from griffin_serve.bench.client import Outcome
from griffin_serve.bench.server_process import Server, serve
from griffin_serve.bench.workload import random_prompt

TURNS, TURN_TOKENS, REPLY_TOKENS = 30, 64, 4


def chat(server: Server, turns: int, new: int, reply: int) -> Iterator[tuple[list[int], Outcome]]:
    history = [2]
    for _ in range(turns):
        prompt = history + random_prompt(new + 1)[1:]
        (outcome,) = complete(server, [prompt], reply, return_token_ids=True)
        history = prompt + outcome.token_ids
        yield prompt, outcome


def first_token_seconds(outcome: Outcome) -> float:
    return outcome.chunk_times[0] - outcome.planned_at


def measure_chat(reusing: Server, plain: Server) -> None:
    turns = list(chat(reusing, TURNS + 1, TURN_TOKENS, REPLY_TOKENS))
    times = [first_token_seconds(outcome) for _, outcome in turns]
    early, late = times[1], times[TURNS - 1]
    uncached = first_token_seconds(complete(plain, [turns[TURNS - 1][0]], 2)[0])
    smoothed = median(times[-3:]) / median(times[1:4])
    print(f"First token at turn 2: {early:.2f} s. At turn {TURNS}: {late:.2f} s.")
    print(f"A ratio of {late / early:.2f}, or {smoothed:.2f} between medians of three turns.")
    print(f"Turn {TURNS} with reuse off: {uncached:.1f} s, {uncached / late:.1f} times slower.")


def measure_misses(reusing: Server, plain: Server, rounds: int) -> None:
    streams, prompt_tokens, reply_tokens = 8, 32, 16

    def rate(server: Server) -> float:
        started = time.perf_counter()
        complete(server, [random_prompt(prompt_tokens) for _ in range(streams)], reply_tokens)
        return streams * reply_tokens / (time.perf_counter() - started)

    pairs = [(rate(reusing), rate(plain)) for _ in range(rounds)]
    figures = [
        {"Reuse on, tokens/s": a, "Reuse off, tokens/s": b, "Loss, %": 100 * (1 - a / b)}
        for a, b in pairs
    ]
    print_rounds(
        f"No hits: {streams} prompts of {prompt_tokens}, replies of {reply_tokens}", figures
    )


def measure_long_conversation() -> None:
    with serve("--prefix-cache-size", "4MB") as server:
        steps = []
        for prompt, outcome in chat(server, 100, 1900, 100):
            steps.append((outcome.chunk_times[-1] - outcome.chunk_times[0]) / 99)
            if len(steps) % 20 == 0:
                print(
                    f"Demo at {len(prompt) + 100:,} tokens: "
                    f"{1000 * median(steps[-20:]):.2f} ms a step, "
                    f"{memory_bytes(server) / 1e6:.0f} MB, {outcome.cached_tokens:,} cached"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="recurrentgemma-2b")
    # The quickest format, beside which the copies weigh the most.
    parser.add_argument("--quantization", default="int4")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    flags = [arguments.preset, "--load-format", "dummy", "--quantization", arguments.quantization]
    with serve(*flags) as reusing, serve(*flags, "--no-enable-prefix-caching") as plain:
        measure_chat(reusing, plain)
        measure_misses(reusing, plain, arguments.rounds)
    measure_long_conversation()


if __name__ == "__main__":
    main()
