"""A query's filters and period, as a test of one line as it now stands.

The store's SQL cannot serve: its rows are not the lines that a revision must hold.
"""

from collections.abc import Callable
from typing import Any

from turnstream.model.lines import Line
from turnstream.model.times import EARLIEST, LATEST, to_millis
from turnstream.reports.periods import GRAINS, span
from turnstream.reports.query import LABEL, Query

Fits = Callable[[Any, Line[int]], bool]

_FIELDS = {"session": "session_id", "job": "runtime_job_id", "parent": "parent_job_id"}


def line_filter(query: Query) -> Fits:
    """Its first argument has a summary's fields, with times in milliseconds, and `unknown`: `Figures.why`."""
    tests = [_test(query, key, values) for key, values in query.where.items()]
    if query.since or query.until:
        since = to_millis(query.since) if query.since else EARLIEST
        tests.append(_during([(since, to_millis(query.until) if query.until else LATEST + 1)]))
    return lambda turn, line: all(test(turn, line) for test in tests)


def _test(query: Query, key: str, values: tuple[str, ...]) -> Fits:
    """An empty value stands for none."""
    if key in GRAINS:
        spans = (span(key, value, query.zone) for value in values)
        return _during([(to_millis(start), to_millis(end)) for start, end in spans])
    if key.startswith(LABEL):
        name = key.removeprefix(LABEL)
        return lambda turn, _: turn.labels.get(name, "") in values
    if key in ("model", "provider"):
        return lambda _, line: (getattr(line, key) or "") in values
    field = _FIELDS.get(key, key)
    return lambda turn, _: (getattr(turn, field) or "") in values


def _during(spans: list[tuple[int, int]]) -> Fits:
    def fits(turn: Any, line: Line[int]) -> bool:
        times = line.period_start, turn.ended_at, turn.closed_at
        at = next((time for time in times if time is not None), None)
        return at is not None and any(start <= at < end for start, end in spans)

    return fits
