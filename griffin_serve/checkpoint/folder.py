"""Find a model's folder, on disk or on the Hugging Face Hub, and read its JSON files."""

import json
import re
from pathlib import Path
from typing import Any

from griffin_serve.errors import CheckpointError

DEMO_FOLDER = Path(__file__).parents[1] / "demo"

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SMALL_FILES = ["*.json", "*.jinja", "tokenizer.model"]
_MERGE_ADAPTER = (
    "{name} holds a PEFT adapter, not a whole model. Merge it into its base model, then serve "
    "the result:\n"
    "    model = peft.AutoPeftModelForCausalLM.from_pretrained({name!r})\n"
    "    model.merge_and_unload().save_pretrained('merged')\n"
    "    transformers.AutoTokenizer.from_pretrained({tokenizer!r}).save_pretrained('merged')"
)


def find_folder(name: str, *, with_weights: bool) -> Path:
    """Without weights, only the small files are downloaded."""
    path = Path(name).expanduser()
    if path.is_file():
        raise CheckpointError(f"{name} is a file. Give the folder that holds config.json.")
    is_local = path.is_dir()
    if not is_local:
        if not _HUB_ID.fullmatch(name):
            raise CheckpointError(
                f"{name!r} is not a folder, a Hub id such as google/recurrentgemma-2b-it, "
                "or a preset such as recurrentgemma-2b, griffin-100m, hawk-1.3b or mqa-7b."
            )
        path = _download(name, _SMALL_FILES + ["model*.safetensors"] * with_weights)

    has_config = (path / "config.json").exists()
    # A merged model may still hold an adapter's files.
    lacks_weights = (is_local or with_weights) and not any(path.glob("model*.safetensors*"))
    if (path / "adapter_config.json").exists() and (lacks_weights or not has_config):
        base = read_json(path / "adapter_config.json").get("base_model_name_or_path")
        tokenizer = name if has_tokenizer(path) else base
        raise CheckpointError(_MERGE_ADAPTER.format(name=name, tokenizer=tokenizer))
    if not has_config:
        inner = sorted(str(config.parent) for config in path.glob("*/config.json"))
        hint = f" Did you mean {inner[0]}?" if inner else ""
        raise CheckpointError(
            f"{name} has no config.json. A model folder holds config.json, model.safetensors or "
            f"its shards, and tokenizer.model or tokenizer.json.{hint}"
        )
    return path


def has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer.json").exists() or (folder / "tokenizer.model").exists()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise CheckpointError(f"{path} cannot be read as UTF-8 text: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    """A file that does not exist reads as empty."""
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{path} cannot be read as JSON: {error}") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} must hold a JSON object.")
    return content


def _download(repo: str, patterns: list[str]) -> Path:
    # Imported here, so that a local model never waits for it.
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(repo, allow_patterns=patterns, ignore_patterns="*/*"))
    except errors.GatedRepoError as error:
        raise CheckpointError(
            f"{repo} is gated. Accept its licence at https://huggingface.co/{repo}, then log in "
            "with `hf auth login` or set HF_TOKEN."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise CheckpointError(
            f"{repo} is neither a folder nor a model on the Hugging Face Hub. If it is private, "
            "log in with `hf auth login` or set HF_TOKEN."
        ) from error
    except (OSError, errors.HTTPError, errors.HFValidationError) as error:
        raise CheckpointError(
            f"{repo} is not a folder, and could not be downloaded: {error}\nIf it is gated, accept "
            f"its licence at https://huggingface.co/{repo} and log in with `hf auth login`."
        ) from error
