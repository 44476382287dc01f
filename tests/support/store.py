"""A store that is filled without Kafka, and what its reports should say, worked out the plain way."""

from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.support.summaries import summaries_of
from turnstream.kafka.avro_tables import table_of
from turnstream.model.figures import FIGURES, figures_of, why_unknown
from turnstream.model.revision import Revision, late_call_id, repriced_id
from turnstream.model.times import QUARTER_MILLIS, quarter_of, to_datetime, to_millis
from turnstream.reports.query import Query
from turnstream.reports.sums import ReportSums
from turnstream.store.contents import SCHEMAS
from turnstream.store.database import UsageStore
from turnstream.store.tables import placed


class FilledStore(UsageStore):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.is_final = True

    def add(self, records, kind="summaries", deleted=(), **changes):
        """At the end of partition 0. `kind` may also be "revisions", "open" or "feed"."""
        before = self.coverage(kind)
        first = before.positions.get(0, 0)
        changes = {"starts": before.starts or {0: 0}, "complete_at": 1} | changes
        after = replace(before, positions={0: first + len(records)}, **changes)
        table = placed(table_of(records, SCHEMAS[kind]), range(first, first + len(records)))
        self.advance(kind, before, after, table, deleted)

    def add_turns(self, *turns, **changes):
        self.add([summary for events in turns for summary in summaries_of(events)], **changes)

    def add_open(self, *turns):
        """The events of each, without its outcome."""
        self.add([as_open(events) for events in turns], "open")

    def ask(self, question, *arguments, scope=None):
        with self.snapshot(scope=scope) as snapshot:
            return question(snapshot, *arguments)

    def sums(self, *by, scope=None, **words):
        return self.ask(lambda snapshot: ReportSums(snapshot, Query.parse(by, **words)).rows(), scope=scope)


@pytest.fixture
def store(tmp_path):
    with closing(FilledStore(tmp_path / "store")) as store:
        yield store


def as_open(events):
    (summary,) = summaries_of([one for one in events if "outcome" not in one])
    return replace(summary, closed_at=None)


def late_call(summary, name, lines=(), at=None):
    job, at = summary.runtime_job_id, at and to_millis(at)
    return Revision(
        id=late_call_id(job, name),
        kind="late_call",
        runtime_job_id=job,
        target=summary.id,
        occurred_at=at,
        revised_at=at,
        lines=list(lines),
    )


def repriced(target, number, cost):
    """Gives each line of a summary or of a late call this cost."""
    return Revision(
        id=repriced_id(target.id, number),
        kind="repriced",
        runtime_job_id=target.runtime_job_id,
        target=target.id,
        number=number,
        lines=[replace(line, cost_at_least_nano_usd=cost) for line in target.lines],
        old_lines=target.lines,
    )


def plain_sums(summaries, by=(), where=None, since=None, until=None, zone=UTC, revisions=()):
    """A line at a time and without SQL, for periods that start and end on a quarter of an hour."""
    first, revisions_of = {}, defaultdict(list)
    for summary in summaries:
        first.setdefault(summary.id, summary)
    for revision in revisions:
        revisions_of[revision.runtime_job_id].append(revision)
    turns = [(one, figures_of(one, revisions_of[one.runtime_job_id])) for one in first.values()]

    def row_of(summary, line, millis):
        if (since and millis < to_millis(since)) or (until and millis >= to_millis(until)):
            return None
        keys = _keys(summary, line, to_datetime(millis).astimezone(zone))
        fits = all((keys.get(key) or "") in values for key, values in (where or {}).items())
        return tuple(map(keys.get, by)) if fits else None

    groups, doubted, doubts = defaultdict(list), set(), {}
    for summary, figures in turns:
        if not figures.is_complete:
            late = (one.occurred_at or 0 for one in revisions_of[summary.runtime_job_id])
            doubts[summary.id] = quarter_of(summary.started_at), quarter_of(max([summary.ended_at, *late]))
    quarters = {line.period_start for _, figures in turns for line in figures.lines}.union(*doubts.values())
    for summary, figures in turns:
        start, end = doubts.get(summary.id, (1, 0))
        for line in figures.lines:
            groups[row_of(summary, line, line.period_start)].append((summary.id, figures, line))
            for quarter in range(start, end + 1, QUARTER_MILLIS):
                if quarter in quarters or not {"hour", "day", "week", "month"} & set(by):
                    doubted.add(row_of(summary, line, quarter))
    rows = (groups.keys() | doubted) - {None} if by else [()]
    ordered = sorted(rows, key=lambda keys: list(map(_rank, by, keys)))
    return [dict(zip(by, keys, strict=True)) | _row(groups[keys], keys in doubted) for keys in ordered]


def as_bounds(rows):
    """The rows of a store that may lack something."""
    return [row | {name + "_nano_usd" * (name == "cost"): None for name in FIGURES} for row in rows]


def _rank(key, value):
    return value is None, datetime.fromisoformat(value) if key == "hour" else value


def _keys(summary, line, local):
    return {f"label.{name}": value for name, value in summary.labels.items()} | {
        "model": line.model,
        "provider": line.provider,
        "session": summary.session_id,
        "status": summary.status,
        "hour": local.replace(minute=0, second=0).isoformat().replace("+00:00", "Z"),
        "day": f"{local:%Y-%m-%d}",
        "week": f"{local - timedelta(days=local.weekday()):%Y-%m-%d}",
        "month": f"{local:%Y-%m}",
    }


def _row(shares, is_doubted):
    row = {
        "turns": len({id for id, *_ in shares}),
        "unknown_turns": len(
            {id for id, turn, line in shares if not turn.is_complete or why_unknown([line])}
        ),
        "empty_turns": sum(turn.is_empty for _, turn, _ in shares),
        "open_turns": 0,
        "calls": sum(line.call_count for *_, line in shares),
    }
    for name in FIGURES:
        unit = "_nano_usd" if name == "cost" else ""
        total = sum(getattr(line, "cost_at_least_nano_usd" if unit else name) or 0 for *_, line in shares)
        row[name + unit] = None if is_doubted or any(name in line.unknown for *_, line in shares) else total
        row[f"{name}_at_least{unit}"] = total
    return row
