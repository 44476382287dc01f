"""The summaries of the turns in files, with no broker."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from turnstream import accounting
from turnstream.cli import files, output
from turnstream.cli.garbage import collect_seldom
from turnstream.model.summary import Summary
from turnstream.pricing.loading import load_prices
from turnstream.settings import Settings

_BATCH_EVENTS = 1000


def summaries(
    paths: list[Path],
    format: str,
    problems: files.Problems,
    *,
    labels: dict[str, str] | None = None,
    provider: str | None = None,
    beside_results: bool = False,
) -> Iterator[list[Summary[int]]]:
    """In batches. `beside_results` says that the caller prints each batch as it comes."""
    settings = Settings.load()
    prices = load_prices(settings.prices_file)
    turns = accounting.MemoryTurns()
    # No deadline fires before the end of all input, which passes every open turn's and no marker's.
    rules = accounting.Rules(
        grace_millis=1, idle_millis=1, closed_retention_millis=2, projection="off", prices=prices
    )
    collect_seldom()
    events = files.read(
        paths,
        format,
        problems,
        labels=labels,
        provider=provider,
        trace_labels=settings.trace_labels,
        meanwhile=lambda: prices.table,
    )
    with output.progress("events read", beside_results=beside_results) as advance:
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
            yield result.summaries
