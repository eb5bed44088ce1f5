"""llama.cpp on Gemma 2B's shape, with random weights of the type that is named: F16, Q8_0, ..."""

import os
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from benchmarks.peer_workers.protocol import PREFILL_TOKENS, answer, seconds

WIDTH, MLP, LAYERS, HEADS, HEAD_DIM, VOCAB = 2048, 16_384, 18, 8, 256, 256_000
STEPS = 16
_LAYER = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (HEAD_DIM, WIDTH),
    "attn_v": (HEAD_DIM, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (MLP, WIDTH),
    "ffn_up": (MLP, WIDTH),
    "ffn_down": (WIDTH, MLP),
}


def write_model(path: Path, kind: gguf.GGMLQuantizationType) -> None:
    writer = gguf.GGUFWriter(path, "gemma")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(MLP)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(1)
    writer.add_key_length(HEAD_DIM)
    writer.add_value_length(HEAD_DIM)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{n:02X}>" if n < 256 else f"t{n}" for n in range(VOCAB)])
    rng = np.random.default_rng(0)

    def matrix(out: int, inputs: int) -> np.ndarray:
        """A few rows, repeated. They are as slow to read as different ones."""
        rows = rng.standard_normal((64, inputs), np.float32) / inputs**0.5
        return np.tile(gguf.quantize(rows, kind), (out // 64, 1))

    ones, layer = np.ones(WIDTH, np.float32), {name: matrix(*size) for name, size in _LAYER.items()}
    writer.add_tensor("token_embd.weight", matrix(VOCAB, WIDTH), raw_dtype=kind)
    writer.add_tensor("output_norm.weight", ones)
    for number in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{number}.{name}.weight", ones)
        for name, values in layer.items():
            writer.add_tensor(f"blk.{number}.{name}.weight", values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder) / "model.gguf", gguf.GGMLQuantizationType[sys.argv[1]])
        model = llama_cpp.Llama(
            str(path),
            n_ctx=2 * PREFILL_TOKENS,
            n_threads=cores,
            n_threads_batch=cores,
            flash_attn=True,
            use_mmap=False,
            verbose=False,
        )

    def alone() -> float:
        """With no sampling and no HTTP, which favours the peer."""
        model.reset()
        model.eval([300] * 8)
        return STEPS / sum(seconds(lambda: model.eval([301])) for _ in range(STEPS))

    def prefill() -> float:
        model.reset()
        return PREFILL_TOKENS / seconds(lambda: model.eval(range(300, 300 + PREFILL_TOKENS)))

    answer({"alone": alone, "prefill": prefill})


if __name__ == "__main__":
    main()
