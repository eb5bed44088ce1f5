"""The devices that `plan` knows, by their makers' figures. The peaks are for bfloat16."""

import re
from dataclasses import dataclass, replace

from griffin_serve.errors import ConfigError


@dataclass(frozen=True)
class Device:
    name: str
    platform: str
    memory_bytes: int
    bandwidth: float  # Bytes a second.
    peak_flops: float
    topology: str | None = None  # For the TPU compiler.


_KNOWN = [
    Device("v3", "tpu", 32 << 30, 900e9, 123e12, "v3:2x2"),
    Device("v4", "tpu", 32 << 30, 1200e9, 275e12, "v4:2x2x1"),
    Device("v5e", "tpu", 16 << 30, 819e9, 197e12, "v5e:2x2"),
    Device("v5p", "tpu", 95 << 30, 2765e9, 459e12, "v5p:2x2x1"),
    Device("v6e", "tpu", 32 * 10**9, 1640e9, 918e12, "v6e:2x2"),
    Device("h100", "gpu", 80 * 10**9, 3350e9, 989e12),
]


def find_device(name: str) -> Device:
    """`name` may give a TPU's topology, as in "v5e:2x4"."""
    kind, _, topology = name.lower().removeprefix("tpu-").partition(":")
    device = next((device for device in _KNOWN if device.name == kind), None)
    if device is None or (
        topology and not (device.topology and re.fullmatch(r"\d+(x\d+){1,2}", topology))
    ):
        known = ", ".join(device.name for device in _KNOWN)
        raise ConfigError(
            f"--device must be local, {known}, or a TPU slice such as v5e:2x2, not {name!r}"
        )
    return replace(device, topology=f"{kind}:{topology}") if topology else device


def as_jax_sees(device: Device) -> Device:
    """A v3 chip is two devices, each a core with half of everything."""
    if device.name != "v3":
        return device
    halves = (device.memory_bytes // 2, device.bandwidth / 2, device.peak_flops / 2)
    return Device("v3 core", "tpu", *halves, device.topology)
