"""An inference server for Griffin models. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from griffin_serve.engine.request import SamplingParams, ScoredToken
    from griffin_serve.errors import GriffinError
    from griffin_serve.llm import LLM, Completion

__all__ = ["LLM", "Completion", "GriffinError", "SamplingParams", "ScoredToken"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `griffin-serve --help` does not wait for them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("griffin_serve.llm"), name)
