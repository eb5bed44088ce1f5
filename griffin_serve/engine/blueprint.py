"""A model's arrays as shapes and shardings alone.

Start-up sizes and compiles from this before any weight is read, and `plan` does so for a chip that
is not present.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from griffin_serve.checkpoint.placement import abstract_weights
from griffin_serve.engine.footprint import Footprint
from griffin_serve.kernels.attention import Ring
from griffin_serve.kernels.layouts import Storage
from griffin_serve.model.sharding import state_specs, weight_spec
from griffin_serve.model.stack import Model, Weights
from griffin_serve.model.state import Recurrence, State, empty_state, tree_bytes


@dataclass(frozen=True)
class Blueprint:
    model: Model
    storage: Storage
    ring_capacity: int

    @cached_property
    def footprint(self) -> Footprint:
        """Of one device."""
        config, state = self.model.shard, self._shard_state(slots=1)
        rings = [layer for layer in state if isinstance(layer, Ring)]
        weights = abstract_weights(self.model.shapes, self.storage)
        lookup_only = [] if config.tie_embeddings else ["embedding.matrix"]
        shapes = self.model.shapes
        return Footprint(
            parameters=sum(math.prod(shapes[name]) for name in shapes if name not in lookup_only),
            weight_bytes=tree_bytes(weights),
            lookup_bytes=tree_bytes([weights[name] for name in lookup_only]),
            recurrence_bytes=tree_bytes([one for one in state if isinstance(one, Recurrence)]),
            entry_bytes=tree_bytes(rings) // self.ring_capacity,
            entry_flops=4 * len(rings) * config.heads * config.head_dim,
            ring_capacity=self.ring_capacity,
        )

    @property
    def weight_specs(self) -> dict[str, PartitionSpec]:
        return {name: weight_spec(name, self.model.config) for name in self.model.shapes}

    def weights(self, mesh: Mesh) -> Weights:
        shards = abstract_weights(self.model.shapes, self.storage)
        return _spread(mesh, self.weight_specs, shards)

    def state(self, mesh: Mesh, slots: int) -> State:
        return _spread(mesh, state_specs(self.model.config), self._shard_state(slots))

    def _shard_state(self, slots: int) -> State:
        config, dtype = self.model.shard, self.storage.ring_dtype
        return jax.eval_shape(lambda: empty_state(config, slots, self.ring_capacity, dtype))


def _spread(mesh: Mesh, specs: Any, shards: Any) -> Any:
    """From one device's arrays to those that span the mesh."""

    def spread(spec: PartitionSpec, shard: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        shape = list(shard.shape)
        for axis, name in enumerate(spec):
            shape[axis] *= mesh.size if name else 1
        return jax.ShapeDtypeStruct(shape, shard.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(
        lambda spec, part: jax.tree.map(lambda one: spread(spec, one), part), specs, shards
    )
