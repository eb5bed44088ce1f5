"""The block stack, and `Model`, which offers it as pure functions of named weights."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Float32, Int

from griffin_serve.config import BlockKind, ModelConfig
from griffin_serve.kernels.layouts import Weight
from griffin_serve.kernels.matmul import take_rows
from griffin_serve.model.attention import AttentionBlock
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.layers import Activations, GatedMLP, Linear, Live, RMSNorm, soft_cap
from griffin_serve.model.recurrent import RecurrentBlock
from griffin_serve.model.sharding import TENSOR_AXIS, shard_config
from griffin_serve.model.state import LayerState, State

# Keyed by the path through the modules, such as "layers.0.mlp.up.matrix".
Weights = Mapping[str, Weight]

_MIXERS = {"recurrent": RecurrentBlock, "attention": AttentionBlock}


class Layer(nnx.Module):
    def __init__(self, config: ModelConfig, kind: BlockKind) -> None:
        self.mixer_norm = RMSNorm(config)
        self.mixer = _MIXERS[kind](config)
        self.mlp_norm = RMSNorm(config)
        self.mlp = GatedMLP(config)

    @jax.jit  # Each kind of layer is then traced once, however deep the stack is.
    def __call__(
        self, x: Activations, state: LayerState, chunk: Chunk
    ) -> tuple[Activations, LayerState]:
        mixed, state = self.mixer(self.mixer_norm(x), state, chunk)
        x = x + mixed
        return x + self.mlp(self.mlp_norm(x), chunk.live), state


class Stack(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.embedding = Linear(config.width, config.vocab_size, bias=False)
        self.layers = nnx.List([Layer(config, kind) for kind in config.blocks])
        self.final_norm = RMSNorm(config)
        self.head = (
            None if config.tie_embeddings else Linear(config.width, config.vocab_size, bias=False)
        )

    def __call__(self, state: State, chunk: Chunk) -> tuple[Activations, State]:
        x = self._embed(chunk.tokens) * self.config.embedding_scale
        new_state = []
        for layer, layer_state in zip(self.layers, state, strict=True):
            x, updated = layer(x, layer_state, chunk)
            new_state.append(updated)
        return self.final_norm(x), tuple(new_state)

    def uncapped_logits(self, hidden: Activations, live: Live) -> Float32[Array, "*tokens vocab"]:
        logits = (self.head or self.embedding)(hidden, live)
        if self.config.shards > 1:
            logits = lax.all_gather(logits, TENSOR_AXIS, axis=logits.ndim - 1, tiled=True)
        return logits

    def _embed(self, tokens: Int[Array, "rows time"]) -> Activations:
        table, size = self.embedding.matrix.get_value(), self.config.vocab_size
        if self.config.shards == 1:
            return take_rows(table, tokens)
        is_mine = tokens // size == lax.axis_index(TENSOR_AXIS)
        return lax.psum(
            jnp.where(is_mine[..., None], take_rows(table, tokens % size), 0), TENSOR_AXIS
        )


class Model:
    """The module graph is split once here, and merged again only while JAX traces.

    With several shards, `shapes` are one device's, and the functions run inside `jax.shard_map`.
    """

    def __init__(self, config: ModelConfig, shards: int = 1) -> None:
        self.config = config
        self.shard = shard_config(config, shards)
        self._graph, parameters = nnx.split(Stack(self.shard))
        flat = nnx.to_flat_state(parameters)
        self._paths = {".".join(map(str, path)): path for path in flat.paths}
        self.shapes: dict[str, tuple[int, ...]] = {
            name: leaf.get_value().shape
            for name, leaf in zip(self._paths, flat.leaves, strict=True)
        }

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def forward(self, weights: Weights, state: State, chunk: Chunk) -> tuple[Activations, State]:
        """Read a chunk. Logits are a step of their own, since few positions need them."""
        return self._bind(weights)(state, chunk)

    def logits(
        self, weights: Weights, hidden: Activations, live: Live
    ) -> Float32[Array, "*tokens vocab"]:
        return soft_cap(self.uncapped_logits(weights, hidden, live), self.config.logit_cap)

    def uncapped_logits(
        self, weights: Weights, hidden: Activations, live: Live
    ) -> Float32[Array, "*tokens vocab"]:
        return self._bind(weights).uncapped_logits(hidden, live)[..., : self.config.vocab_size]

    def _bind(self, weights: Weights) -> Stack:
        flat = {path: nnx.Param(weights[name]) for name, path in self._paths.items()}
        return nnx.merge(self._graph, nnx.from_flat_state(flat))
