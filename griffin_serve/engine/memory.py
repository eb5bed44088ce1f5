"""How much memory there is."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

import jax

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_bytes() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # It is absent, or says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def device_bytes(device: jax.Device) -> int:
    return (device.memory_stats() or {}).get("bytes_limit") or host_bytes()


def return_freed_memory() -> None:
    """glibc would keep what the compiler has freed, which is over 100 MB for the 2B."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
