"""Text to token ids, and each id to the bytes that it stands for."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers

_SPACE = "\u2581"  # How SentencePiece writes a space.
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


class Tokenizer(ABC):
    special_ids: frozenset[int]  # Control tokens, which a reply does not show.

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Add no token, but read the text of a control token as that token."""

    @abstractmethod
    def token_bytes(self, token: int) -> bytes:
        """Empty for an id past the tokenizer's last, since embeddings are often padded."""

    @abstractmethod
    def find(self, piece: str) -> int | None:
        """The id of the token with exactly this name."""

    def starts_texts_with(self, token: int | None) -> bool:
        """Whether the tokenizer's own file asks for this token before every text."""
        return False


class SentencePieceTokenizer(Tokenizer):
    """`tokenizer.model`, and the tokens that a fine-tune added in the JSON files beside it."""

    def __init__(self, path: Path, added: Mapping[str, int], special_names: set[str]) -> None:
        self._model = model = sentencepiece.SentencePieceProcessor(model_file=str(path))
        self._size = model.get_piece_size()
        self._whole = dict(added)  # Tokens that are cut out of the text before SentencePiece runs.
        special_names = special_names | {
            model.id_to_piece(token) for token in range(self._size) if model.is_control(token)
        }
        special = {name: token for name in special_names if (token := self.find(name)) is not None}
        self.special_ids = frozenset(special.values())
        self._whole |= special
        self._whole_names = {token: name for name, token in self._whole.items()}
        longest_first = sorted(self._whole, key=len, reverse=True)
        self._splitter = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in self._splitter.split(text):
            tokens += [self._whole[part]] if part in self._whole else self._model.encode(part)
        return tokens

    def token_bytes(self, token: int) -> bytes:
        if token in self._whole_names:
            return _piece_bytes(self._whole_names[token])
        return _piece_bytes(self._model.id_to_piece(token)) if token < self._size else b""

    def find(self, piece: str) -> int | None:
        if piece in self._whole:
            return self._whole[piece]
        token = self._model.piece_to_id(piece)
        return token if self._model.id_to_piece(token) == piece else None


class JsonTokenizer(Tokenizer):
    """`tokenizer.json`, with SentencePiece-style or byte-level pieces."""

    def __init__(self, path: Path, special_names: set[str]) -> None:
        loaded: Any = tokenizers.Tokenizer.from_file(str(path))
        self._byte_level = "ByteLevel" in repr(loaded.decoder)
        # A fine-tune often saves its training lengths, which would cut or pad our prompts.
        if hasattr(loaded, "compile"):  # tokenizers 1.0 separates editing from use.
            loaded.padding = loaded.truncation = None
            self._model = loaded.compile()
            self._added = self._model.added_tokens
        else:
            loaded.no_padding()
            loaded.no_truncation()
            self._model = loaded
            self._added = loaded.get_added_tokens_decoder()
        named = {token for name in special_names if (token := self.find(name)) is not None}
        self.special_ids = frozenset(named | {i for i, t in self._added.items() if t.special})

    def encode(self, text: str) -> list[int]:
        return list(self._model.encode(text, add_special_tokens=False).ids)

    def token_bytes(self, token: int) -> bytes:
        piece = self._model.id_to_token(token) or ""
        if not self._byte_level:
            return _piece_bytes(piece)
        return piece.encode() if token in self._added else bytes(_BYTE_OF[char] for char in piece)

    def find(self, piece: str) -> int | None:
        return self._model.token_to_id(piece)

    def starts_texts_with(self, token: int | None) -> bool:
        return list(self._model.encode("a").ids)[:1] == [token]


class StandInTokenizer(Tokenizer):
    """For random weights: a token for each byte, and something visible for every other id."""

    _NAMES = ("<pad>", "<eos>", "<bos>")
    special_ids = frozenset(range(len(_NAMES)))

    def encode(self, text: str) -> list[int]:
        return [byte + len(self._NAMES) for byte in text.encode()]

    def token_bytes(self, token: int) -> bytes:
        if token < len(self._NAMES):
            return self._NAMES[token].encode()
        byte = token - len(self._NAMES)
        return bytes([byte]) if ord(" ") <= byte <= ord("~") else f"<{token}>".encode()

    def find(self, piece: str) -> int | None:
        return self._NAMES.index(piece) if piece in self._NAMES else None


def _piece_bytes(piece: str) -> bytes:
    if match := _BYTE_PIECE.fullmatch(piece):
        return bytes.fromhex(match[1])
    return piece.replace(_SPACE, " ").encode()


def _byte_level_alphabet() -> dict[str, int]:
    """Printable bytes stand for themselves. The others take the code points from 256 on."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = sorted(set(range(256)) - set(printable))
    return {chr(byte): byte for byte in printable} | {
        chr(256 + rank): byte for rank, byte in enumerate(others)
    }


_BYTE_OF = _byte_level_alphabet()
