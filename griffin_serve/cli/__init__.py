"""The `griffin-serve` command. Each subcommand imports its heavy parts only when it runs."""

import logging
import os
import sys
from typing import NoReturn

import typer

from griffin_serve.cli import bench
from griffin_serve.cli.chat import chat
from griffin_serve.cli.plan import plan
from griffin_serve.cli.quantize import quantize
from griffin_serve.cli.serve import serve
from griffin_serve.errors import GriffinError

# Plain help, because rich would take longer to import than everything else here.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (serve, chat, plan, quantize):
    app.command()(command)
app.add_typer(bench.app, name="bench")


@app.callback()
def _configure_logging() -> None:
    """An OpenAI-compatible inference server for RecurrentGemma and other Griffin models."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("griffin_serve").setLevel(logging.INFO)


def main() -> None:
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="griffin-serve", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        _exit(130)
    except GriffinError as error:
        _exit(1, str(error))
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's usage errors have no public base class.
            raise
        _exit(2, error.format_message())
    _exit(status or 0)


def _exit(status: int, problem: str | None = None) -> NoReturn:
    """Without waiting for threads that are still loading, compiling or running a model call."""
    if problem:
        print(f"error: {problem}", file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
