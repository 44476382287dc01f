"""The summaries of the turns in files, with no broker."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path

from turnstream import accounting
from turnstream.cli import files, output
from turnstream.model.events import Event
from turnstream.model.summary import Summary
from turnstream.pricing.loading import load_prices
from turnstream.settings import Settings
from turnstream.tuning import collect_seldom

_BATCH_RECORDS = 1000


def summaries(
    paths: list[Path],
    formats: Sequence[str],
    problems: files.Problems,
    *,
    labels: dict[str, str] | None = None,
    provider: str | None = None,
    beside_results: bool = False,
) -> Iterator[list[Summary[int]]]:
    """In batches. With no path, logs are found in their usual folders.

    `beside_results` says that the caller prints each batch as it comes.
    """
    settings = Settings.load()
    rules, turns = _rules(settings.prices_file), accounting.MemoryTurns()
    collect_seldom()
    records = files.read(
        paths,
        formats,
        problems,
        labels=labels,
        provider=provider,
        trace_labels=settings.trace_labels,
        summarizer=partial(summary_of_turn, settings.prices_file),
    )
    with output.progress("records read", beside_results=beside_results) as advance:
        at_end = False
        while not at_end:
            some = list(islice(records, _BATCH_RECORDS))
            at_end = len(some) < _BATCH_RECORDS
            ready = [one for _, one in some if type(one) is Summary]
            events = [
                (one.runtime_job_id.encode(), one, None, line)
                for line, one in some
                if type(one) is not Summary
            ]
            result = accounting.apply(turns, events, rules, now=None, settled_until=1 if at_end else 0)
            for refusal in result.refusals:
                problems.report(refusal.origin, refusal.reason, refusal.detail)
            advance(len(some))
            yield ready + result.summaries


def summary_of_turn(prices_file: Path | None, events: list[Event]) -> Summary[int] | None:
    """For the processes that read logs. A refusal is left to the parent, which can report it."""
    arrivals = [(event.runtime_job_id.encode(), event, None, None) for event in events]
    result = accounting.apply(
        accounting.MemoryTurns(), arrivals, _rules(prices_file), now=None, settled_until=1
    )
    if result.refusals or not result.summaries:
        return None
    return result.summaries[0]


@cache
def _rules(prices_file: Path | None) -> accounting.Rules:
    """No deadline fires before the end of all input, which passes every open turn's and no marker's."""
    prices = load_prices(prices_file)
    return accounting.Rules(
        grace_millis=1, idle_millis=1, closed_retention_millis=2, projection="off", prices=prices
    )
