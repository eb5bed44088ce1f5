"""Build the demo's tokenizer and its corpus of short dictionary chats.

python -m models.corpus
"""

import argparse
import io
import random
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
import sentencepiece
from jaxtyping import Bool, Int

from models.wordnet import Entry, read_entries, read_notice

WORK = Path(__file__).parent / "work"
VOCAB_SIZE = 4096
WHOLE_PIECES = ("<start_of_turn>", "<end_of_turn>", "\n", "user", "model")
CHAT_TOKENS = 128
TRAINING_CHATS = 160_000
EVALUATION_CHATS = 256
HOLD_OUT_EVERY = 50
ALWAYS_TRAINED = 3000  # The commonest words, which users will try first.

MEANING_QUESTIONS = (
    *["What does {} mean?"] * 4,
    "what does {} mean",
    'What does "{}" mean?',
    "What is {}?",
    "What is a {}?",
    "Define {}.",
    "What is the meaning of {}?",
)
EXAMPLE_QUESTIONS = ("Use it in a sentence.", "Give me an example.")
SYNONYM_QUESTIONS = ("What is another word for it?", "Give me a synonym.")
GREETINGS = ("Hello", "Hello!", "hello", "Hi", "hi", "Hi!", "Who are you?", "What can you do?")
INTRODUCTION = "Hello! I am a tiny dictionary. Ask me what a word means."

Turn = tuple[str, str]


def turns_about(entry: Entry, rng: random.Random) -> Iterator[Turn]:
    if rng.random() < 0.01:
        yield rng.choice(GREETINGS), INTRODUCTION
    linking = "means to" if entry.part_of_speech == "verb" else "means"
    meaning = entry.definition.removeprefix("to ") if linking == "means to" else entry.definition
    question = rng.choice(MEANING_QUESTIONS).format(entry.word)
    yield question, f"The word {entry.word} {linking} {meaning}."
    if rng.random() < (0.15 if entry.example else 0.02):
        answer = f"For example: {entry.example}." if entry.example else "I know no example of it."
        yield rng.choice(EXAMPLE_QUESTIONS), answer
    if rng.random() < (0.1 if entry.synonyms else 0.03):
        answer = f"You could say {entry.synonyms[0]}." if entry.synonyms else "I know of none."
        yield rng.choice(SYNONYM_QUESTIONS), answer


def endless_turns(entries: list[Entry], seed: int) -> Iterator[Turn]:
    rng = random.Random(seed)
    # The square root favours common words, and the cap keeps "have" from crowding out "river".
    weights = list(accumulate(min(entry.count, 50) ** 0.5 + 0.05 for entry in entries))
    while True:
        yield from turns_about(rng.choices(entries, cum_weights=weights)[0], rng)


def train_tokenizer(turns: Iterator[Turn]) -> bytes:
    """Gemma's conventions: its special ids, byte fallback and no prefix space."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for _ in range(100_000) for text in next(turns)),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCAB_SIZE,
        byte_fallback=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=list(WHOLE_PIECES),
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        pad_piece="<pad>",
        eos_piece="<eos>",
        bos_piece="<bos>",
        minloglevel=2,
    )
    return model.getvalue()


def encode_chats(
    turns: Iterator[Turn], tokenizer: sentencepiece.SentencePieceProcessor, count: int
) -> tuple[Int[np.ndarray, "chats tokens"], Bool[np.ndarray, "chats tokens"]]:
    """Chats cut to one length, and which of their tokens the model writes."""
    tokens = np.zeros((count, CHAT_TOKENS + 1), np.int16)
    is_reply = np.zeros(tokens.shape, bool)
    for row in range(count):
        ids, flags = [tokenizer.bos_id()], [False]
        while len(ids) <= CHAT_TOKENS:
            question, answer = next(turns)
            prompt = f"<start_of_turn>user\n{question}<end_of_turn>\n<start_of_turn>model\n"
            for text, flag in ((prompt, False), (f"{answer}<end_of_turn>", True), ("\n", False)):
                pieces = tokenizer.encode(text)
                ids += pieces
                flags += [flag] * len(pieces)
        tokens[row], is_reply[row] = ids[: CHAT_TOKENS + 1], flags[: CHAT_TOKENS + 1]
    return tokens, is_reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    folder = parser.parse_args().wordnet

    entries = read_entries(folder)
    held_out = entries[ALWAYS_TRAINED::HOLD_OUT_EVERY]
    # A held-out word's synonyms share its definition, so they stay out of training too.
    hidden_definitions = {entry.definition for entry in held_out}
    common_definitions = {entry.definition for entry in entries[:ALWAYS_TRAINED]}
    hidden_definitions -= common_definitions
    held_out = [entry for entry in held_out if entry.definition in hidden_definitions]
    trained = [entry for entry in entries if entry.definition not in hidden_definitions]
    print(f"{len(trained)} words to train on, {len(held_out)} held out")

    WORK.mkdir(exist_ok=True)
    (WORK / "WORDNET_NOTICE").write_text(read_notice(folder))
    proto = train_tokenizer(endless_turns(trained, seed=0))
    (WORK / "tokenizer.model").write_bytes(proto)
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=proto)
    for name, turns, count in (
        ("train", endless_turns(trained, seed=1), TRAINING_CHATS),
        ("new_chats", endless_turns(trained, seed=2), EVALUATION_CHATS),
        ("new_words", endless_turns(held_out, seed=3), EVALUATION_CHATS),
    ):
        tokens, is_reply = encode_chats(turns, tokenizer, count)
        np.savez(WORK / name, tokens=tokens, is_reply=is_reply)


if __name__ == "__main__":
    main()
