from pathlib import Path
from typing import Annotated

import typer

from turnstream.cli import files
from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Files or folders, in place of the topics."),
    ] = None,
    formats: files.Formats = None,
    labels: files.Labels = None,
    provider: files.Provider = None,
) -> None:
    """Serve a web page and a JSON API of cost and usage, from the topics or from files."""
    from turnstream import log_format
    from turnstream.cli.summarizing import summaries
    from turnstream.settings import Settings
    from turnstream.web.serve.server import serve, serve_summaries

    settings = Settings.load()
    log_format.configure(settings.log_level)
    if paths or formats:
        problems, given = files.Problems(), files.parse_labels(labels)
        serve_summaries(
            settings,
            lambda: summaries(paths or [], formats or [], problems, labels=given, provider=provider),
            is_whole=lambda: not problems.has_unread,
            announce=lambda address: complain(f"Page: {address}"),
        )
    elif labels or provider:
        raise TurnstreamError("--label and --provider are for files; name some, or give --from")
    else:
        serve(settings)
