"""The folders that `griffin-serve quantize` writes. docs/quantization.md defines the format."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import save_file

from griffin_serve.checkpoint.folder import read_json
from griffin_serve.checkpoint.pieces import (
    ReadWeight,
    Shape,
    is_matrix,
    is_quantizable,
    matrix_pieces,
)
from griffin_serve.checkpoint.tensor_files import list_tensors, read_headers
from griffin_serve.config import BlockKind, ModelConfig, WeightFormat
from griffin_serve.errors import CheckpointError
from griffin_serve.kernels.formats import QuantizedRows, count_groups
from griffin_serve.kernels.layouts import Piece
from griffin_serve.model.stack import Model
from griffin_serve.progress import track

FORMAT_VERSION = 1
_MANIFEST = "quantization.json"
_INDEX = "model.safetensors.index.json"
_KEPT_FILES = ["*.json", "*.jinja", "tokenizer.model", "LICENSE*", "*NOTICE*"]


class _Manifest(BaseModel):
    format: Literal["griffin-serve-quantized"] = "griffin-serve-quantized"
    format_version: int
    quantization: str
    # The original's tensors settled these two, whatever its config.json says.
    blocks: tuple[BlockKind, ...]
    tie_embeddings: bool


def is_quantized_folder(folder: Path) -> bool:
    return (folder / _MANIFEST).exists()


class QuantizedFiles:
    is_float32 = False

    def __init__(self, folder: Path, config: ModelConfig) -> None:
        manifest = _read_manifest(folder / _MANIFEST)
        self.format = WeightFormat.parse(manifest.quantization)
        self.config = replace(
            config, blocks=manifest.blocks, tie_embeddings=manifest.tie_embeddings
        )
        self._folder = folder
        self._headers = read_headers(folder)

    def check(self, shapes: Mapping[str, Shape]) -> None:
        wanted: dict[str, tuple[Shape, set[str]]] = {}
        for name, shape in shapes.items():
            if is_quantizable(name):
                groups = (shape[1], count_groups(shape[2]))
                wanted[f"{name}.codes"] = (*groups, self.format.bits), {"U32"}
                wanted[f"{name}.scales"] = groups, {"BF16"}
            else:
                wanted[name] = shape, {"BF16", "F16", "F32"}
        wrong = set(wanted.keys() ^ self._headers.keys())
        for name in wanted.keys() - wrong:
            header, (shape, dtypes) = self._headers[name], wanted[name]
            if header.shape != shape or header.dtype not in dtypes:
                wrong.add(name)
        if wrong:
            raise CheckpointError(
                f"{self._folder} does not match its config.json and {_MANIFEST} in "
                f"{list_tensors(sorted(wrong))}."
            )

    def read(self, name: str, shape: Shape, rows: slice | None) -> Piece:
        if rows and is_quantizable(name):
            parts = (self._headers[f"{name}.{part}"] for part in QuantizedRows._fields)
            return QuantizedRows(*(header.read(rows)[None] for header in parts))
        whole = self._headers[name].read(slice(None))
        return whole[:, rows] if rows else whole


def check_destination(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CheckpointError(f"{out} already exists. Name a new or empty folder.")


def write_quantized(
    model: Model,
    read: ReadWeight,
    format: WeightFormat,
    source: Path,
    implied_files: Mapping[str, str],
    out: Path,
) -> None:
    """The folder is built under another name, so it appears whole or not at all."""
    check_destination(out)
    out = out.resolve()
    manifest = _Manifest(
        format_version=FORMAT_VERSION,
        quantization=str(format),
        blocks=model.config.blocks,
        tie_embeddings=model.config.tie_embeddings,
    )
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
            draft = Path(scratch) / "model"
            draft.mkdir()
            for path in (path for pattern in _KEPT_FILES for path in source.glob(pattern)):
                if path.is_file():
                    shutil.copyfile(path, draft / path.name)
            for name, text in implied_files.items():
                (draft / name).write_text(text, "utf-8")
            _write_tensors(model.shapes, read, format, draft)
            (draft / _MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n")
            for (
                path
            ) in draft.iterdir():  # Otherwise a power cut could leave a whole-looking folder.
                path.chmod(draft.stat().st_mode & 0o666)
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            draft.rename(out)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"{out} could not be written: {error}") from error


def _write_tensors(
    shapes: Mapping[str, Shape], read: ReadWeight, format: WeightFormat, folder: Path
) -> None:
    """A file for each quantised matrix, so that only one is in memory. The rest share the last."""
    large = [name for name in shapes if is_quantizable(name)]
    files: dict[str, str] = {}

    def save(number: int, tensors: dict[str, np.ndarray]) -> None:
        file = f"model-{number:05}-of-{len(large) + 1:05}.safetensors"
        save_file({key: np.ascontiguousarray(one) for key, one in tensors.items()}, folder / file)
        files.update(dict.fromkeys(tensors, file))

    sizes = [shapes[name][1] * shapes[name][2] for name in large]
    for number, name in enumerate(track(large, "Quantising", sizes), 1):
        pieces = [piece for _, piece in matrix_pieces(name, shapes[name], read, format)]
        codes, scales = (np.concatenate(part, axis=1)[0] for part in zip(*pieces, strict=True))
        save(number, {f"{name}.codes": codes, f"{name}.scales": scales})
    small = {
        name: np.asarray(read(name, shape, slice(0, shape[1]) if is_matrix(name) else None))
        for name, shape in shapes.items()
        if not is_quantizable(name)
    }
    save(len(large) + 1, small)
    (folder / _INDEX).write_text(json.dumps({"weight_map": files}, indent=2) + "\n")


def _read_manifest(path: Path) -> _Manifest:
    content = read_json(path)
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version!r}, and this griffin-serve reads version "
            f"{FORMAT_VERSION}. Upgrade griffin-serve, or quantise the original again."
        )
    try:
        return _Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise CheckpointError(f"{path}: {first['loc'][0]}: {first['msg']}.") from error
