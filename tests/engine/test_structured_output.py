import json

import jsonschema
import pytest

from griffin_serve import LLM, GriffinError, SamplingParams
from griffin_serve.checkpoint.tokenizer_files import stand_in_codec
from griffin_serve.text.grammar import GrammarCompiler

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


@pytest.fixture(scope="module")
def llm(checkpoint):
    """Random weights."""
    return LLM(checkpoint, max_num_seqs=8, max_num_batched_tokens=16)


def test_the_stand_in_tokenizer_writes_ascii_and_refuses_the_rest():
    compiler = GrammarCompiler(stand_in_codec(None), 1000)
    grammar = compiler.compile({"const": "é".encode().hex()})
    assert [grammar.advance(3 + byte) for byte in b'"c3a9"'] == [False] * 5 + [True]
    with pytest.raises(GriffinError, match="cannot write"):
        compiler.compile({"const": "é"})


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
