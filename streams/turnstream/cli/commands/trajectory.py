"""`turnstream trajectory`."""

from typing import Annotated

import typer

from turnstream.cli.output import Columns, complain, show

COLUMNS: Columns = {
    "server": lambda call: call.server,
    "tool": lambda call: call.tool,
    "outcome": lambda call: call.outcome,
    "elapsed ms": lambda call: call.elapsed_millis,
}


def command(trace_id: Annotated[str, typer.Argument(help="The trace whose tool calls to show.")]) -> None:
    """Show a trace's tool calls in order, as Temporal holds them."""
    import asyncio

    from turnstream.relay.history import read_trajectory
    from turnstream.settings import Settings

    calls = asyncio.run(read_trajectory(Settings.load(), trace_id))
    if not calls:
        complain(
            f"turnstream: Temporal holds no tool call of trace {trace_id}; "
            "`turnstream lag` shows whether the relay is behind"
        )
        raise typer.Exit(1)
    show([calls], COLUMNS)
