import sys
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnstream.cli import output, views

if TYPE_CHECKING:
    from turnstream.cli.explanation import Explanation


def command(
    job_id: Annotated[str, typer.Argument(help="The turn's runtime_job_id.")],
    hours: Annotated[
        int | None, typer.Option(min=1, help="List only events of the last so many hours: faster.")
    ] = None,
) -> None:
    """Show a turn's events, rejects and summary, and why it is unknown or open. Exits 1 if there is none."""
    import time

    from turnstream.cli.explanation import explain
    from turnstream.cli.turn_records import TurnRecords
    from turnstream.kafka import clients
    from turnstream.settings import Settings

    if not job_id or job_id.encode(errors="replace").decode() != job_id:
        raise typer.BadParameter("expected a job id in UTF-8", param_hint="JOB_ID")
    settings = Settings.load()
    since = max(round(time.time() * 1000) - hours * 3_600_000, 0) if hours else 0
    with clients.explained("read the turn's records"):
        turn = explain(TurnRecords(settings, job_id), job_id, since)
    if turn.state == "not_found":
        within = f" within --hours {hours}" if hours else ""
        output.complain(f"turnstream: app {settings.app_id} has no record of job {job_id}{within}")
        raise typer.Exit(1)
    if sys.stdout.isatty():
        _print(turn)
    else:
        output.show([[turn]], {})


def _print(turn: "Explanation") -> None:
    events: output.Columns = {
        **{name: attrgetter(name) for name in ("partition", "offset")},
        "kind": lambda seen: seen.event.__struct_config__.tag,
        "about": lambda seen: _about(seen.event),
        "fate": attrgetter("fate"),
    }
    if turn.events:
        output.print_table(turn.events, events, "Events")
    if turn.rejects:
        output.print_table(turn.rejects, views.REJECT, "Rejects")
    if summary := turn.summary or turn.so_far:
        title = "Summary" if turn.summary else "If it closed now"
        output.print_table([views.as_json(summary)], views.SUMMARY, title)
    for line in turn.why:
        print(output.plain(line))


def _about(event: Any) -> str:
    def count(number: int | None) -> str:
        return "?" if number is None else f"{number:,}"

    if outcome := getattr(event, "outcome", None):
        return f"{outcome.status}, {count(outcome.observation_count)} observations"
    if call := getattr(event, "observation", None):
        tokens = [count(getattr(call.usage, name, None)) for name in ("input_tokens", "output_tokens")]
        return f"{call.id}: {tokens[0]} in, {tokens[1]} out"
    return f"{event.transform.id}: {event.transform.source}"
