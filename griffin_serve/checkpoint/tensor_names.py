"""Where each of our weights is in a Hugging Face RecurrentGemma checkpoint, and in what layout."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from griffin_serve.config import ModelConfig

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"

_OUTSIDE_LAYERS = {
    "embedding.matrix": EMBEDDING,
    "final_norm.scale": "model.final_norm.weight",
    "head.matrix": HEAD,
}
_EVERY_LAYER = {
    "mixer_norm": "temporal_pre_norm.",
    "mlp_norm": "channel_pre_norm.",
    "mlp.gate": "mlp_block.gate_proj.",
    "mlp.up": "mlp_block.up_proj.",
    "mlp.down": "mlp_block.down_proj.",
}
_MODULES = {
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
_LEAVES = {"bias": "bias", "decay": "recurrent_param"}  # Every other leaf is a "weight".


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


def locate(name: str, shape: tuple[int, ...], config: ModelConfig) -> StoredTensor:
    stored_name = _stored_name(name, config)
    if name.endswith("_gate.matrix"):  # Square, so no shape check would catch a missed transpose.
        return StoredTensor(stored_name, shape, transposed=True)
    if name.endswith("_gate.bias"):
        return StoredTensor(stored_name, (config.gate_blocks, shape[0] // config.gate_blocks))
    if name.endswith(".taps"):
        return StoredTensor(stored_name, (shape[1], 1, shape[0]), transposed=True)
    return StoredTensor(stored_name, shape[1:] if name.endswith(".matrix") else shape)


def _stored_name(name: str, config: ModelConfig) -> str:
    if name in _OUTSIDE_LAYERS:
        return _OUTSIDE_LAYERS[name]
    _, layer, *module, leaf = name.split(".")
    prefix = _MODULES[config.blocks[int(layer)]][".".join(module)]
    return f"model.layers.{layer}.{prefix}{_LEAVES.get(leaf, 'weight')}"
