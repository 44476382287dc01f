"""Finds the commands, and turns a `TurnstreamError` into one line and exit code 2."""

import atexit
import os
import pkgutil
import sys
from contextlib import suppress
from importlib import import_module

import typer

from turnstream import compiled
from turnstream.cli import commands
from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError


def main() -> None:
    compiled.prefer()
    code: list[int] = []
    atexit.register(_exit_before_teardown, code)  # first, so that it runs last
    try:
        _run()
    except SystemExit as ending:
        code += [ending.code] if isinstance(ending.code, int) else []
        raise


def _exit_before_teardown(code: list[int]) -> None:
    """An admin client's own thread calls Python when a request ends, and crashes if Python is gone."""
    with suppress(OSError, ValueError):  # Python's own exit reports output that cannot be written
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        if code:
            os._exit(code[0])


def _run() -> None:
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
