"""A training step over a mesh, with the server's sharding rules on one axis and data on the other.

The weights are kept in float32, and multiplied in the chosen type. The optimiser's state is also
cut over the data axis (ZeRO), so no two devices hold the same part of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Bool, Float32, Int

from griffin_serve.config import ModelConfig
from griffin_serve.errors import ConfigError
from griffin_serve.kernels.choice import Kernels
from griffin_serve.kernels.scan import ScanKernel
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.sharding import TENSOR_AXIS, split_axis
from griffin_serve.model.stack import Model
from griffin_serve.model.state import empty_state

DATA_AXIS = "data"

Parameters = dict[str, Array]
Tokens = Int[Array, "chats tokens"]
Mask = Bool[Array, "chats tokens"]


def training_mesh(devices: Sequence[jax.Device], shards: int) -> Mesh:
    if shards < 1 or len(devices) % shards:
        raise ConfigError(f"{len(devices)} devices cannot be cut into groups of {shards}")
    return Mesh(np.array(devices).reshape(-1, shards), (DATA_AXIS, TENSOR_AXIS))


@dataclass(frozen=True)
class Trainer:
    config: ModelConfig
    mesh: Mesh
    dtype: str = "bfloat16"
    scan: ScanKernel = "linear"

    def loss(self, weights: Parameters, tokens: Tokens, is_reply: Mask) -> Float32[Array, ""]:
        """Mean cross-entropy, in nats, of the tokens that the model writes."""
        specs = {name: PartitionSpec(*self._axes(name, one.ndim)) for name, one in weights.items()}
        rows = PartitionSpec(DATA_AXIS)
        losses = jax.shard_map(
            self._token_losses,
            mesh=self.mesh,
            in_specs=(specs, rows),
            out_specs=rows,
            check_vma=False,
        )
        return jnp.mean(jax.jit(losses)(weights, tokens), where=is_reply[:, 1:])

    def start(
        self, weights: Parameters, optimizer: optax.GradientTransformation
    ) -> tuple[Parameters, optax.OptState, Callable[..., Any]]:
        """The weights and the optimiser's state in their places, and the function for one step."""
        placed = {name: self._sharding(self._axes(name, one.ndim)) for name, one in weights.items()}
        moments = jax.tree.map_with_path(
            self._zero_sharding, jax.eval_shape(optimizer.init, weights)
        )

        @partial(jax.jit, donate_argnums=(0, 1), out_shardings=(placed, moments, None))
        def update(
            weights: Parameters, moments: optax.OptState, tokens: Tokens, is_reply: Mask
        ) -> tuple[Parameters, optax.OptState, Float32[Array, ""]]:
            loss, gradients = jax.value_and_grad(self.loss)(weights, tokens, is_reply)
            changes, moments = optimizer.update(gradients, moments, weights)
            return optax.apply_updates(weights, changes), moments, loss

        weights = jax.device_put(weights, placed)
        return weights, jax.jit(optimizer.init, out_shardings=moments)(weights), update

    def _token_losses(
        self, weights: Parameters, tokens: Tokens
    ) -> Float32[Array, "chats tokens-1"]:
        """On one device."""
        model = Model(self.config, self.mesh.shape[TENSOR_AXIS])
        if any(one.shape != model.shapes[name] for name, one in weights.items()):
            raise ConfigError("the trainer does not pad, so the shards must divide the model")
        weights = {
            n: w.astype(self.dtype) if n.endswith(".matrix") else w for n, w in weights.items()
        }
        rows, length = tokens[:, 1:].shape
        place = jnp.arange(rows), jnp.zeros(rows, int), jnp.full(rows, length)
        chunk = Chunk(tokens[:, :-1], *place, Kernels(self.scan))
        state = empty_state(model.shard, rows, ring_capacity=0, dtype=jnp.float32)
        logits = model.logits(weights, model.forward(weights, state, chunk)[0], chunk.live)
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:])

    def _axes(self, name: str, rank: int) -> list[str | None]:
        return [
            TENSOR_AXIS if axis == split_axis(name, self.config) else None for axis in range(rank)
        ]

    def _zero_sharding(self, path: tuple[Any, ...], moment: jax.ShapeDtypeStruct) -> NamedSharding:
        name = getattr(path[-1], "key", None)  # A step count belongs to no weight.
        axes = self._axes(name, moment.ndim) if name else []
        for axis, taken in enumerate(axes):
            if not taken and moment.shape[axis] % self.mesh.shape[DATA_AXIS] == 0:
                axes[axis] = DATA_AXIS
                break
        return self._sharding(axes)

    def _sharding(self, axes: list[str | None]) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*axes))
