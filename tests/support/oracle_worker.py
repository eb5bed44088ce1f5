"""Runs in the oracles' environment, and answers one JSON line with another.

Nothing here imports griffin_serve. Checkpoints are written by transformers, and the reference
logprobs come from DeepMind's `recurrentgemma`.
"""

import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import tokenizers
import torch
import transformers
from recurrentgemma import common, conversion
from recurrentgemma.jax.layers import RGLRU
from recurrentgemma.torch.griffin import Griffin
from safetensors.torch import load_file, save_file

DEMO = Path(__file__).parents[2] / "griffin_serve" / "demo"
TINY = {
    "vocab_size": 4096,
    "hidden_size": 72,  # No whole number of panels, and its root is not a bfloat16.
    "intermediate_size": 2 * 100,
    "num_hidden_layers": 4,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
}
GRIFFIN = {"lru_width": 84, "attention_window_size": 150}


def write_checkpoint(
    folder, family="recurrent_gemma", dtype="float32", max_shard_size="5GB", add_tokens=(), **config
):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEMO)
    tokenizer.add_tokens(list(add_tokens))
    sizes = TINY | {"vocab_size": len(tokenizer)} | (GRIFFIN if family == "recurrent_gemma" else {})
    config = transformers.AutoConfig.for_model(family, **sizes | config)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # transformers starts biases and norms at zero and matrices near it, which hides mistakes.
        for name, value in model.named_parameters():
            if "bias" in name or "norm" in name:
                value.add_(0.2 * torch.randn_like(value))
            elif not name.endswith("recurrent_param"):
                value.normal_(0, value.shape[-1] ** -0.5)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=max_shard_size)
    tokenizer.save_pretrained(folder)
    if not getattr(config, "lru_only_real", True):
        make_complex(Path(folder) / "model.safetensors")


def make_complex(path):
    """transformers has no CG-LRU: halve the gates that it wrote, and add the angles."""
    tensors = {name: value.clone() for name, value in load_file(path).items()}
    for name, value in list(tensors.items()):
        if "rg_lru" in name:
            tensors[name] = half = value.chunk(2, -1)[0].contiguous()
            if name.endswith("recurrent_param"):
                tensors[name.replace("recurrent_param", "a_imag_param")] = torch.rand_like(half)
    save_file(tensors, path)


class ComplexLRU(torch.nn.Module):
    """DeepMind's CG-LRU exists only in JAX. This puts it into their torch model."""

    def __init__(self, tensors, prefix, config):
        super().__init__()
        own = {
            n.removeprefix(prefix): v.numpy() for n, v in tensors.items() if n.startswith(prefix)
        }
        self.variables = {
            "params": {
                "a_param": own["recurrent_param"],
                "a_imag_param": own["a_imag_param"],
                "input_gate": {"w": own["input_gate_weight"], "b": own["input_gate_bias"]},
                "a_gate": {"w": own["recurrent_gate_weight"], "b": own["recurrent_gate_bias"]},
            }
        }
        self.layer = RGLRU(config.lru_width, config.num_attention_heads, only_real=False)

    def forward(self, x, segment_pos, **_):
        # One padded length, so that JAX compiles once. Later tokens cannot change earlier ones.
        padded = np.pad(x.numpy(), ((0, 0), (0, -x.shape[1] % 1100), (0, 0)))
        y, _ = apply_layer(self.layer, self.variables, padded, np.arange(padded.shape[1])[None])
        return torch.tensor(np.asarray(y))[:, : x.shape[1]], None


apply_layer = jax.jit(RGLRU.apply, static_argnums=0)


def deepmind_model(folder, window):
    config = transformers.AutoConfig.from_pretrained(folder)
    stored = load_file(Path(folder) / "model.safetensors")
    theirs = {name.removeprefix("model."): value for name, value in stored.items()}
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
    for number, kind in enumerate(kinds):
        if kind == "recurrent" and not getattr(config, "lru_only_real", True):
            prefix = f"layers.{number}.temporal_block.rg_lru."
            model.blocks[number].recurrent_block.rg_lru = ComplexLRU(theirs, prefix, config)
    model.load_state_dict({name: convert(name, theirs) for name in model.state_dict()})
    return model


def write_flax_arrays(folder, path):
    """The tree of DeepMind's Flax model, by their own converter, with "/" between the keys."""
    tensors = {f"params.{k}": v for k, v in deepmind_model(folder, None).state_dict().items()}
    tree = conversion.pytorch_state_dict_to_flax_params(tensors)
    flat = jax.tree.leaves_with_path(tree["params"])
    np.savez(path, **{"/".join(step.key for step in steps): value for steps, value in flat})


def deepmind_preset(name):
    preset = common.Preset[name.upper().replace("-", "_PAPER_")].config_dict
    return {
        "blocks": [kind.name.lower() for kind in preset["block_types"]],
        "width": preset["width"],
        "mlp_width": preset["mlp_expanded_width"],
        "rnn_width": preset["lru_width"],
        "heads": preset["num_heads"],
        "window": preset["attention_window_size"],
    }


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
    """For RecurrentGemma, right only for a sequence that is shorter than the window."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = torch.tensor([tokens])
    return summarise(model(ids, use_cache=False).logits[0], ids[0])


@torch.no_grad()
def greedy_chats(folder, chats, max_tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    answers = []
    for messages in chats:
        prompt = encode_chat(folder, messages)
        ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=max_tokens)
        answers.append(tokenizer.decode(ids[0, len(prompt) :], skip_special_tokens=True))
    return answers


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
