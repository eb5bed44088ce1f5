"""Read a RecurrentGemma `config.json`, in each spelling that transformers has used."""

from pathlib import Path
from typing import Literal

from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from griffin_serve.checkpoint.folder import read_json
from griffin_serve.config import GRIFFIN_PATTERN, BlockKind, ModelConfig, repeat_pattern
from griffin_serve.errors import CheckpointError


class _Rope(BaseModel):
    rope_type: Literal["default"] = "default"
    rope_theta: PositiveFloat = 10_000.0
    partial_rotary_factor: float = Field(0.5, gt=0, le=1)


class _ConfigFile(_Rope):
    """The defaults are transformers'. An option with one allowed value is not implemented."""

    model_type: Literal["recurrent_gemma"]
    vocab_size: PositiveInt = 256_000
    hidden_size: PositiveInt = 2560
    intermediate_size: PositiveInt = 7680
    lru_width: PositiveInt | None = None
    num_hidden_layers: PositiveInt = 26
    block_types: tuple[BlockKind, ...] = Field(
        GRIFFIN_PATTERN, min_length=1, validation_alias=AliasChoices("_block_types", "block_types")
    )
    num_attention_heads: PositiveInt = 10
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    attention_window_size: PositiveInt = 2048
    conv1d_width: int = Field(4, ge=2)
    rms_norm_eps: PositiveFloat = 1e-6
    logits_soft_cap: NonNegativeFloat | None = 30.0
    embeddings_scale_by_sqrt_dim: bool = True
    tie_word_embeddings: bool = True
    rope_parameters: _Rope | None = None
    rope_scaling: None = None
    attention_bias: Literal[False] = False
    hidden_activation: Literal["gelu_pytorch_tanh", "gelu_new"] = "gelu_pytorch_tanh"
    quantization_config: None = None


def read_config(folder: Path) -> ModelConfig:
    path = folder / "config.json"
    try:
        file = _ConfigFile.model_validate(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        found = "missing" if first["type"] == "missing" else f"{first['input']!r}"
        raise CheckpointError(
            f"{path}: {key} is {found}, which is not supported. {first['msg']}."
        ) from error

    nested = file.rope_parameters.model_dump(exclude_unset=True) if file.rope_parameters else {}
    file = file.model_copy(update=nested)
    return ModelConfig(
        blocks=repeat_pattern(file.block_types, file.num_hidden_layers),
        vocab_size=file.vocab_size,
        width=file.hidden_size,
        mlp_width=file.intermediate_size // 2,  # The file counts the gate and the up map together.
        rnn_width=file.lru_width or file.hidden_size,
        gate_blocks=file.num_attention_heads,
        heads=file.num_attention_heads,
        head_dim=file.head_dim or file.hidden_size // file.num_attention_heads,
        kv_heads=file.num_key_value_heads or file.num_attention_heads,
        window=file.attention_window_size,
        conv_width=file.conv1d_width,
        rope_base=file.rope_theta,
        rope_fraction=file.partial_rotary_factor,
        norm_eps=file.rms_norm_eps,
        scale_embeddings=file.embeddings_scale_by_sqrt_dim,
        tie_embeddings=file.tie_word_embeddings,
        logit_cap=file.logits_soft_cap or None,
    )
