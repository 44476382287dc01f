"""How fast the archive is written, and how fast a statement is made from a large one.

archive: `archive --once` and `report`, each starting from nothing, read the same topic in turns.
revisions: then `reprice` changes the price of most turns, and both read its revisions.
statement: `statement --close` on an archive of --turns turns of --customers customers, all in that month.
Each is a command as a user runs it, start-up included. Memory is the peak of the whole process.
"""

import json
import random
from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from bench import harness
from bench.answers import Turns, batches, expect, sender
from bench.commands import SECONDS, SPEED, run
from bench.meter import MEMORY
from tests.support.cluster import settings_of
from turnstream.archive import lines
from turnstream.archive.archiver import Archiver
from turnstream.archive.tables import Archive
from turnstream.archive.writer import scratch_database
from turnstream.books.months import month_of, shifted, start_of
from turnstream.store.reading import BATCH_RECORDS

QUARTERS_IN_A_MONTH = 28 * 96
DISCOUNTS = "discount_percent = {anthropic = 10, openai = 10}"


def measure_archive(bench):
    count, report = bench.options.summaries, bench.report
    with bench.app() as app:
        with closing(Turns(count, bench.options.customers)) as turns, sender(app.settings) as send:
            for first, end in batches(count):
                send(turns.table(first, end))
        for number in range(bench.options.runs):
            stored = app.environment | {"TURNSTREAM_DATA_DIR": str(app.folder / f"store-{number}")}
            run(bench, "the store", ["report"], stored, count)
            archived = app.environment | {"TURNSTREAM_ARCHIVE_URL": str(app.folder / f"archive-{number}")}
            run(bench, "the archive", ["archive", "--once"], archived, count)
            archive = Archive(settings_of(archived))
            archive.refresh()
            expect(pc.count_distinct(archive.lines.read(["job_key"])["job_key"]).as_py(), count)
        (prices := bench.folder / "prices.toml").write_text(DISCOUNTS)
        run(
            bench,
            "reprice",
            ["reprice", "--apply"],
            app.environment | {"TURNSTREAM_PRICES_FILE": str(prices)},
        )
        revisions = app.end_of(app.settings.revisions_topic)
        run(bench, "the store, revisions", ["report"], stored, revisions)
        run(bench, "the archive, revisions", ["archive", "--once"], archived, revisions)
    ratio = report.ratio("the archive", "the store", SPEED)
    report.target("archiving, times as fast as the store's loading", ratio, "at least", 1)
    peaks = report.values("the archive", MEMORY) + report.values("the archive, revisions", MEMORY)
    report.target("the archiver's memory, MB", max(peaks), "under", 1000)


def fill(archive, month, count, customers):
    """One batch's lines again and again, each time as other turns at a later time."""
    with closing(Turns(count, customers)) as turns:
        sample = turns.table(0, min(count, BATCH_RECORDS))
    numbers = pa.arange(0, len(sample))
    labels = [
        {"customer": f"customer-{number % customers}", "feature": "chat"} for number in range(len(sample))
    ]
    random.Random(1).shuffle(labels)
    sample = sample.drop_columns("labels").append_column("labels", pa.array(labels, sample["labels"].type))
    sample = sample.append_column("job_key", numbers).append_column("batch", numbers)
    rows = pa.table(lines.to_add(scratch_database(), sample, sample[:0], archive.lines.empty(), 0))
    start, step = start_of(month, UTC).timestamp(), 900 * QUARTERS_IN_A_MONTH / count
    for first, end in batches(count):
        some = rows.filter(pc.field("job_key") < end - first)
        keys = pc.add(some["job_key"], first)
        changed = {
            "job_key": pc.multiply(keys, 0x5851F42D4C957F2D),  # spread out, as hashes are
            "period_start": pc.multiply(pc.add(pc.floor(pc.multiply(keys, step / 900)), start / 900), 900e6),
        }
        changed["period_start"] = changed["period_start"].cast(pa.int64())
        columns = {name: changed.get(name, some[name]) for name in some.column_names}
        archive.lines.append(pa.table(columns).cast(lines.LINES))


def measure_statement(bench):
    count, month = bench.options.turns, shifted(month_of(datetime.now(UTC), UTC), -1)
    with bench.app(archive_url=bench.folder / "archive") as app:
        (archiver := Archiver(app.settings)).catch_up()
        fill(archiver.writer().archive, month, count, bench.options.customers)
        cases = {"statement": [], "statement --close": ["--close"], "a closed statement": []}
        for case, options in cases.items():
            path = bench.folder / "statement.json"
            run(bench, case, ["statement", month, *options, "--output", str(path)], app.environment)
            rows = json.loads(path.read_text())["rows"]
            expect(sum(row["turns"] for row in rows), count)
            if case == "statement":
                run(bench, "statement as a table", ["statement", month, "--format", "table"], app.environment)
    slowest = max(bench.report.median(case, SECONDS) for case in (*cases, "statement as a table"))
    bench.report.target(
        f"a statement of {count:,} turns and {bench.options.customers:,} customers, seconds",
        slowest,
        "under",
        10,
    )


CASES = {"archive": measure_archive, "statement": measure_statement}


def measure(bench):
    for case in bench.options.only:
        CASES[case](bench)


if __name__ == "__main__":
    harness.main(__doc__, measure, CASES, summaries=1_000_000, turns=10_000_000, customers=10_000, runs=2)
