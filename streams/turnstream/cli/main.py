"""Finds the commands, and turns a `TurnstreamError` into one line and exit code 2."""

import pkgutil
import sys
from importlib import import_module

import typer

from turnstream import compiled
from turnstream.cli import commands
from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError


def main() -> None:
    compiled.prefer()
    cli = typer.Typer(
        help="Per-turn token accounting for AI agents. Settings come from TURNSTREAM_* variables.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        cli.command(module.name.replace("_", "-"))(
            import_module(f"{commands.__name__}.{module.name}").command
        )
    try:
        cli(prog_name="turnstream")
    except (TurnstreamError, OSError) as error:
        complain(f"turnstream: {error}")
        sys.exit(2)
