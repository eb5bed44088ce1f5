"""How a model is cut across devices: Megatron-style, as in the Griffin paper.

Each device runs a narrower copy of the stack, with its own heads, recurrent channels and MLP
columns. A block's first maps are split by output and its last by input, so the block ends in one
all-reduce. The convolution, the gates and the scan never leave their device.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec

from griffin_serve.config import ModelConfig, round_up
from griffin_serve.errors import ConfigError
from griffin_serve.kernels.attention import Ring
from griffin_serve.kernels.formats import GROUP
from griffin_serve.model.state import Recurrence

TENSOR_AXIS = "tensor"


def tensor_mesh(devices: Sequence[jax.Device], shards: int) -> Mesh:
    if shards > len(devices):
        raise ConfigError(
            f"--tensor-parallel-size is {shards}, but there are only {len(devices)} "
            f"{devices[0].platform} devices"
        )
    return Mesh(devices[:shards], (TENSOR_AXIS,))


def shard_config(config: ModelConfig, shards: int) -> ModelConfig:
    """One device's share. What does not divide is padded with zero weights."""
    if shards == 1:
        return config
    if config.complex_lru:
        raise ConfigError(
            "the CG-LRU's gates are not local to their channels, so it is not sharded"
        )

    def share(size: int, unit: int = 1) -> int:
        return round_up(size, shards * unit) // shards

    kv_heads, gate_blocks = share(config.kv_heads), share(config.gate_blocks)
    group = config.heads // config.kv_heads
    return replace(
        config,
        shards=shards,
        vocab_size=share(config.vocab_size),
        mlp_width=share(config.mlp_width, GROUP),
        heads=share(config.heads) if config.kv_heads == 1 else kv_heads * group,
        kv_heads=kv_heads,
        gate_blocks=gate_blocks,
        rnn_width=gate_blocks * config.rnn_width // config.gate_blocks,
    )


def split_axis(name: str, config: ModelConfig) -> int | None:
    """Where a weight is cut, or None if every device has all of it. `config` is the whole."""
    module, leaf = name.split(".")[-2:]
    if module in ("output", "down"):
        return 2 if leaf == "matrix" else None
    if leaf == "scale" or (module in ("key", "value") and config.kv_heads == 1):
        return None
    is_block_diagonal = ".lru." in name
    return 1 if leaf in ("matrix", "taps") and not is_block_diagonal else 0


def weight_spec(name: str, config: ModelConfig) -> PartitionSpec:
    """A packed layout may have no axis to cut, so the devices' own arrays are simply stacked."""
    return PartitionSpec() if split_axis(name, config) is None else PartitionSpec(TENSOR_AXIS)


def state_specs(config: ModelConfig) -> tuple[tuple[Any, ...], ...]:
    """A single key/value head is held whole by every device."""
    second, third = PartitionSpec(None, TENSOR_AXIS), PartitionSpec(None, None, TENSOR_AXIS)
    heads = PartitionSpec() if config.kv_heads == 1 else second
    specs = {"recurrent": Recurrence._make([second, third]), "attention": Ring._make([heads] * 2)}
    return tuple(specs[kind] for kind in config.blocks)
