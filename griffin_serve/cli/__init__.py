"""The `griffin-serve` command. Each subcommand imports its heavy parts only when it runs."""

import logging
import sys

import typer

from griffin_serve.cli.serve import serve
from griffin_serve.errors import GriffinError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def _configure_logging() -> None:
    """An OpenAI-compatible inference server for RecurrentGemma and other Griffin models."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    for name in ("griffin_serve", "uvicorn.access"):
        logging.getLogger(name).setLevel(logging.INFO)


def main() -> None:
    try:
        app(prog_name="griffin-serve")
    except GriffinError as error:
        sys.exit(f"error: {error}")
