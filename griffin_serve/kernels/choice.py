"""Which kernels a program uses. The choice is explicit, so it also holds for an absent chip."""

import logging
from typing import NamedTuple

from griffin_serve.config import ScanChoice
from griffin_serve.kernels import native
from griffin_serve.kernels.attention import AttentionKernel
from griffin_serve.kernels.layouts import Storage
from griffin_serve.kernels.scan import ScanKernel, choose_scan

logger = logging.getLogger(__name__)


class Kernels(NamedTuple):
    """A product's kernel is not here: it follows from its matrix's layout."""

    scan: ScanKernel = "linear"
    attention: AttentionKernel = "xla"


def choose_kernels(scan: ScanChoice, storage: Storage) -> Kernels:
    attention: AttentionKernel = "pallas" if storage.platform == "tpu" else "xla"
    if storage.is_raw_bfloat16 and native.instruction_sets():
        attention = "c++"
    return Kernels(choose_scan(scan, storage.platform), attention)


def describe_kernels(kernels: Kernels, storage: Storage) -> str:
    matmul = "pallas" if storage.platform == "tpu" and storage.format else "XLA"
    if storage.platform == "cpu" and storage.name != "float32":
        if available := native.instruction_sets():
            matmul = f"C++ ({available[0]})"
        else:
            logger.warning(
                "The C++ kernel was not built, so matrix products run on XLA, which is slower. "
                "Install a C++17 compiler, then install griffin-serve again."
            )
    return f"matmul {matmul}, scan {kernels.scan}, attention {kernels.attention}"
