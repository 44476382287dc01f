import sys
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnstream.cli import output, views

if TYPE_CHECKING:
    from turnstream.explain.explanation import Explanation


def _count(name: str) -> Callable[[Any], object]:
    def read(call: Any) -> object:
        count, at_least = (getattr(usage, name, None) for usage in (call.usage, call.usage_at_least))
        return f"? ≥{at_least:,}" if count is None and at_least else count

    return read


_CALLS: output.Columns = {
    "call": attrgetter("id"),
    "provider": attrgetter("provider"),
    "model": attrgetter("model"),
    "input": _count("input_tokens"),
    "cache read": _count("cache_read_input_tokens"),
    "cache write": _count("cache_write_input_tokens"),
    "output": _count("output_tokens"),
    "cost": lambda call: views.cost(call.cost_nano_usd, call.cost_at_least_nano_usd),
    "cause": lambda call: call.failure_cause or "",
}


def command(
    job_id: Annotated[str, typer.Argument(help="The turn's runtime_job_id.")],
    hours: Annotated[
        int | None, typer.Option(min=1, help="List only events of the last so many hours: faster.")
    ] = None,
) -> None:
    """Show a turn's events, calls and summary, and why it is unknown or open. Exits 1 if there is none."""
    import time

    from turnstream.explain.explanation import explain
    from turnstream.explain.turn_records import TurnRecords
    from turnstream.kafka import clients
    from turnstream.pricing.loading import load_prices
    from turnstream.settings import Settings

    if not job_id or job_id.encode(errors="replace").decode() != job_id:
        raise typer.BadParameter("expected a job id in UTF-8", param_hint="JOB_ID")
    settings = Settings.load()
    prices = load_prices(settings.prices_file)
    since = max(round(time.time() * 1000) - hours * 3_600_000, 0) if hours else 0
    with clients.explained("read the turn's records"):
        turn = explain(TurnRecords(settings, job_id), job_id, since, prices)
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
    if turn.calls:
        output.print_table(turn.calls, _CALLS, "Calls")
    if turn.rejects:
        output.print_table(turn.rejects, views.REJECT, "Rejects")
    if turn.revisions:
        output.print_table(turn.revisions, views.REVISION, "Revisions")
    if summary := turn.summary or turn.so_far:
        title = "If it closed now" if turn.so_far else "Summary, revised" if turn.revisions else "Summary"
        output.print_table([views.as_json(summary) | {"revisions": turn.revisions}], views.SUMMARY, title)
    if turn.trace_id:
        print(output.plain(f"Trace: {turn.trace_id}"))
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
