"""Compare the server's logprobs on a checkpoint with those of transformers, both in float32.

    make compare MODEL=google/recurrentgemma-2b-it

transformers counts a token in its own window and DeepMind does not, so it is given W + 1. The
two run one after the other, so only one copy of the weights is in memory at a time.
"""

import argparse
import json
import sys
import urllib.request
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from griffin_serve.bench.server_process import serve

DEFAULT_TEXT = Path(__file__).parents[1] / "LICENSE"
TOKENS_PAST_WINDOW = 256
HEAD_ROWS = 128  # Positions whose logits are in memory at once.


def our_logprobs(arguments: argparse.Namespace, tokens: list[int]) -> list[float]:
    flags = ["--dtype", arguments.dtype, "--max-num-seqs", "1"]
    body = {"prompt": tokens, "echo": True, "logprobs": 0, "max_tokens": 0}
    with serve(arguments.model, *flags, python=arguments.server_python) as server:
        request = urllib.request.Request(
            f"{server.url}/v1/completions",
            json.dumps(body).encode(),
            {"content-type": "application/json"},
        )
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["choices"][0]["logprobs"]["token_logprobs"][1:]


@torch.no_grad()
def their_logprobs(name: str, window: int, tokens: list[int]) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(
        name, attention_window_size=window + 1, dtype=torch.float32
    )
    ids = torch.tensor([tokens])
    pieces = []
    # Every position's logits at once would take gigabytes, so the head runs here, in pieces.
    hidden = model.model(ids, use_cache=False).last_hidden_state[0, :-1]
    cap = model.config.logits_soft_cap
    for rows, targets in zip(hidden.split(HEAD_ROWS), ids[0, 1:].split(HEAD_ROWS), strict=True):
        logits = cap * torch.tanh(model.lm_head(rows) / cap)
        pieces.append(logits.log_softmax(-1).gather(1, targets[:, None])[:, 0])
    return torch.cat(pieces)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub id or a folder")
    parser.add_argument("--text", type=Path, default=DEFAULT_TEXT, help="repeated if too short")
    parser.add_argument("--tokens", type=int, help=f"default: the window + {TOKENS_PAST_WINDOW}")
    parser.add_argument("--dtype", default="float32", help="the server's")
    parser.add_argument("--tolerance", type=float, default=1e-3)
    parser.add_argument("--server-python", default=sys.executable)
    arguments = parser.parse_args()

    window = AutoConfig.from_pretrained(arguments.model).attention_window_size
    length = arguments.tokens or window + TOKENS_PAST_WINDOW
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    text = tokenizer.encode(arguments.text.read_text("utf-8-sig"), add_special_tokens=False)
    if not text or length < 2:
        parser.error("there is nothing to score: the text is empty, or --tokens is under 2")
    tokens = [tokenizer.bos_token_id, *text * (length // len(text) + 1)][:length]

    ours = torch.tensor(our_logprobs(arguments, tokens))
    theirs = their_logprobs(arguments.model, window, tokens)
    errors = (ours - theirs).abs()
    for label, part in (("within", errors[:window]), ("past", errors[window:])):
        if len(part):
            summary = f"largest difference {part.max():.1e}, mean {part.mean():.1e}"
            print(f"{len(part)} tokens {label} the window: {summary}")
    print(f"perplexity: ours {(-ours.mean()).exp():.4f}, theirs {(-theirs.mean()).exp():.4f}")
    if not errors.max() <= arguments.tolerance:
        sys.exit(f"a difference is over the tolerance of {arguments.tolerance}")


if __name__ == "__main__":
    main()
