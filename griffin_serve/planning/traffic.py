"""Count the bytes that a compiled TPU program moves to and from HBM, from its HLO text.

The compiler's own "bytes accessed" also counts on-chip memory, and the whole of a table of which a
gather reads a few rows.
"""

import math
import re
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"%(\S+) = (.+?) ([a-z][\w-]*)\((.*?)\)(?:,|$)(.*)", re.MULTILINE)
_ARRAY = re.compile(r"([a-z]+)(\d*)\[([\d,]*)\](\{[^}]*\})?")
_MOVES_NOTHING = re.compile(r"parameter|constant|tuple|get-tuple-element|bitcast|.*-done")


class _Array(NamedTuple):
    size: int  # In bytes.
    is_in_hbm: bool


def hbm_traffic(hlo: str) -> int:
    """Each instruction reads its operands and writes its result once, with these exceptions.

    A slice or a gather reads what it returns, and a scatter writes what it is given. A Pallas
    kernel counts by its own estimate, which for attention is of full rings. A loop's body counts
    once, and a conditional by its cheaper branch.
    """
    bodies = {"ENTRY" if entry else name: body for entry, name, body in _COMPUTATION.findall(hlo)}
    return _count("ENTRY", bodies)


def _count(computation: str, bodies: dict[str, str]) -> int:
    values: dict[str, list[_Array]] = {}
    total = 0
    for name, kind, operation, arguments, rest in _INSTRUCTION.findall(bodies[computation]):
        values[name] = results = _arrays(kind)
        operands = [one for key in re.findall(r"%([^\s,]+)", arguments) for one in values[key]]
        called = [
            key
            for key in re.findall(r"%([^\s,}]+)", rest.partition("metadata=")[0])
            if key in bodies
        ]
        if operation in ("while", "conditional", "call"):
            combine = min if operation == "conditional" else sum
            total += combine(_count(key, bodies) for key in called)
        elif operation == "custom-call":
            total += _kernel_bytes(rest, operands + results)
        elif not _MOVES_NOTHING.fullmatch(operation):
            total += _moved(operation, _all_text(called, bodies), operands, results)
    return total


def _moved(operation: str, inside: str, operands: list[_Array], results: list[_Array]) -> int:
    def does(pattern: str) -> bool:
        return bool(re.search(rf" ({pattern})\(", f" {operation}({inside}"))

    if operation == "copy-start":
        return _in_hbm(results[:2])
    if operation.endswith("-start"):  # Its result lists the operands again, then the output.
        results = results[len(operands) : len(operands) + 1]
    if does("scatter|dynamic-update-slice"):
        pool = max(one.size for one in results)
        given = [one for one in operands + results if one.size != pool]
        written = max((one.size for one in given), default=pool)
        return _in_hbm(given) + written * any(one.is_in_hbm for one in results)
    slices = re.findall(r"= (\S+) (?:gather|dynamic-slice)\(", inside)
    is_slice = operation in ("gather", "dynamic-slice", "slice", "slice-start")
    if is_slice or (slices and not does("convolution")):
        read = max(one.size for one in results + _arrays("".join(slices)))
        operands = [one._replace(size=min(one.size, read)) for one in operands]
    return _in_hbm(operands + results)


def _kernel_bytes(attributes: str, arrays: list[_Array]) -> int:
    estimate = re.search(r'"bytes_accessed": ?"?(\d+)', attributes)
    on_chip = sum(one.size for one in arrays if not one.is_in_hbm)
    return max(int(estimate[1]) - on_chip, 0) if estimate else 0


def _all_text(names: list[str], bodies: dict[str, str]) -> str:
    texts = (bodies[name] for name in names)
    return "".join(
        text + _all_text(re.findall(r"calls=%([^\s,]+)", text), bodies) for text in texts
    )


def _arrays(kind: str) -> list[_Array]:
    """A layout names a memory space, as in "S(1)", only if it is not HBM."""
    return [
        _Array(
            math.prod(map(int, filter(None, shape.split(",")))) * int(bits or 8) // 8,
            "S(" not in layout,
        )
        for _, bits, shape, layout in _ARRAY.findall(kind)
    ]


def _in_hbm(arrays: list[_Array]) -> int:
    return sum(one.size for one in arrays if one.is_in_hbm)
