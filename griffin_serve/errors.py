"""Errors whose message is written for the user, and is shown without a traceback."""


class GriffinError(Exception):
    """Base of every error that this package raises on purpose."""


class ConfigError(GriffinError, ValueError):
    """A setting is out of range, or does not fit the model."""


class CheckpointError(GriffinError):
    """A model cannot be found or read."""


class RequestError(GriffinError, ValueError):
    """One request is invalid. `field` names the part that is at fault."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class EngineError(GriffinError):
    """The engine could not finish a valid request."""


class BusyError(GriffinError):
    """The queue is full. The same request may succeed later."""


class UnavailableError(GriffinError):
    """The server is stopping, and takes no new work."""
