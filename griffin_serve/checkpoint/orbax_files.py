"""Kaggle's Flax checkpoints: an Orbax folder beside `tokenizer.model`, read with tensorstore.

They hold no config. The sizes come from the arrays, and the rest is RecurrentGemma's.
"""

import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from griffin_serve.checkpoint.config_file import parse_config
from griffin_serve.checkpoint.folder import has_tokenizer
from griffin_serve.checkpoint.pieces import Shape
from griffin_serve.checkpoint.tensor_files import list_tensors
from griffin_serve.errors import CheckpointError

GEMMA_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role != loop.cycle('user', 'assistant') %}"
    "{{ raise_exception('user and assistant must take turns') }}{% endif %}"
    "<start_of_turn>{{ loop.cycle('user', 'model') }}\n{{ message.content | trim }}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)

_EMBEDDING = "embedder.input_embedding"
_METADATA = re.compile(r"(.+)/(\.zarray|zarr\.json)")
_DENSE, _SHORT = {"matrix": "kernel", "bias": "bias"}, {"matrix": "w", "taps": "w", "bias": "b"}
# Our module, and then DeepMind's with its names for our leaves. BLOCK is the layer's mixer.
_MODULES: dict[str, tuple[str, dict[str, str]]] = {
    "mixer_norm": ("temporal_pre_norm", {"scale": "scale"}),
    "mixer.input": ("BLOCK.linear_x", _DENSE),
    "mixer.gate": ("BLOCK.linear_y", _DENSE),
    "mixer.conv": ("BLOCK.conv_1d", _SHORT),
    "mixer.lru": ("BLOCK.rg_lru", {"decay": "a_param", "angle": "a_imag_param"}),
    "mixer.lru.recurrence_gate": ("BLOCK.rg_lru.a_gate", _SHORT),
    "mixer.lru.input_gate": ("BLOCK.rg_lru.input_gate", _SHORT),
    "mixer.query": ("BLOCK.proj_q", _DENSE),
    "mixer.key": ("BLOCK.proj_k", _DENSE),
    "mixer.value": ("BLOCK.proj_v", _DENSE),
    "mixer.output": ("BLOCK.OUTPUT", _DENSE),
    "mlp_norm": ("channel_pre_norm", {"scale": "scale"}),
    "mlp.gate": ("mlp_block.ffw_up", _SHORT),
    "mlp.up": ("mlp_block.ffw_up", _SHORT),
    "mlp.down": ("mlp_block.ffw_down", _DENSE),
}


class FlaxFolders(NamedTuple):
    weights: Path
    tokenizer: Path


def find_flax_folders(path: Path) -> FlaxFolders | None:
    """`path` is the unpacked archive, or the Orbax folder in it."""
    if not path.is_dir() or any(path.glob("*.safetensors")):
        return None
    found = [path] if _is_orbax(path) else sorted(filter(_is_orbax, path.iterdir()))
    if len(found) > 1:
        names = ", ".join(folder.name for folder in found)
        raise CheckpointError(f"{path} holds several Orbax folders ({names}). Name one of them.")
    if not found:
        return None
    beside = found[0].absolute().parent
    return FlaxFolders(found[0], found[0] if has_tokenizer(found[0]) else beside)


def _is_orbax(path: Path) -> bool:
    return any((path / name).exists() for name in ("manifest.ocdbt", "_METADATA"))


class OrbaxFiles:
    format = None  # They are not quantised.

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            self._arrays = _open_arrays(folder)
        except ValueError as error:
            raise self._damaged(error) from error
        self._last_read = threading.local()
        try:
            self.config_json = self._infer_config()
        except (LookupError, StopIteration, ZeroDivisionError) as error:
            raise CheckpointError(f"{folder} is not a whole RecurrentGemma ({error!r}).") from error
        self.config = parse_config(self.config_json, folder).config
        self.is_float32 = self._arrays[_EMBEDDING].dtype.name == "float32"

    def check(self, shapes: Mapping[str, Shape]) -> None:
        wanted = {self._locate(name)[0] for name in shapes}
        if wrong := sorted(wanted ^ self._arrays.keys()):
            raise CheckpointError(f"{self._folder} lacks or has no use for {list_tensors(wrong)}.")
        for name, shape in shapes.items():
            key = self._locate(name)[0]
            stored = np.broadcast_to(0, self._arrays[key].shape)  # It takes no memory.
            if self._to_ours(name, stored).shape != shape:
                raise CheckpointError(f"{self._folder}: {key} has the wrong shape, {stored.shape}.")

    def read(self, name: str, shape: Shape, rows: slice | None) -> Float[np.ndarray, "..."]:
        # An array is usually one compressed chunk, so a thread keeps the one that it is reading.
        key, last = self._locate(name)[0], self._last_read
        if getattr(last, "key", None) != key:
            last.key = last.array = None
            try:
                last.key, last.array = key, self._arrays[key].read().result()
            except ValueError as error:
                raise self._damaged(error) from error
        whole = self._to_ours(name, last.array)
        return whole[:, rows] if rows else whole

    def _locate(self, name: str) -> tuple[str, int | None]:
        """The stored array, and which half of it is meant if it holds two."""
        if not name.startswith("layers."):
            return _EMBEDDING if name == "embedding.matrix" else name, None
        _, layer, *path, leaf = name.split(".")
        kind, module = self.config.blocks[int(layer)], ".".join(path)
        theirs, leaves = _MODULES[module]
        theirs = theirs.replace("BLOCK", f"{kind}_block")
        theirs = theirs.replace("OUTPUT", "linear_out" if kind == "recurrent" else "proj_final")
        return f"blocks.{layer}.{theirs}.{leaves[leaf]}", {"mlp.gate": 0, "mlp.up": 1}.get(module)

    def _to_ours(self, name: str, stored: np.ndarray) -> np.ndarray:
        key, half = self._locate(name)
        stored = stored if half is None else stored[half]
        if not name.endswith(".matrix"):
            return stored.ravel() if name.endswith(".bias") else stored
        blocks = stored if stored.ndim == 3 else stored[None]
        return blocks if key == _EMBEDDING else blocks.swapaxes(-1, -2)

    def _infer_config(self) -> dict[str, Any]:
        shapes = {key: array.shape for key, array in self._arrays.items()}

        def first(suffix: str, otherwise: Shape) -> Shape:
            return next((shape for key, shape in shapes.items() if key.endswith(suffix)), otherwise)

        vocab_size, width = shapes[_EMBEDDING]
        layers = sum(key.endswith(".temporal_pre_norm.scale") for key in shapes)
        is_attention = (
            f"blocks.{n}.attention_block.proj_q.kernel" in shapes for n in range(layers)
        )
        conv_width, rnn_width = first(".conv_1d.w", (4, width))
        heads = first(".a_gate.w", (width // first(".proj_k.kernel", (width, width))[1],))[0]
        return {
            "model_type": "recurrent_gemma",
            "vocab_size": vocab_size,
            "hidden_size": width,
            "intermediate_size": 2 * shapes["blocks.0.mlp_block.ffw_up.w"][2],
            "num_hidden_layers": layers,
            "block_types": ["attention" if one else "recurrent" for one in is_attention],
            "num_attention_heads": heads,
            "num_key_value_heads": 1,
            "lru_width": rnn_width,
            "lru_only_real": not first(".a_imag_param", ()),
            "conv1d_width": conv_width,
        }

    def _damaged(self, error: Exception) -> CheckpointError:
        cause = str(error).split("\n")[0][:200]
        return CheckpointError(
            f"{self._folder} is damaged or incomplete ({cause}). Unpack it again."
        )


def _open_arrays(folder: Path) -> dict[str, Any]:
    import tensorstore  # Only this kind of folder needs it.

    store: dict[str, Any] = {"driver": "file", "path": f"{folder.absolute()}/"}
    if (folder / "manifest.ocdbt").exists():
        store = {"driver": "ocdbt", "base": store}
    files = tensorstore.KvStore.open(store).result()
    arrays = {}
    for key in files.list().result():
        if match := _METADATA.fullmatch(key.decode()):
            # A missing chunk would otherwise read as zeros.
            spec = {
                "driver": "zarr" if match[2] == ".zarray" else "zarr3",
                "fill_missing_data_reads": False,
            }
            name = match[1].replace("/", ".").removeprefix("params.")
            arrays[name] = tensorstore.open(
                spec, kvstore=files / f"{match[1]}/", read=True
            ).result()
    return arrays
