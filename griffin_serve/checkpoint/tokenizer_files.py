"""Read a folder's tokenizer, special tokens and chat template."""

from pathlib import Path
from typing import Any

from griffin_serve.checkpoint.folder import has_tokenizer, read_json, read_text
from griffin_serve.errors import CheckpointError, ConfigError, GriffinError
from griffin_serve.text.chat_template import ChatTemplate
from griffin_serve.text.codec import TextCodec
from griffin_serve.text.tokenizer import (
    JsonTokenizer,
    SentencePieceTokenizer,
    StandInTokenizer,
    Tokenizer,
)

_GEMMA_TOKENS = {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "pad", "unk")}
_START_OF_TURN, _END_OF_TURN = "<start_of_turn>", "<end_of_turn>"
_STAND_IN_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "


def read_codec(folder: Path, chat_template: str | None, *, always_bos: bool = True) -> TextCodec:
    """`chat_template` is a file or a template's text, and replaces the folder's own.

    `always_bos` is for the Gemma family, which needs BOS even where a fine-tuning tool has
    cleared the tokenizer's setting.
    """
    try:
        return _read_codec(folder, chat_template, always_bos)
    except GriffinError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(
            f"{folder}: a tokenizer or generation setting has the wrong form ({error!r})."
        ) from error


def _read_codec(folder: Path, chat_template: str | None, always_bos: bool) -> TextCodec:
    settings = read_json(folder / "special_tokens_map.json")
    settings |= read_json(folder / "tokenizer_config.json")
    named = {
        role: _content(settings.get(role) or default) for role, default in _GEMMA_TOKENS.items()
    }
    tokenizer = _read_tokenizer(folder, settings, {*named.values(), _START_OF_TURN, _END_OF_TURN})

    # A chat model ends its turn with a token that generation_config.json often leaves out.
    ends = [tokenizer.find(named["eos_token"]), tokenizer.find(_END_OF_TURN)]
    for file in ("config.json", "generation_config.json"):
        listed = read_json(folder / file).get("eos_token_id")
        ends += listed if isinstance(listed, list) else [listed]

    source = _given_template(chat_template) or _own_template(folder, settings)
    bos = tokenizer.find(named["bos_token"])
    wants_bos = always_bos or settings.get("add_bos_token") or tokenizer.starts_texts_with(bos)
    return TextCodec(
        tokenizer,
        bos=bos if wants_bos else None,
        end_tokens=frozenset(int(token) for token in ends if token is not None),
        chat_template=ChatTemplate(source, named) if source else None,
        named_tokens={role: t for role, t in named.items() if tokenizer.find(t) is not None},
    )


def stand_in_codec(chat_template: str | None) -> TextCodec:
    tokenizer = StandInTokenizer()
    source = _given_template(chat_template) or _STAND_IN_TEMPLATE
    # Random weights mean nothing by any token, so none ends a reply.
    template = ChatTemplate(source, {})
    return TextCodec(tokenizer, tokenizer.find("<bos>"), frozenset(), template, _GEMMA_TOKENS)


def _read_tokenizer(folder: Path, settings: dict[str, Any], special: set[str]) -> Tokenizer:
    if not has_tokenizer(folder):
        raise CheckpointError(
            f"{folder} has no tokenizer.json or tokenizer.model. Copy the base model's tokenizer "
            "files into it."
        )
    listed = settings.get("added_tokens_decoder") or {}
    added = read_json(folder / "added_tokens.json")
    added |= {token["content"]: int(number) for number, token in listed.items()}
    special |= {token["content"] for token in listed.values() if token.get("special")}
    for key in ("additional_special_tokens", "extra_special_tokens"):
        extra = settings.get(key) or []
        special |= set(map(_content, extra.values() if isinstance(extra, dict) else extra))

    # tokenizer.json comes first, since it alone is sure to hold a fine-tune's added tokens.
    path = folder / "tokenizer.json"
    try:
        if path.exists():
            return JsonTokenizer(path, special)
        path = folder / "tokenizer.model"
        return SentencePieceTokenizer(path, added, special)
    except Exception as error:  # Neither library has an exception class of its own.
        raise CheckpointError(f"{path} is not a readable tokenizer: {error}") from error


def _content(token: str | dict[str, str]) -> str:
    return token if isinstance(token, str) else token["content"]


def _given_template(file_or_text: str | None) -> str | None:
    if file_or_text is None or "{{" in file_or_text or "{%" in file_or_text:
        return file_or_text
    path = Path(file_or_text).expanduser()
    if not path.is_file():
        raise ConfigError(f"--chat-template {file_or_text} is neither a file nor a Jinja template")
    return read_text(path)


def _own_template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    template = settings.get("chat_template")
    if isinstance(template, list):
        return next((one["template"] for one in template if one["name"] == "default"), None)
    return template
