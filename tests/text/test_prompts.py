import pytest

from griffin_serve.errors import ConfigError, RequestError
from griffin_serve.text.chat_template import ChatTemplate
from tests.support.fakes import CODEC
from tests.support.helpers import BOS

CHAT = [
    {"role": "user", "content": " Define cat. "},
    {"role": "assistant", "content": "A pet."},
    {"role": "user", "content": "And dog?"},
]
NO_SYSTEM = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system role') }}"
    "{% endif %}[{{ m.content }}]{% endfor %}"
)


def test_the_model_sees_exactly_one_bos():
    hi = CODEC.tokenizer.encode("Hi")
    for source in ("Hi", "<bos>Hi", hi, [BOS, *hi]):
        assert CODEC.prompt(source).tokens == [BOS, *hi]
    assert CODEC.prompt("").tokens == CODEC.prompt([]).tokens == [BOS]
    assert CODEC.prompt("Hi", add_bos=False).tokens == hi
    assert CODEC.chat_prompt(CHAT).tokens.count(BOS) == 1


def test_a_chat_is_encoded_as_transformers_does(checkpoint, oracle):
    assert CODEC.chat_prompt(CHAT).tokens == oracle("encode_chat", checkpoint, CHAT)


def test_a_refused_system_message_is_folded_into_the_first_turn():
    template = ChatTemplate(NO_SYSTEM, {})
    system = {"role": "system", "content": "Be brief."}
    assert template.render([system, CHAT[2]]) == "[Be brief.\n\nAnd dog?]"
    with pytest.raises(RequestError, match=r"messages: .*no system role"):
        template.render([CHAT[2], system])


def test_generation_tags_and_tojson_are_understood():
    source = "{%- generation -%} {{ ['<é>'] | tojson }} {%- endgeneration %}"
    assert ChatTemplate(source, {}).render(CHAT) == '["<é>"]'


def test_a_template_is_sandboxed():
    with pytest.raises(RequestError, match="unsafe"):
        ChatTemplate("{{ messages.__class__.__mro__ }}", {}).render(CHAT)


def test_a_broken_template_names_its_line():
    with pytest.raises(ConfigError, match="line 2"):
        ChatTemplate("fine\n{% for %}", {})
