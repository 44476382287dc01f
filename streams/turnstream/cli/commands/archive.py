from typing import Annotated

import typer

from turnstream.cli import output


def command(
    once: Annotated[bool, typer.Option("--once", help="Stop once it has what the topics hold now.")] = False,
    erase: Annotated[
        str | None,
        typer.Option(
            metavar="label.NAME:VALUE", help="Instead, delete these turns from the archive for good."
        ),
    ] = None,
    accept_gaps: Annotated[
        bool, typer.Option("--accept-gaps", help="Instead, declare that the noted gaps lost nothing.")
    ] = False,
) -> None:
    """Copy summaries and revisions into Delta Lake tables under TURNSTREAM_ARCHIVE_URL."""
    if once + (erase is not None) + accept_gaps > 1:
        raise typer.BadParameter("expected only one of --once, --erase and --accept-gaps")

    import asyncio

    from turnstream import log_format
    from turnstream.archive import service
    from turnstream.archive.archiver import Archiver
    from turnstream.archive.tables import Archive
    from turnstream.books import erasure
    from turnstream.reports.query import LABEL
    from turnstream.reports.words import counted
    from turnstream.settings import Settings

    settings = Settings.load()
    log_format.configure(settings.log_level)
    if erase is not None:
        key, _, value = erase.partition(":")
        if not (key.startswith(LABEL) and value):
            raise typer.BadParameter("expected a label, such as label.customer:acme", param_hint="--erase")
        print(f"Erased {counted(erasure.erase(Archive(settings), key.removeprefix(LABEL), value), 'turn')}.")
    elif accept_gaps:
        print(f"Accepted {counted(Archive(settings).accept_gaps(), 'gap')}.")
    elif once:
        with output.progress("records archived") as advance:
            Archiver(settings).catch_up(advance)
    else:
        asyncio.run(service.run(Archiver(settings)))
