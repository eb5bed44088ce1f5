"""The JSON files that `bench` writes. docs/benchmarking.md defines the format."""

import json
import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from griffin_serve.errors import ConfigError
from griffin_serve.text.files import read_user_text

FORMAT = "griffin-serve-bench"
FORMAT_VERSION = 1

Result = dict[str, Any]


def stamp(kind: str, content: Result) -> Result:
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": version("griffin-serve"),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        **content,
    }


def read_result(path: Path) -> Result:
    try:
        result = json.loads(read_user_text(path))
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(result, dict) or result.get("format") != FORMAT:
        raise ConfigError(f"{path} was not written by `griffin-serve bench`")
    if result.get("format_version") != FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {result.get('format_version')!r}, and this griffin-serve "
            f"reads version {FORMAT_VERSION}. Upgrade it."
        )
    return result


def check_writable(*paths: Path | None) -> None:
    """Before the run, so that a typing mistake does not cost its results."""
    for path in filter(None, paths):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ConfigError(f"{path} cannot be written")
