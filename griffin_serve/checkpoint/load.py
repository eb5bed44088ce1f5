"""Open whatever MODEL names: nothing (the demo), a folder, a Hub id or a preset."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from griffin_serve.checkpoint.config_file import read_config
from griffin_serve.checkpoint.folder import DEMO_FOLDER, find_folder, has_tokenizer
from griffin_serve.checkpoint.orbax_files import GEMMA_TEMPLATE, OrbaxFiles, find_flax_folders
from griffin_serve.checkpoint.pieces import ReadWeight, random_piece
from griffin_serve.checkpoint.quantized_folder import QuantizedFiles, is_quantized_folder
from griffin_serve.checkpoint.tensor_files import TensorFiles
from griffin_serve.checkpoint.tokenizer_files import read_codec, stand_in_codec
from griffin_serve.config import EngineConfig, ModelConfig, WeightFormat
from griffin_serve.errors import ConfigError
from griffin_serve.kernels.layouts import Storage
from griffin_serve.model.presets import PRESETS
from griffin_serve.model.stack import Model
from griffin_serve.text.codec import TextCodec


@dataclass(frozen=True)
class Checkpoint:
    """A model that has been checked, and whose weights have not been read yet."""

    model: Model
    codec: TextCodec
    read: ReadWeight
    dtype: str
    format: WeightFormat | None
    folder: Path | None = None  # Where its small files are,
    implied_files: dict[str, str] = field(default_factory=dict)  # and those that it does without.

    def storage(self, platform: str) -> Storage:
        return Storage(platform, self.dtype, self.format)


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

    if flax := find_flax_folders(Path(name).expanduser()):
        orbax = OrbaxFiles(flax.weights)
        codec = read_codec(flax.tokenizer, settings.chat_template or GEMMA_TEMPLATE)
        if is_random:
            return _random(orbax.config, codec, settings)
        implied = {
            "config.json": json.dumps(orbax.config_json),
            "chat_template.jinja": GEMMA_TEMPLATE,
        }
        return replace(_stored(orbax, codec, flax.tokenizer, settings), implied_files=implied)

    # The small files come first, so that a wrong model is refused before gigabytes are fetched.
    folder = find_folder(name, with_weights=False)
    family, config = read_config(folder)
    if is_random and not has_tokenizer(folder):
        return _random(config, stand_in_codec(settings.chat_template), settings)
    codec = read_codec(folder, settings.chat_template, always_bos=family != "llama")
    if is_random:
        return _random(config, codec, settings)

    folder = find_folder(name, with_weights=True)
    if is_quantized_folder(folder):
        return _stored(QuantizedFiles(folder, config), codec, folder, settings)
    return _stored(TensorFiles(folder, config, family), codec, folder, settings)


def _stored(
    files: TensorFiles | QuantizedFiles | OrbaxFiles,
    codec: TextCodec,
    folder: Path,
    settings: EngineConfig,
) -> Checkpoint:
    model = _build_model(files.config, settings)
    files.check(model.shapes)
    weight_format = _asked_format(settings) or files.format
    if files.format not in (None, weight_format):
        raise ConfigError(
            f"{settings.name} is already {files.format}. Quantise the original instead."
        )
    dtype = _dtype(settings, "float32" if files.is_float32 and not weight_format else "bfloat16")
    return Checkpoint(model, codec, files.read, dtype, weight_format, folder)


def _asked_format(settings: EngineConfig) -> WeightFormat | None:
    return WeightFormat.parse(settings.quantization) if settings.quantization else None


def _dtype(settings: EngineConfig, default: str) -> str:
    return default if settings.dtype == "auto" else settings.dtype


def _build_model(config: ModelConfig, settings: EngineConfig) -> Model:
    return Model(replace(config, window=settings.attention_window or config.window))


def _random(config: ModelConfig, codec: TextCodec, settings: EngineConfig) -> Checkpoint:
    config = replace(config, norm_offset=1.0)  # Random norms have a stored scale of zero.
    model, weight_format = _build_model(config, settings), _asked_format(settings)
    read = partial(random_piece, weight_format)
    return Checkpoint(model, codec, read, _dtype(settings, "bfloat16"), weight_format)
