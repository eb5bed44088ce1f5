import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from griffin_serve import LLM, SamplingParams
from griffin_serve.checkpoint.folder import DEMO_FOLDER
from griffin_serve.checkpoint.load import open_checkpoint
from griffin_serve.config import EngineConfig
from griffin_serve.errors import GriffinError
from tests.support.helpers import edit_json, random_prompt, run_command
from tests.support.matrices import read_rows

TEXT = "What does river mean?\nThe word river means a large natural stream of water.\n" * 40
STORED = Path(__file__).parents[1] / "stored"
SMALL = {"max_num_seqs": 1, "max_num_batched_tokens": 64, "enable_prefix_caching": False}


def scores(llm, prompt):
    (result,) = llm.generate(prompt, SamplingParams(max_tokens=0, prompt_logprobs=True))
    return np.array([score.logprob for score in result.prompt_logprobs])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("quantized")
    (root / "text").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-16"))
    flags = ["--quantization", "int4", "--eval", root / "text", "--eval-tokens", 300]
    return root / "int4", run_command("quantize", DEMO_FOLDER, root / "int4", *flags).stdout


def test_a_folder_serves_as_quantising_at_start_up_does_and_as_eval_says(written):
    folder, printed = written
    stored, fresh = LLM(folder, **SMALL), LLM(quantization="int4", **SMALL)
    prompt = stored.generate(TEXT, SamplingParams(max_tokens=0))[0].prompt_token_ids[:301]
    np.testing.assert_array_equal(scores(stored, prompt), scores(fresh, prompt))
    _, after, divergence, agreement = map(
        float, re.search(r"ity: (\S+) -> (\S+).*\n.*: (\S+) nats\n.*: (\S+)%", printed).groups()
    )
    assert after == pytest.approx(np.exp(-scores(stored, prompt).mean()), rel=0.01)
    assert 0 < divergence < 0.3 and 70 < agreement < 100
    (answer,) = stored.chat(
        [{"role": "user", "content": "What does river mean?"}], SamplingParams(temperature=0)
    )
    assert "river means" in answer.text


def test_gates_and_norms_keep_their_bits_and_the_rest_takes_four_and_a_half(written):
    stored, original = (
        open_checkpoint(EngineConfig(model=str(f))) for f in (written[0], DEMO_FOLDER)
    )
    for name, shape in original.model.shapes.items():
        rows = slice(0, shape[1]) if name.endswith(".matrix") else None
        ours, theirs = stored.read(name, shape, rows), original.read(name, shape, rows)
        if rows and "_gate" not in name:
            assert 8 * sum(part.nbytes for part in ours) == 4.5 * theirs.size
        else:
            assert ours.tobytes() == theirs.tobytes()


def test_a_folder_of_format_version_1_still_opens():
    """tests/stored/README.md says how it was made."""
    opened = open_checkpoint(EngineConfig(model=str(STORED / "quantized-1")))
    original = load_file(STORED / "quantized-1-original.safetensors")
    for name, shape in opened.model.shapes.items():
        piece = opened.read(name, shape, slice(0, shape[1]) if name.endswith(".matrix") else None)
        values = read_rows(piece, "e2m4")[:, :, : shape[2]] if isinstance(piece, tuple) else piece
        expected = original[name].astype(float)
        np.testing.assert_allclose(
            values.astype(float), expected, atol=0.04 * np.abs(expected).max()
        )


def test_an_odd_sized_model_runs_in_exmy(checkpoint, oracle):
    prompt = random_prompt(60)
    (exact,) = oracle("deepmind_scores", checkpoint, [prompt])
    errors = scores(LLM(checkpoint, quantization="e2m5", **SMALL), prompt) - exact["logprobs"]
    assert 0 < np.abs(errors).mean() < 0.05


@pytest.mark.parametrize(
    ("manifest", "settings", "message"),
    [
        ({"format_version": 2}, {}, "format version 2"),
        ({"quantization": "int8"}, {}, "does not match"),
        ({"blocks": 5}, {}, "blocks"),
        ({}, {"quantization": "int8"}, "already int4"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused(written, tmp_path, manifest, settings, message):
    copy = shutil.copytree(written[0], tmp_path / "copy")
    edit_json(copy / "quantization.json", **manifest)
    with pytest.raises(GriffinError, match=message):
        open_checkpoint(EngineConfig(model=str(copy), **settings))


def test_a_failure_leaves_nothing_and_overwrites_nothing(written, folder, tmp_path):
    assert "already exists" in run_command("quantize", folder, written[0], status=1).stderr
    tensors = load_file(folder / "model.safetensors")
    tensors["model.layers.3.mlp_block.up_proj.weight"][5, 5] = np.nan
    save_file(tensors, folder / "model.safetensors")
    assert "layers.3.mlp.up" in run_command("quantize", folder, tmp_path / "out", status=1).stderr
    assert list(tmp_path.iterdir()) == [folder]
