import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from griffin_serve import LLM, SamplingParams
from griffin_serve.checkpoint.folder import DEMO_FOLDER
from griffin_serve.checkpoint.load import open_checkpoint
from griffin_serve.checkpoint.pieces import is_matrix
from griffin_serve.config import EngineConfig
from griffin_serve.errors import CheckpointError
from tests.support.helpers import random_prompt, run_command

ROOT = Path(__file__).parents[2]
WRITERS = {"today": [sys.executable, "params"], "0.5.7": [ROOT / ".venv-old-orbax/bin/python"]}


@pytest.fixture(scope="module", params=WRITERS)
def archive(request, checkpoint, oracle, tmp_path_factory):
    python, *wrapper = WRITERS[request.param]
    arrays, folder = tmp_path_factory.mktemp("npz") / "a.npz", tmp_path_factory.mktemp("archive")
    oracle("write_flax_arrays", checkpoint, arrays)
    script = ROOT / "tests/support/write_orbax.py"
    subprocess.run([python, script, arrays, folder / "2b-it", *wrapper], check=True)
    shutil.copy(DEMO_FOLDER / "tokenizer.model", folder)
    return folder


def open_folder(path):
    return open_checkpoint(EngineConfig(model=str(path), attention_window=2048))


@pytest.mark.parametrize("inner", ["", "2b-it"])
def test_it_holds_what_the_hugging_face_folder_does(archive, checkpoint, inner):
    flax, original = open_folder(archive / inner), open_folder(checkpoint)
    assert (flax.model.config, flax.dtype) == (original.model.config, "float32")
    for name, shape in original.model.shapes.items():
        rows = slice(1, shape[1]) if is_matrix(name) else None
        np.testing.assert_array_equal(*(one.read(name, shape, rows) for one in (flax, original)))
    turns = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi "}]
    expected = "<bos><start_of_turn>user\nBe kind.\n\nHi<end_of_turn>\n<start_of_turn>model\n"
    assert flax.codec.chat_prompt(turns).text == expected


@pytest.mark.parametrize("archive", ["0.5.7"], indirect=True)
def test_it_serves_and_can_be_quantised(archive, checkpoint, oracle, tmp_path):
    prompt, llm = random_prompt(40), LLM(archive, max_num_seqs=1, max_num_batched_tokens=64)
    (ours,) = llm.generate(prompt, SamplingParams(max_tokens=0, prompt_logprobs=True))
    (theirs,) = oracle("deepmind_scores", checkpoint, [prompt])
    np.testing.assert_allclose(
        [s.logprob for s in ours.prompt_logprobs], theirs["logprobs"], atol=1e-4
    )
    run_command("quantize", archive, tmp_path / "int8")
    quantized = open_folder(tmp_path / "int8")
    assert quantized.model.config == open_folder(archive).model.config
    assert quantized.codec.chat_template


def test_a_cut_archive_or_a_missing_tokenizer_is_named(archive, tmp_path):
    copy = shutil.copytree(archive, tmp_path / "copy")
    (copy / "tokenizer.model").rename(tmp_path / "tokenizer.model")
    with pytest.raises(CheckpointError, match=r"no tokenizer\.json or tokenizer\.model"):
        open_folder(copy)
    (tmp_path / "tokenizer.model").rename(copy / "tokenizer.model")
    largest = max((copy / "2b-it").rglob("*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    with pytest.raises(CheckpointError, match="damaged or incomplete"):
        opened = open_folder(copy)
        for name, shape in opened.model.shapes.items():
            opened.read(name, shape, None)
