"""Where each of our weights is in a Hugging Face checkpoint, and in what layout."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from griffin_serve.checkpoint.config_file import Family
from griffin_serve.config import ModelConfig

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"

_EVERY_LAYER = {
    "mixer_norm": "temporal_pre_norm.",
    "mlp_norm": "channel_pre_norm.",
    "mlp.gate": "mlp_block.gate_proj.",
    "mlp.up": "mlp_block.up_proj.",
    "mlp.down": "mlp_block.down_proj.",
}
_GRIFFIN_MODULES = {
    "recurrent": _EVERY_LAYER
    | {
        "mixer.input": "temporal_block.linear_x.",
        "mixer.gate": "temporal_block.linear_y.",
        "mixer.conv": "temporal_block.conv_1d.",
        "mixer.lru": "temporal_block.rg_lru.",
        "mixer.lru.recurrence_gate": "temporal_block.rg_lru.recurrent_gate_",
        "mixer.lru.input_gate": "temporal_block.rg_lru.input_gate_",
        "mixer.output": "temporal_block.linear_out.",
    },
    "attention": _EVERY_LAYER
    | {
        "mixer.query": "temporal_block.q_proj.",
        "mixer.key": "temporal_block.k_proj.",
        "mixer.value": "temporal_block.v_proj.",
        "mixer.output": "temporal_block.o_proj.",
    },
}
_TRANSFORMER_MODULES = {
    "mixer_norm": "input_layernorm.",
    "mixer.query": "self_attn.q_proj.",
    "mixer.key": "self_attn.k_proj.",
    "mixer.value": "self_attn.v_proj.",
    "mixer.output": "self_attn.o_proj.",
    "mlp_norm": "post_attention_layernorm.",
    "mlp.gate": "mlp.gate_proj.",
    "mlp.up": "mlp.up_proj.",
    "mlp.down": "mlp.down_proj.",
}
# Every other leaf is a "weight".
_LEAVES = {"bias": "bias", "decay": "recurrent_param", "angle": "a_imag_param"}


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]
    transposed: bool = False  # Whether the last two axes of our layout are stored swapped.

    def to_ours(self, stored: Float[np.ndarray, "..."], shape: tuple[int, ...]) -> np.ndarray:
        if not self.transposed:
            return stored.reshape(shape)
        return stored.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)

    def from_ours(self, ours: Float[np.ndarray, "..."]) -> np.ndarray:
        ordered = ours.swapaxes(-1, -2) if self.transposed else ours
        return np.ascontiguousarray(ordered).reshape(self.shape)


def locate(name: str, shape: tuple[int, ...], config: ModelConfig, family: Family) -> StoredTensor:
    stored_name = _stored_name(name, config, family)
    if name.endswith("_gate.matrix"):  # Mostly square, so a shape check would miss a wrong order.
        return StoredTensor(stored_name, (shape[0], shape[2], shape[1]), transposed=True)
    if name.endswith("_gate.bias"):
        return StoredTensor(stored_name, (config.gate_blocks, shape[0] // config.gate_blocks))
    if name.endswith(".taps"):
        return StoredTensor(stored_name, (shape[1], 1, shape[0]), transposed=True)
    return StoredTensor(stored_name, shape[1:] if name.endswith(".matrix") else shape)


def _stored_name(name: str, config: ModelConfig, family: Family) -> str:
    is_griffin = family == "recurrent_gemma"
    outside_layers = {
        "embedding.matrix": EMBEDDING,
        "final_norm.scale": "model.final_norm.weight" if is_griffin else "model.norm.weight",
        "head.matrix": HEAD,
    }
    if name in outside_layers:
        return outside_layers[name]
    _, layer, *module, leaf = name.split(".")
    modules = _GRIFFIN_MODULES[config.blocks[int(layer)]] if is_griffin else _TRANSFORMER_MODULES
    prefix = modules[".".join(module)]
    return f"model.layers.{layer}.{prefix}{_LEAVES.get(leaf, 'weight')}"
