"""A folder's safetensors files as a source of weights."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16", which safetensors asks for.
import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError, safe_open

from griffin_serve.checkpoint.config_file import Family
from griffin_serve.checkpoint.folder import read_json
from griffin_serve.checkpoint.pieces import row_pieces
from griffin_serve.checkpoint.tensor_names import EMBEDDING, HEAD, locate
from griffin_serve.config import BlockKind, ModelConfig
from griffin_serve.errors import CheckpointError

# Some exports hold these too. They follow from the config.
_DERIVED = re.compile(r".*\.(inv_freq|normalizer)")


class Header(NamedTuple):
    file: Path
    key: str
    dtype: str
    shape: tuple[int, ...]

    def read(self, rows: slice) -> np.ndarray:
        # Opened for each read: the pages of a file that stayed mapped would count as our memory.
        with safe_open(self.file, "numpy") as file:
            return file.get_slice(self.key)[rows]


class TensorFiles:
    format = None  # They are not quantised.

    def __init__(self, folder: Path, config: ModelConfig, family: Family) -> None:
        self._family = family
        self._folder = folder
        # A model that was saved without its head has no "model." in its names.
        self._headers = {
            key if key == HEAD else "model." + key.removeprefix("model."): header
            for key, header in read_headers(folder).items()
        }
        # The tensors say what the layers are more reliably than config.json does.
        self.config = replace(
            config,
            blocks=tuple(self._block_kind(i, kind) for i, kind in enumerate(config.blocks)),
            tie_embeddings=config.tie_embeddings and self._head_is_a_copy(),
        )

    @property
    def is_float32(self) -> bool:
        return self._headers[EMBEDDING].dtype == "F32"

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse a checkpoint that does not hold exactly these weights, before reading any."""
        wanted = [locate(name, shape, self.config, self._family) for name, shape in shapes.items()]
        if missing := [tensor.name for tensor in wanted if tensor.name not in self._headers]:
            raise CheckpointError(f"{self._folder} lacks {list_tensors(missing)}.")
        for tensor in wanted:
            header = self._headers[tensor.name]
            if header.dtype not in ("BF16", "F16", "F32"):
                raise CheckpointError(
                    f"{header.file}: {header.key} is {header.dtype}. Only bfloat16, float16 and "
                    "float32 checkpoints can be read."
                )
            if header.shape != tensor.shape:
                raise CheckpointError(
                    f"{header.file}: {header.key} has shape {list(header.shape)}, but config.json "
                    f"implies {list(tensor.shape)}."
                )
        unused = self._headers.keys() - {tensor.name for tensor in wanted} - {HEAD}
        if extra := sorted(name for name in unused if not _DERIVED.fullmatch(name)):
            raise CheckpointError(
                f"{self._folder} holds {list_tensors(extra)}, for which config.json has no place."
            )

    def read(
        self, name: str, shape: tuple[int, ...], rows: slice | None
    ) -> Float[np.ndarray, "..."]:
        tensor = locate(name, shape, self.config, self._family)
        if rows is None:
            return tensor.to_ours(self._headers[tensor.name].read(slice(None)), shape)
        if tensor.transposed:
            return self.read(name, shape, None)[:, rows]
        return self._headers[tensor.name].read(rows)[None]

    def _block_kind(self, layer: int, otherwise: BlockKind) -> BlockKind:
        block = f"model.layers.{layer}.temporal_block"
        if f"{block}.q_proj.weight" in self._headers:
            return "attention"
        return "recurrent" if f"{block}.linear_x.weight" in self._headers else otherwise

    def _head_is_a_copy(self) -> bool:
        """A fine-tune may train the head apart and still say that it is tied."""
        head, embedding = self._headers.get(HEAD), self._headers.get(EMBEDDING)
        if head is None or embedding is None:
            return True
        return head.shape == embedding.shape and all(
            np.array_equal(head.read(rows), embedding.read(rows))
            for rows in row_pieces(*head.shape)
        )


def read_headers(folder: Path) -> dict[str, Header]:
    headers = {}
    for path in _weight_files(folder):
        try:
            with safe_open(path, "numpy") as file:
                for key in file.keys():  # noqa: SIM118  It is no dict.
                    tensor = file.get_slice(key)
                    headers[key] = Header(path, key, tensor.get_dtype(), (*tensor.get_shape(),))
        except (SafetensorError, OSError) as error:
            raise CheckpointError(
                f"{path} is damaged or incomplete ({error}). Download it again; in a git clone, "
                "run `git lfs pull`."
            ) from error
    return headers


def _weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists():
        return [single]
    index = folder / "model.safetensors.index.json"
    shards = sorted(set(read_json(index).get("weight_map", {}).values()))
    if not shards:
        hint = ""
        if any(folder.glob("*.bin")):
            hint = " Pickled .bin weights are not read: save them again with `save_pretrained`."
        raise CheckpointError(f"{folder} has no {single.name} or {index.name}.{hint}")
    if missing := [shard for shard in shards if not (folder / shard).exists()]:
        raise CheckpointError(f"{folder} lacks {', '.join(missing)}, which {index.name} lists.")
    return [folder / shard for shard in shards]


def list_tensors(names: list[str]) -> str:
    more = f" and {len(names) - 3} more tensors" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
