import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from griffin_serve.checkpoint.folder import DEMO_FOLDER
from griffin_serve.checkpoint.tokenizer_files import read_codec
from griffin_serve.text.detokenizer import Detokenizer, StopStrings
from griffin_serve.text.tokenizer import JsonTokenizer, StandInTokenizer
from tests.support.fakes import CODEC

TEXTS = ["Hi", " two  spaces ", "a\n\nb\t", "naïve 河 🦜", "x<end_of_turn>\n<bos>y", "\x00", ""]


def decode(tokenizer, tokens):
    detokenizer = Detokenizer(tokenizer, show_special=True)
    return "".join(map(detokenizer.push, tokens)) + detokenizer.flush()


def test_both_tokenizer_files_encode_as_transformers_does(checkpoint, oracle):
    assert (checkpoint / "tokenizer.json").exists()
    expected = oracle("encode", checkpoint, TEXTS)
    for tokenizer in (CODEC.tokenizer, read_codec(checkpoint, None).tokenizer):
        assert [tokenizer.encode(text) for text in TEXTS] == expected
        assert [decode(tokenizer, tokens) for tokens in expected] == TEXTS


@given(st.text(st.characters(codec="utf-8", exclude_characters="\u2581")))
def test_decoding_equals_sentencepiece(text):
    reference = sentencepiece.SentencePieceProcessor(str(DEMO_FOLDER / "tokenizer.model"))
    tokens = reference.encode(text)
    assert decode(CODEC.tokenizer, tokens) == reference.decode(tokens) == text


def test_byte_level_pieces_round_trip(oracle, tmp_path):
    oracle("write_byte_level_tokenizer", tmp_path / "tokenizer.json", TEXTS)
    tokenizer = JsonTokenizer(tmp_path / "tokenizer.json", set())
    for text in [*TEXTS, "".join(map(chr, range(512)))]:
        assert decode(tokenizer, tokenizer.encode(text)) == text


def test_the_stand_in_shows_every_token():
    tokenizer = StandInTokenizer()
    assert decode(tokenizer, tokenizer.encode("Hi there")) == "Hi there"
    assert all(decode(tokenizer, [token]).isprintable() for token in range(400))
    assert decode(tokenizer, [255_999]) == "<255999>"


@given(
    st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3)
)
def test_text_is_cut_before_the_first_stop_string(pieces, stops):
    expected = ""
    for piece in pieces:
        expected += piece
        if starts := [expected.index(stop) for stop in stops if stop in expected]:
            expected = expected[: min(starts)]
            break

    watcher, sent = StopStrings(stops), ""
    for number, piece in enumerate(pieces, 1):
        sent += watcher.push(piece, last=number == len(pieces))
        if watcher.matched:
            break
    assert sent == expected


@pytest.mark.parametrize(("text", "sent"), [("one ST", "one "), ("one STX", "one STX")])
def test_only_a_possible_stop_string_is_held_back(text, sent):
    assert StopStrings(["STOP"]).push(text) == sent
