from operator import attrgetter
from typing import Annotated

import typer

from turnstream.cli import output

_COLUMNS: output.Columns = {
    "group": attrgetter("group"),
    "topic": attrgetter("topic"),
    "partition": attrgetter("partition"),
    "records": attrgetter("lag_records"),
    "seconds": attrgetter("lag_seconds"),
    "held": attrgetter("uncommitted_records"),
}


def command(
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this group. May be repeated.")
    ] = None,
    serve: Annotated[
        int | None, typer.Option(metavar="PORT", min=1, max=65535, help="Export it to Prometheus instead.")
    ] = None,
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=60, help="Between measurements, with --serve.")
    ] = 5,
) -> None:
    """Show how far the workers, and every reader of the app's topics, are behind."""
    import signal
    import threading
    from contextlib import closing

    from turnstream import log_format
    from turnstream.monitoring import exporter
    from turnstream.monitoring.lag import LagMeter
    from turnstream.settings import Settings

    settings = Settings.load()
    named = list(dict.fromkeys(group or ()))
    if "" in named:
        raise typer.BadParameter("expected a group's name", param_hint="--group")
    if serve is None:
        with closing(LagMeter(settings)) as meter:
            output.show(map(meter.measure, named or meter.groups()), _COLUMNS)
        return
    log_format.configure(settings.log_level)
    stop = threading.Event()
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda *_: stop.set())
    exporter.serve(settings, serve, named, interval, stop)
