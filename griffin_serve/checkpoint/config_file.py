"""Read a `config.json`, in each spelling that transformers has used.

The defaults are transformers'. An option with one allowed value is not implemented.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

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
from griffin_serve.model.presets import recurrent_gemma_scale

Family = Literal["recurrent_gemma", "gemma", "llama"]
_Fraction = Annotated[float, Field(gt=0, le=1)]


class ConfigFile(NamedTuple):
    family: Family
    config: ModelConfig


class _Rope(BaseModel):
    rope_type: Literal["default"] = "default"
    rope_theta: PositiveFloat = 10_000.0
    partial_rotary_factor: _Fraction = 1.0


class _Named(BaseModel):
    model_type: Family


class _Common(_Rope):
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    rms_norm_eps: PositiveFloat = 1e-6
    tie_word_embeddings: bool = True
    attention_bias: bool = False
    rope_parameters: _Rope | None = None
    rope_scaling: None = None
    quantization_config: None = None

    def to_config(self) -> ModelConfig:
        raise NotImplementedError

    def _config(self, **by_family: Any) -> ModelConfig:
        nested = self.rope_parameters.model_dump(exclude_unset=True) if self.rope_parameters else {}
        rope = self.model_copy(update=nested)
        return ModelConfig(
            vocab_size=self.vocab_size,
            width=self.hidden_size,
            heads=self.num_attention_heads,
            head_dim=self.head_dim or self.hidden_size // self.num_attention_heads,
            kv_heads=self.num_key_value_heads or self.num_attention_heads,
            rope_base=rope.rope_theta,
            rope_fraction=rope.partial_rotary_factor,
            norm_eps=self.rms_norm_eps,
            tie_embeddings=self.tie_word_embeddings,
            qkv_bias=self.attention_bias,
            **by_family,
        )


class _RecurrentGemma(_Common):
    block_types: tuple[BlockKind, ...] = Field(
        GRIFFIN_PATTERN, min_length=1, validation_alias=AliasChoices("_block_types", "block_types")
    )
    lru_width: PositiveInt | None = None
    lru_only_real: bool = True  # DeepMind's name. transformers has no complex LRU.
    attention_window_size: PositiveInt = 2048
    conv1d_width: int = Field(4, ge=2)
    logits_soft_cap: NonNegativeFloat | None = 30.0
    embeddings_scale_by_sqrt_dim: bool = True
    partial_rotary_factor: _Fraction = 0.5
    hidden_activation: Literal["gelu_pytorch_tanh", "gelu_new"] = "gelu_pytorch_tanh"

    def to_config(self) -> ModelConfig:
        scaled = self.embeddings_scale_by_sqrt_dim
        return self._config(
            blocks=repeat_pattern(self.block_types, self.num_hidden_layers),
            mlp_width=self.intermediate_size // 2,  # The file counts the gate and up maps together.
            rnn_width=self.lru_width or self.hidden_size,
            gate_blocks=self.num_attention_heads,
            complex_lru=not self.lru_only_real,
            conv_width=self.conv1d_width,
            window=self.attention_window_size,
            embedding_scale=recurrent_gemma_scale(self.hidden_size) if scaled else 1.0,
            logit_cap=self.logits_soft_cap or None,
        )


class _Transformer(_Common):
    max_position_embeddings: PositiveInt

    def _config(self, **by_family: Any) -> ModelConfig:
        return super()._config(
            blocks=("attention",) * self.num_hidden_layers,
            mlp_width=self.intermediate_size,
            window=None,
            context_length=self.max_position_embeddings,
            attention_output_bias=self.attention_bias,
            **by_family,
        )


class _Gemma(_Transformer):
    head_dim: PositiveInt | None = 256
    max_position_embeddings: PositiveInt = 8192
    # The released files say "gelu", and mean the tanh form.
    hidden_act: Literal["gelu", "gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    use_bidirectional_attention: Literal[False] | None = None

    def to_config(self) -> ModelConfig:
        return self._config(embedding_scale=math.sqrt(self.hidden_size), mlp_bias=False)


class _Llama(_Transformer):
    max_position_embeddings: PositiveInt = 2048
    tie_word_embeddings: bool = False
    mlp_bias: bool = False
    hidden_act: Literal["silu"] = "silu"
    rope_interleaved: Literal[False] = False

    def to_config(self) -> ModelConfig:
        return self._config(activation="silu", norm_offset=0.0, mlp_bias=self.mlp_bias)


_SCHEMAS: dict[Family, type[_Common]] = {
    "recurrent_gemma": _RecurrentGemma,
    "gemma": _Gemma,
    "llama": _Llama,
}


def read_config(folder: Path) -> ConfigFile:
    path = folder / "config.json"
    return parse_config(read_json(path), path)


def parse_config(content: dict[str, Any], path: Path) -> ConfigFile:
    """`path` is for errors."""
    try:
        family = _Named.model_validate(content).model_type
        file = _SCHEMAS[family].model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise CheckpointError(f"{path} does not give {key}.") from error
        raise CheckpointError(
            f"{path}: {key} is {first['input']!r}, which is not supported. {first['msg']}."
        ) from error
    return ConfigFile(family, file.to_config())
