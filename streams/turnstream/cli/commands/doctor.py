from operator import attrgetter
from typing import Annotated, Literal

import typer

from turnstream.cli import output

_COLUMNS: output.Columns = {name: attrgetter(name) for name in ("status", "check", "detail")}


def command(
    only: Annotated[
        Literal["kafka", "registry", "redis", "temporal", "prices", "budgets", "archive", "build"] | None,
        typer.Option(help="Check just this."),
    ] = None,
) -> None:
    """Check what a worker with these settings needs, and say what to fix. Exits 1 if a check fails."""
    from turnstream.cli.checks import CHECKS
    from turnstream.settings import Settings

    settings = Settings.load()
    found = [finding for name in ([only] if only else CHECKS) for finding in CHECKS[name](settings)]
    output.show([found], _COLUMNS)
    raise typer.Exit(1 if any(finding.status == "fail" for finding in found) else 0)
