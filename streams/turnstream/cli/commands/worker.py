import resource
from contextlib import suppress
from typing import Annotated, Literal

import typer

from turnstream.tuning import collect_seldom


def command(
    only: Annotated[
        Literal["accounting", "relay"] | None,
        typer.Option(help="Run just this part. The accounting includes assembling traces."),
    ] = None,
) -> None:
    """Run the accounting, and the Temporal relay if it is set up. Creates missing topics."""
    import asyncio

    from turnstream import log_format
    from turnstream.settings import Settings

    settings = Settings.load()
    log_format.configure(settings.log_level)

    _allow_many_files()

    async def run() -> None:
        from turnstream.app import build
        from turnstream.monitoring import exporter

        app = build(settings, only)
        collect_seldom()
        with exporter.beside_worker(settings, app.owned):
            await app.serve()

    asyncio.run(run())


def _allow_many_files() -> None:
    """Each partition's store keeps its files open, and the usual soft limit is only 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
