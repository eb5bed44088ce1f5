import json

import jsonschema
import pytest

from griffin_serve import LLM, SamplingParams

FINITE = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "<eos>": {"enum": ["é🦜", None, 1.5]},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 3},
    },
    "required": ["name", "age", "<eos>", "tags"],
    "additionalProperties": False,
    "$defs": {"tag": {"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": "^[a-c]{2}$"}]}},
    "x-guidance": {"whitespace_pattern": " +"},
}


@pytest.fixture(scope="module", params=["its own tokenizer", "the stand-in"])
def llm(request, checkpoint, tmp_path_factory):
    """Random weights."""
    if request.param == "its own tokenizer":
        return LLM(checkpoint, max_num_seqs=8, max_num_batched_tokens=16)
    folder = tmp_path_factory.mktemp("shape")
    (folder / "config.json").write_bytes((checkpoint / "config.json").read_bytes())
    return LLM(folder, load_format="dummy", max_num_seqs=8, max_num_batched_tokens=16)


def test_every_sample_finishes_and_is_valid(llm):
    params = [SamplingParams(json_schema=FINITE, seed=seed, max_tokens=200) for seed in range(100)]
    results = llm.generate(["JSON:"] * 100, params)
    assert {result.finish_reason for result in results} == {"stop"}
    for result in results:
        jsonschema.validate(json.loads(result.text), FINITE)
    assert len({result.text for result in results}) > 90


def test_a_number_may_end_early_and_a_free_neighbour_is_untouched(llm):
    free = SamplingParams(seed=1, max_tokens=20)
    schema = {"type": "integer", "minimum": 1, "maximum": 500}
    params = [SamplingParams(json_schema=schema, seed=seed, ignore_eos=True) for seed in range(30)]
    neighbour, *numbers = llm.generate(["Hi"] * 31, [free, *params])
    assert neighbour == llm.generate("Hi", free)[0]
    assert all(1 <= json.loads(one.text) <= 500 and one.finish_reason == "stop" for one in numbers)
