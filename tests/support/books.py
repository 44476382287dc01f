"""Revisions, an archive filled without Kafka, and the documented ways to read one."""

import json
import random
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import msgspec

from tests.support.processes import TURNSTREAM, Worker, run_cli
from tests.support.summaries import START, priced_turn, publish, summaries_of, varied_events
from turnstream.archive.tables import Archive
from turnstream.archive.writer import ArchiveWriter, scratch_database
from turnstream.kafka.avro_tables import table_of
from turnstream.local import free_port
from turnstream.model.lines import set_price
from turnstream.model.revision import Revision, late_call_id, repriced_id
from turnstream.model.times import to_datetime, to_millis
from turnstream.settings import Settings
from turnstream.store.contents import SCHEMAS

PAGE = (Path(__file__).parents[2] / "docs/reference/books.md").read_text()
(SQL,) = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
WITH_DUCKDB, WITH_SPARK = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
DOLLAR = 10**9


def turn(job, at, dollars=1, customer="acme", **labels):
    events = priced_turn(job, dollars * 1_000_000, at=at, labels={"customer": customer, **labels})
    return summaries_of(events)[0]


def late_call(summary, at, dollars=1, name="late"):
    """With no `dollars`, it may have been counted already, so it has no line."""
    job = summary.runtime_job_id
    return Revision(
        id=late_call_id(job, name),
        kind="late_call",
        runtime_job_id=job,
        target=summary.id,
        occurred_at=to_millis(at),
        revised_at=to_millis(at),
        lines=turn(job, at, dollars).lines if dollars else [],
    )


def repriced(target, number, dollars):
    """Of a summary or a late call. Each of its lines then costs that much, or has no price."""
    lines = [msgspec.structs.replace(line) for line in target.lines]
    for line in lines:
        price = (
            (None, "no_price", (), None, None)
            if dollars is None
            else (dollars * DOLLAR, None, (), "m", "own")
        )
        set_price(line, *price)
    return Revision(
        id=repriced_id(target.id, number),
        kind="repriced",
        runtime_job_id=target.runtime_job_id,
        target=target.id,
        number=number,
        lines=lines,
        old_lines=target.lines,
    )


def varied_history(turns, seed=1):
    """Summaries of every kind, and revisions of some, with repeats of both."""
    chance, summaries, revisions = random.Random(seed), summaries_of(varied_events(turns, seed)), []
    for summary in chance.sample(summaries, turns // 4):
        target = summary
        if chance.random() < 0.2:
            at = to_datetime(summary.ended_at) + timedelta(hours=chance.choice([0, 1, 30]))
            revisions.append(target := late_call(summary, at, chance.choice([0, 2])))
        revisions += [
            repriced(target, n + 1, chance.choice([1, 3, None])) for n in range(chance.randrange(3))
        ]
    # Elsewhere nearly every row has an unknown turn, and then no exact figure is compared.
    summaries += [turn(f"plain-{seed}-{day}", START + timedelta(day), customer="plain") for day in range(10)]
    revisions += [repriced(summaries[-1], 1, 7), late_call(summaries[-6], START + timedelta(days=6))]
    again = [msgspec.structs.replace(one, labels={"customer": "second"}) for one in summaries[::20]]
    chance.shuffle(revisions)
    return summaries + again, revisions + revisions[::10]


def send(settings, kind, records):
    publish(settings, records, settings.revisions_topic if kind == "revisions" else None)


class Filler(ArchiveWriter):
    """Stands in for an archiver and its topics."""

    def __init__(self, folder):
        self.settings = Settings.load(archive_url=str(folder))
        super().__init__(Archive(self.settings), scratch_database())
        self.archive.create()

    def put(self, kind, *records):
        before = self.archive.progress(kind)
        after = replace(before, topic_key=1, positions={0: before.positions.get(0, 0) + len(records)})
        return self.add(kind, table_of(records, SCHEMAS[kind]), before, after)


def archiver(folder, environment):
    port = free_port()
    return Worker(folder, environment, command=[*TURNSTREAM, "archive"], web_port=port, archive_port=port)


def printed(environment, *words, code=0):
    run = run_cli(environment, *words)
    assert run.returncode == code, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def in_duckdb(url):
    exec(WITH_DUCKDB, names := {"url": url, "sql": SQL})
    return names["rows"]


def assert_equal_to_report(rows, report):
    """`rows` are what the documented SQL gave."""
    found = {(row.pop("customer"), str(row.pop("day"))): row for row in rows}
    wanted = {(row["label.customer"], row["day"]): row for row in report}
    assert found.keys() == wanted.keys()
    assert found == {key: {name: wanted[key][name] for name in row} for key, row in found.items()}
