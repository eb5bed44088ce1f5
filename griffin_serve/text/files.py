"""Read a text file as people save it."""

import codecs
from pathlib import Path

from griffin_serve.errors import ConfigError


def read_user_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte order mark. Any kind of line end becomes a line feed."""
    try:
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
    if "\0" in text:
        raise ConfigError(f"{path} holds NUL bytes, so it is binary or UTF-16. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
