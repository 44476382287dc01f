from collections.abc import Iterator
from itertools import islice
from typing import Any

from turnstream.cli import files, output, views
from turnstream.cli.garbage import collect_seldom

_BATCH_EVENTS = 1000


def command(paths: files.Files, format: files.Format = "events") -> None:
    """Account for the turns in files, with no broker. Exits 1 if a line was rejected."""
    from turnstream import accounting
    from turnstream.model.decoding import decode_event
    from turnstream.model.summary import with_datetimes

    collect_seldom()
    problems = files.Problems()
    turns = accounting.MemoryTurns()
    # No deadline fires before the end of all input, which passes every open turn's and no marker's.
    rules = accounting.Rules(grace_millis=1, idle_millis=1, closed_retention_millis=2, projection="off")

    def summaries() -> Iterator[list[dict[str, Any]]]:
        events = files.read(paths, format, decode_event, problems)
        at_end = False
        while not at_end:
            some = [
                (one.runtime_job_id.encode(), one, None, line) for line, one in islice(events, _BATCH_EVENTS)
            ]
            at_end = len(some) < _BATCH_EVENTS
            result = accounting.apply(turns, some, rules, now=None, settled_until=1 if at_end else 0)
            for refusal in result.refusals:
                problems.report(refusal.origin, refusal.reason, refusal.detail)
            advance(len(some))
            yield [views.as_json(with_datetimes(summary)) for summary in result.summaries]

    with output.progress("events read", beside_results=True) as advance:
        output.show(summaries(), views.SUMMARY)
    problems.exit_if_any()
