"""Runs in the oracles' environment, and answers one JSON line with another.

Nothing here imports griffin_serve. Checkpoints are written by transformers, and the reference
logprobs come from DeepMind's `recurrentgemma`.
"""

import json
import re
import sys
from pathlib import Path

import tokenizers
import torch
import transformers
from recurrentgemma import common
from recurrentgemma.torch.griffin import Griffin

DEMO = Path(__file__).parents[2] / "griffin_serve" / "demo"
TINY = {
    "vocab_size": 4096,
    "hidden_size": 72,  # No whole number of panels, and its root is not a bfloat16.
    "lru_width": 84,
    "intermediate_size": 2 * 100,
    "num_hidden_layers": 4,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "attention_window_size": 150,
}


def write_checkpoint(folder, dtype="float32", max_shard_size="5GB", add_tokens=(), **config):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEMO)
    tokenizer.add_tokens(list(add_tokens))
    config = transformers.RecurrentGemmaConfig(**TINY | {"vocab_size": len(tokenizer)} | config)
    model = transformers.RecurrentGemmaForCausalLM(config)
    with torch.no_grad():
        # transformers starts biases and norms at zero and matrices near it, which hides mistakes.
        for name, value in model.named_parameters():
            if "bias" in name or "norm" in name:
                value.normal_(0, 0.2)
            elif not name.endswith("recurrent_param"):
                value.normal_(0, value.shape[-1] ** -0.5)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=max_shard_size)
    tokenizer.save_pretrained(folder)


def deepmind_model(folder, window):
    source = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    config, theirs = source.config, source.model.state_dict()
    kinds = [
        "recurrent" if f"layers.{i}.temporal_block.linear_x.weight" in theirs else "attention"
        for i in range(config.num_hidden_layers)
    ]
    model = Griffin(
        common.GriffinConfig(
            vocab_size=config.vocab_size,
            width=config.hidden_size,
            mlp_expanded_width=config.intermediate_size // 2,
            num_heads=config.num_attention_heads,
            block_types=tuple(common.TemporalBlockType[kind.upper()] for kind in kinds),
            embeddings_scale_by_sqrt_dim=True,
            attention_window_size=window or config.attention_window_size,
            logits_soft_cap=config.logits_soft_cap,
            lru_width=config.lru_width,
        ),
        gradient_checkpointing=False,
    )
    model.load_state_dict({name: convert(name, theirs) for name in model.state_dict()})
    return model


def convert(name, theirs):
    """The tensor that DeepMind calls `name`, from transformers' tensors."""
    for pattern, replacement in [
        (r"embedder\.input_embedding", "embed_tokens.weight"),
        (r"^blocks", "layers"),
        (r"(recurrent|attention)_block", "temporal_block"),
        (r"proj_final", "o_proj"),
        (r"proj_([qkv])", r"\1_proj"),
        (r"ffw_down", "down_proj"),
        (r"a_param", "recurrent_param"),
        (r"a_gate", "recurrent_gate"),
        (r"\.(w|scale)$", ".weight"),
        (r"\.b$", ".bias"),
        (r"_gate\.", "_gate_"),
    ]:
        name = re.sub(pattern, replacement, name)
    if "ffw_up" in name:
        pair = torch.stack([theirs[name.replace("ffw_up", p)] for p in ("gate_proj", "up_proj")])
        return pair.transpose(1, 2) if name.endswith("weight") else pair[:, None, None]
    return theirs[name][:, 0].T if name.endswith("conv_1d.weight") else theirs[name]


@torch.no_grad()
def deepmind_scores(folder, sequences, window=None):
    """For each sequence alone: each later token's logprob, and the best five at its position."""
    model = deepmind_model(folder, window)
    results = []
    for tokens in sequences:
        ids = torch.tensor([tokens])
        logits, _ = model(ids, torch.arange(len(tokens))[None], return_cache=False)
        results.append(summarise(logits[0], ids[0]))
    return results


@torch.no_grad()
def transformers_scores(folder, tokens):
    """Right only for a sequence that is shorter than the window."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = torch.tensor([tokens])
    return summarise(model(ids, use_cache=False).logits[0], ids[0])


def summarise(logits, ids):
    logprobs = logits[:-1].log_softmax(-1)
    return {
        "logprobs": logprobs.gather(1, ids[1:, None])[:, 0].tolist(),
        "top": logprobs.topk(5).values.tolist(),
    }


def write_byte_level_tokenizer(path, texts):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, min_frequency=1, show_progress=False)
    tokenizer.save(path)


def encode(folder, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [tokenizer.encode(text, add_special_tokens=False) for text in texts]


def encode_chat(folder, messages):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    transformers.logging.disable_progress_bar()
    for line in sys.stdin:
        function, arguments, options = json.loads(line)
        print(json.dumps(globals()[function](*arguments, **options)), file=replies, flush=True)
