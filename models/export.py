"""Write a trained Griffin as a Hugging Face folder, which transformers reads too."""

import json
import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from sentencepiece import SentencePieceProcessor

from griffin_serve.checkpoint.tensor_names import locate
from griffin_serve.config import ModelConfig
from models.corpus import WHOLE_PIECES


def export(config: ModelConfig, weights: dict[str, np.ndarray], corpus: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    tensors = {}
    for name, value in weights.items():
        stored = locate(name, value.shape, config, "recurrent_gemma")
        tensors[stored.name] = stored.from_ours(value)
    save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})

    model_config = {
        "architectures": ["RecurrentGemmaForCausalLM"],
        "model_type": "recurrent_gemma",
        "block_types": config.blocks,
        "num_hidden_layers": len(config.blocks),
        "vocab_size": config.vocab_size,
        "hidden_size": config.width,
        "intermediate_size": 2 * config.mlp_width,
        "lru_width": config.rnn_width,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads,
        "attention_window_size": config.window,
        "logits_soft_cap": config.logit_cap,
    }
    tokenizer = SentencePieceProcessor(str(corpus / "tokenizer.model"))
    tokenizer_config = {
        "tokenizer_class": "GemmaTokenizer",
        "add_bos_token": True,
        **{f"{name}_token": f"<{name}>" for name in ("bos", "eos", "pad", "unk")},
        "mask_token": None,  # Else transformers adds one, past the end of the embedding.
        "added_tokens_decoder": {
            tokenizer.piece_to_id(piece): {"content": piece, "special": piece.startswith("<")}
            for piece in WHOLE_PIECES
        },
    }
    for name, content in (("config", model_config), ("tokenizer_config", tokenizer_config)):
        (out / f"{name}.json").write_text(json.dumps(content, indent=2) + "\n")
    shutil.copy(Path(__file__).with_name("chat_template.jinja"), out)
    shutil.copy(corpus / "tokenizer.model", out)
    shutil.copy(corpus / "WORDNET_NOTICE", out)
