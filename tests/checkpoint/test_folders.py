import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from griffin_serve.checkpoint import pieces, placement
from griffin_serve.checkpoint.folder import DEMO_FOLDER
from griffin_serve.checkpoint.load import open_checkpoint
from griffin_serve.config import EngineConfig
from griffin_serve.errors import GriffinError, RequestError
from griffin_serve.kernels.layouts import Storage
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.sharding import tensor_mesh
from griffin_serve.model.state import empty_state
from tests.support.helpers import edit_json, random_prompt

HI = [{"role": "user", "content": "Hi"}]
NORM = "model.final_norm.weight"


def load(folder, **settings):
    return open_checkpoint(EngineConfig(model=str(folder), **settings))


def place(opened, dtype):
    return placement.place_weights(
        opened.model, opened.read, Storage("cpu", dtype), tensor_mesh(jax.devices(), 1)
    )


def assert_scores_as_transformers(folder, oracle):
    opened, tokens = load(folder), random_prompt(20)
    model = opened.model

    @jax.jit
    def logprobs(weights):
        chunk = Chunk(jnp.array([tokens]), jnp.array([0]), jnp.array([0]), jnp.array([20]))
        hidden, _ = model.forward(weights, empty_state(model.config, 1, 0, "float32"), chunk)
        return jax.nn.log_softmax(model.logits(weights, hidden, chunk.live))[0]

    ours = np.asarray(logprobs(place(opened, "float32")))[range(19), tokens[1:]]
    np.testing.assert_allclose(
        ours, oracle("transformers_scores", folder, tokens)["logprobs"], atol=1e-4
    )


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("options", "default_dtype"),
    [
        ({"dtype": "bfloat16", "max_shard_size": "200KB"}, "bfloat16"),
        ({"dtype": "float16", "add_tokens": ["<tool>"]}, "bfloat16"),
        ({"tie_word_embeddings": False, "block_types": ["attention", "recurrent"]}, "float32"),
        ({"num_key_value_heads": 3, "rope_theta": 500.0, "partial_rotary_factor": 1.0}, "float32"),
        ({"attention_bias": True}, "float32"),
    ],
)
def test_variants_that_transformers_writes(oracle, tmp_path, options, default_dtype):
    oracle("write_checkpoint", tmp_path, **options)
    assert load(tmp_path).dtype == default_dtype
    assert_scores_as_transformers(tmp_path, oracle)


def test_transformers_reads_the_demo_as_we_do(oracle):
    assert_scores_as_transformers(DEMO_FOLDER, oracle)
    assert sum(file.stat().st_size for file in DEMO_FOLDER.iterdir()) <= 10_000_000


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_reading_in_pieces_changes_nothing(checkpoint, monkeypatch, dtype):
    whole = place(load(checkpoint), dtype)
    monkeypatch.setattr(pieces, "_PIECE_VALUES", 1)
    jax.tree.map(np.testing.assert_array_equal, place(load(checkpoint), dtype), whole)


def test_old_spellings_of_the_config(folder):
    expected = load(folder).model.config
    old = {"_block_types": ["recurrent", "recurrent", "attention"], "rope_theta": 10_000}
    edit_json(folder / "config.json", ["block_types", "rope_parameters", "head_dim"], **old)
    assert load(folder).model.config == expected
    edit_json(folder / "config.json", lru_width=None, rope_theta=77, _block_types=["attention"])
    config = load(folder, load_format="dummy").model.config
    assert (config.rnn_width, config.rope_base, config.blocks) == (72, 77, ("attention",) * 4)


def test_the_tensors_decide_the_layer_pattern(folder):
    edit_json(folder / "config.json", block_types=["attention"])
    assert load(folder).model.config.blocks == ("recurrent", "recurrent", "attention", "recurrent")


@pytest.mark.parametrize(("change", "tied"), [(0, True), (1, False)])
def test_a_stored_head_is_used_only_if_it_differs(folder, change, tied):
    def add_head(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
        tensors["lm_head.weight"][-1, -1] += change

    edit_tensors(folder, add_head)
    assert load(folder).model.config.tie_embeddings == tied


@pytest.mark.parametrize("tokenizer_file", ["tokenizer.json", "tokenizer.model"])
def test_added_tokens(oracle, tmp_path, tokenizer_file):
    oracle("write_checkpoint", tmp_path, add_tokens=["<tool>"])
    (expected,) = oracle("encode", tmp_path, ["use <tool> now"])
    if tokenizer_file == "tokenizer.model":
        (tmp_path / "tokenizer.json").unlink()
        shutil.copy(DEMO_FOLDER / "tokenizer.model", tmp_path)
        (tmp_path / "added_tokens.json").write_text('{"<tool>": 4096}')
    tokenizer = load(tmp_path).codec.tokenizer
    assert 4096 in expected
    assert tokenizer.encode("use <tool> now") == expected
    assert tokenizer.token_bytes(4096) == b"<tool>"
    assert tokenizer.token_bytes(4097) == b""


def test_saved_training_lengths_do_not_cut_prompts(folder):
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    edit_json(folder / "tokenizer.json", truncation=truncation)
    assert len(load(folder).codec.tokenizer.encode("\n" * 9)) == 9


def test_end_of_turn_ends_a_reply_though_no_file_lists_it(folder):
    edit_json(folder / "generation_config.json", eos_token_id=[1, 77])
    codec = load(folder).codec
    assert codec.end_tokens == {1, 77, codec.tokenizer.find("<end_of_turn>")}


@pytest.mark.parametrize(
    ("family", "adds_bos", "bos"), [("gemma", False, 2), ("llama", True, 2), ("llama", False, None)]
)
def test_only_llama_follows_the_tokenizers_bos_setting(oracle, tmp_path, family, adds_bos, bos):
    oracle("write_checkpoint", tmp_path, family=family)
    edit_json(tmp_path / "tokenizer_config.json", ["add_bos_token"])
    if not adds_bos:
        edit_json(tmp_path / "tokenizer.json", post_processor=None)
    assert load(tmp_path).codec.bos == bos


def test_where_a_chat_template_comes_from(folder, tmp_path):
    def rendered(**settings):
        return load(folder, **settings).codec.chat_prompt(HI).text

    (folder / "chat_template.jinja").unlink()
    with pytest.raises(RequestError, match="--chat-template"):
        rendered()
    edit_json(folder / "tokenizer_config.json", chat_template="A{{ eos_token }}")
    assert rendered() == "A<eos>"
    edit_json(
        folder / "tokenizer_config.json", chat_template=[{"name": "default", "template": "B"}]
    )
    assert rendered() == "B"
    (tmp_path / "mine.jinja").write_text("C", encoding="utf-8-sig")
    assert rendered(chat_template=str(tmp_path / "mine.jinja")) == "C"
    assert rendered(chat_template="{{ messages[0].content }}") == "Hi"
    with pytest.raises(GriffinError, match="neither a file nor"):
        rendered(chat_template="missing.jinja")


def as_adapter(folder):
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text("{}")


def as_missing_shard(folder):
    (folder / "model.safetensors").rename(folder / "one.safetensors")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def with_config(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def with_tensors(edit):
    return lambda folder: edit_tensors(folder, edit)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json cannot be read as JSON"),
        (lambda f: (f / "tokenizer.json").unlink(), "no tokenizer.json or tokenizer.model"),
        (lambda f: (f / "tokenizer.json").write_text("{}"), "not a readable tokenizer"),
        (lambda f: (f / "model.safetensors").unlink(), "no model.safetensors"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "Pickled"),
        (lambda f: (f / "model.safetensors").write_text("version https://git-lfs"), "git lfs pull"),
        (as_adapter, "merge_and_unload"),
        (as_missing_shard, "lacks two.safetensors"),
        (with_config(model_type="gpt2"), "model_type is 'gpt2'"),
        (with_config(rope_parameters={"rope_type": "yarn"}), "rope_type is 'yarn'"),
        (with_config(model_type="llama", rope_scaling={"factor": 8}), "rope_scaling is"),
        (with_config(model_type="llama", hidden_act="relu"), "hidden_act is 'relu'"),
        (with_config(vocab_size=5000), r"shape \[4096, 72\], but config.json implies \[5000, 72\]"),
        (with_config(num_key_value_heads=2), r"heads \(3\) must be a multiple"),
        (with_config(num_hidden_layers=3), "holds model.layers.3"),
        (with_tensors(lambda t: t.pop(NORM)), f"lacks {NORM}"),
        (with_tensors(lambda t: t.update({NORM: t[NORM].astype(np.int8)})), f"{NORM} is I8"),
    ],
)
def test_a_wrong_folder_says_what_is_wrong(folder, damage, message):
    damage(folder)
    with pytest.raises(GriffinError, match=message):
        load(folder)


def test_a_wrong_name_says_what_to_give(folder):
    for name, message in [
        (folder.parent, f"Did you mean {folder}"),
        (folder / "config.json", "is a file"),
        (folder / "nowhere", "not a folder, a Hub id"),
        ("recurrentgemma-2b", "--load-format dummy"),
    ]:
        with pytest.raises(GriffinError, match=message):
            load(name)


def test_a_preset_has_random_weights_and_takes_text():
    opened = load("recurrentgemma-9b", load_format="dummy")
    name = "layers.0.mlp.up.matrix"
    first, second = (opened.read(name, (1, 64, 4096), slice(n, n + 32)) for n in (0, 32))
    assert first.shape == (1, 32, 4096)
    assert first.astype(float).std() == pytest.approx(4096**-0.5, rel=0.05)
    assert not np.array_equal(first, second)
    assert opened.codec.chat_prompt(HI).text == "user: Hi\nassistant: "


@pytest.mark.parametrize(
    "settings", [{"added_tokens_decoder": [1]}, {"eos_token": 5}, {"chat_template": [3]}]
)
def test_a_malformed_tokenizer_setting_is_named(folder, settings):
    (folder / "chat_template.jinja").unlink()
    edit_json(folder / "tokenizer_config.json", **settings)
    with pytest.raises(GriffinError, match="wrong form"):
        load(folder)
