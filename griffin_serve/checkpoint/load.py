"""Open whatever MODEL names: nothing (the demo), a folder, a Hub id or a preset."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from griffin_serve.checkpoint.config_file import read_config
from griffin_serve.checkpoint.folder import DEMO_FOLDER, find_folder, has_tokenizer
from griffin_serve.checkpoint.placement import ReadWeight, Shape
from griffin_serve.checkpoint.tensor_files import TensorFiles
from griffin_serve.checkpoint.tokenizer_files import read_codec, stand_in_codec
from griffin_serve.config import EngineConfig, ModelConfig
from griffin_serve.errors import ConfigError
from griffin_serve.model.presets import PRESETS
from griffin_serve.model.random_weights import random_weight
from griffin_serve.model.stack import Model
from griffin_serve.text.codec import TextCodec


@dataclass(frozen=True)
class Checkpoint:
    """A model that has been checked, and whose weights have not been read yet."""

    model: Model
    codec: TextCodec
    read: ReadWeight
    default_dtype: str


def open_checkpoint(settings: EngineConfig) -> Checkpoint:
    name = settings.model or str(DEMO_FOLDER)
    is_random = settings.load_format == "dummy"
    if name in PRESETS and is_random:
        return _random(PRESETS[name], stand_in_codec(settings.chat_template), settings)
    if name in PRESETS and not Path(name).is_dir():
        raise ConfigError(
            f"{name} is a shape with no weights. Add --load-format dummy to run it with random "
            "ones, or name a Hub model such as google/recurrentgemma-2b-it."
        )

    # The small files come first, so that a wrong model is refused before gigabytes are fetched.
    folder = find_folder(name, with_weights=False)
    family, config = read_config(folder)
    if is_random and not has_tokenizer(folder):
        return _random(config, stand_in_codec(settings.chat_template), settings)
    codec = read_codec(folder, settings.chat_template, always_bos=family != "llama")
    if is_random:
        return _random(config, codec, settings)

    files = TensorFiles(find_folder(name, with_weights=True), config, family)
    model = _build_model(files.config, settings)
    files.check(model.shapes)
    return Checkpoint(model, codec, files.read, "float32" if files.is_float32 else "bfloat16")


def _build_model(config: ModelConfig, settings: EngineConfig) -> Model:
    return Model(replace(config, window=settings.attention_window or config.window))


def _random(config: ModelConfig, codec: TextCodec, settings: EngineConfig) -> Checkpoint:
    config = replace(config, norm_offset=1.0)  # Random norms have a stored scale of zero.
    return Checkpoint(_build_model(config, settings), codec, _read_random, "bfloat16")


def _read_random(name: str, shape: Shape, rows: slice | None) -> Float32[np.ndarray, "..."]:
    rng = np.random.default_rng([zlib.crc32(name.encode()), rows.start if rows else 0])
    return random_weight(name, (shape[0], rows.stop - rows.start, shape[2]) if rows else shape, rng)
