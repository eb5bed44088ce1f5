"""An inference server for Griffin models. Only the names in `__all__` are public."""

from griffin_serve.engine.request import SamplingParams, ScoredToken
from griffin_serve.errors import GriffinError
from griffin_serve.llm import LLM, Completion

__all__ = ["LLM", "Completion", "GriffinError", "SamplingParams", "ScoredToken"]
