"""How fast the store loads, and how fast the page answers when the store is large.

load: a new store and `read_summaries` each read the same topic to its end, in this process, in turns.
views: `serve` starts on a store of --turns turns over 120 days, filled by the code that loads a topic. While
--rate more summaries arrive each second, each view is fetched --runs times, for all time unless it says
otherwise. Memory is the peak of the whole process.
open: --open-turns running turns of --budget-values customers are each written five times, and all are near
or over their budget. Then a few more are written, and each is timed until the store has it.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from urllib.request import urlopen

import duckdb
import msgspec
import psutil
import pyarrow as pa
import pyruhvro

from bench import harness
from tests.support.serve import Serve
from tests.support.store import as_open
from tests.support.summaries import priced_turn, summaries_of
from tests.support.waiting import wait_for
from turnstream import read_summaries
from turnstream.demo import sample_weeks
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, framing, topics
from turnstream.kafka.avro_tables import AvroTableReader, arrow_schema, table_of
from turnstream.kafka.scanning import scan
from turnstream.model.times import to_millis
from turnstream.model.tool_call import ToolCall
from turnstream.reports.query import Query
from turnstream.reports.sums import ReportSums
from turnstream.store.contents import SCHEMAS, Coverage
from turnstream.store.database import UsageStore
from turnstream.store.folder import StoreFolder
from turnstream.store.follower import Follower
from turnstream.store.reading import BATCH_RECORDS
from turnstream.store.tables import place, placed

SCHEMA = SCHEMAS["summaries"]
DAYS = 120
UNUSED_PARTITION = 9999
BUDGETS = "".join(
    f'[[budget]]\nlabel = "customer"\nperiod = "{period}"\namount = {amount}\n'
    for period, amount in (("month", 500), ("day", 50), ("session", 20), ("turn", 5))
)


class Turns:
    """The sample's turns over and over, with new ids, customers and times."""

    def __init__(self, count, customers):
        now = datetime.now(UTC)
        events = [one for one in sample_weeks.weeks_until(now) if not isinstance(one, ToolCall)]
        sample = table_of(summaries_of(events), SCHEMA)
        self._database = duckdb.connect(config={"threads": 1})
        self._database.register("arrow", sample)
        self._database.execute("CREATE TABLE sample AS SELECT *, row_number() OVER () - 1 AS nth FROM arrow")
        self._size = len(sample)

        def moved(time):
            return f"epoch_ms(epoch_ms({time}) + epoch_ms(moment) - epoch_ms(ended_at))"

        self._sql = f"""
            SELECT * EXCLUDE (n, nth, round, job, moment) REPLACE (
                job || '/turn-usage' AS id, job AS runtime_job_id, job AS turn_id,
                md5(round || session_id) AS session_id, md5(round || trace_id) AS trace_id,
                md5(round || parent_job_id) AS parent_job_id,
                MAP {{'customer': 'customer-' || hash(round, session_id) % {customers},
                      'feature': labels['feature']}} AS labels,
                {moved("started_at")} AS started_at, moment AS ended_at, moment AS closed_at,
                list_transform(lines, lambda line: struct_update(
                    line, period_start := time_bucket(INTERVAL 15 MINUTES, {moved("line.period_start")})
                )) AS lines)
            FROM (
                SELECT *, n // {self._size} AS round, md5(round || runtime_job_id) AS job,
                    epoch_ms({to_millis(now)} + least(n - {count}, 0) * {DAYS * 86_400_000} // {count})
                        AS moment
                FROM range($first, $end) numbers(n) JOIN sample ON nth = n % {self._size}
            )"""

    def table(self, first, end):
        made = self._database.sql(self._sql, params={"first": first, "end": end}).to_arrow_table()
        return made.cast(arrow_schema(SCHEMA))

    def close(self):
        self._database.close()


@contextmanager
def sender(settings, topic=None):
    """Gives a function that writes a table of summaries to the topic, as a worker would."""
    topic = topic or settings.turn_usage_topic
    header, producer = framing.publish(settings, {topic: SCHEMA})[topic], clients.producer(settings)
    written = pa.schema(pyruhvro.avro_to_arrow_schema(SCHEMA.text))

    def send(table):
        for batch in table.cast(written).combine_chunks().to_batches(20_000):
            (bodies,) = pyruhvro.serialize_record_batch(
                pa.RecordBatch.from_struct_array(batch.to_struct_array()), SCHEMA.text, 1
            )
            values = (header + body for body in bodies.to_pylist())
            clients.deliver(producer, topic, zip(batch["runtime_job_id"].to_pylist(), values, strict=True))

    yield send


def batches(count):
    return [(first, min(first + BATCH_RECORDS, count)) for first in range(0, count, BATCH_RECORDS)]


def expect(count, wanted):
    if count != wanted:
        raise TurnstreamError(f"expected {wanted:,} turns, and found {count:,}")


def measure_load(bench):
    count, report = bench.options.summaries, bench.report
    with bench.app() as app:
        with closing(Turns(count, bench.options.customers)) as turns, sender(app.settings) as send:
            for first, end in batches(count):
                send(turns.table(first, end))
        for run in range(2):
            began = time.perf_counter()
            with read_summaries(
                f"reader-{run}", follow=False, brokers=bench.brokers, app_id=app.id
            ) as reader:
                expect(sum(1 for _ in reader), count)
            report.add("read_summaries", {"summaries/s": count / (time.perf_counter() - began)})
            began = time.perf_counter()
            with closing(UsageStore(app.folder / f"store-{run}")) as store:
                Follower(app.settings, store, "summaries").catch_up()
                report.add("the store", {"summaries/s": count / (time.perf_counter() - began)})
                with store.snapshot() as snapshot:
                    expect(ReportSums(snapshot, Query()).rows()[0]["turns"], count)
        for step, seconds in steps_apart(app).items():
            report.add(f"its {step} alone", {"summaries/s": count / seconds})
    ratio = report.ratio("the store", "read_summaries", "summaries/s")
    report.target("loading, times as fast as read_summaries", ratio, "at least", 3)


def steps_apart(app):
    """The seconds of each step of loading, one after the other. The store overlaps them."""
    seconds, source, parts = Counter(), Coverage(), []

    @contextmanager
    def step(name):
        began = time.perf_counter()
        yield
        seconds[name] += time.perf_counter() - began

    avro, fetched = AvroTableReader(app.settings, SCHEMA), scan(app.settings, app.settings.turn_usage_topic)
    while True:
        with step("fetching"):
            records = next(fetched, [])
            values, places = [one.value() for one in records], [one.offset() for one in records]
        if not records:
            break
        with step("decoding"):
            parts.append(placed(avro.read(values).table, places))
    whole = pa.concat_tables(parts)
    with closing(UsageStore(app.folder / "store-alone")) as store:
        for first, end in batches(len(whole)):
            table = whole[first:end].combine_chunks()
            with step("storing"):
                store.advance("summaries", source, source, table)
    return seconds


def fill(folder, topic_id, turns, count):
    """Under a partition that the topic does not have, so that `serve` neither expires nor rereads them."""
    source = Coverage(topic_id)
    with closing(UsageStore(folder)) as store, ThreadPoolExecutor(1) as writer:
        writing = writer.submit(store.advance, "summaries", Coverage(), source)
        for first, end in batches(count):
            places = range(place(UNUSED_PARTITION, first), place(UNUSED_PARTITION, end))
            table = placed(turns.table(first, end), list(places))
            writing.result()
            writing = writer.submit(store.advance, "summaries", source, source, table)
        writing.result()


def views(example):
    return {
        "overview by customer": "/",
        "overview by model": "/?by=model",
        "overview of a feature": "/?where=label.feature:support",
        "overview of a customer": "/?by=model&where=label.customer:customer-7",
        "overview of 30 days in a zone": "/?since=30d&zone=Europe/Paris",
        "report by customer": "/usage",
        "API by customer and model, 30 days": "/api/usage?by=label.customer,model&since=30d",
        "turns by time": "/turns",
        "turns by cost": "/turns?sort=cost",
        "turns of a model, by occupancy": "/turns?sort=occupancy&where=model:gpt-5",
        "a turn with children": f"/turns/{example['parent_job_id']}",
        "a session": f"/sessions/{example['session_id']}",
        "sessions near their window": "/sessions",
        "budgets": "/budgets",
        "turns of a model, by its share": "/turns?sort=cost&where=model:gpt-5",
        "report by week and model, in a zone": "/usage?by=week,model&zone=Europe/Paris",
        "changes": "/changes?since=30d",
        "costs of a turn": "/turn-costs",
        "the cache": "/cache",
        "running turns": "/running",
    }


def measure_views(bench):
    options, report = bench.options, bench.report

    def get(path):
        with urlopen(f"http://127.0.0.1:{serve.port}{path}", timeout=60) as response:
            return response.read()

    with bench.app() as app, closing(Turns(options.turns, options.customers)) as turns:
        serve = serving(bench, app, BUDGETS)
        folder = StoreFolder(replace(app.settings, data_dir=serve.data_dir)).store
        fill(folder, topics.require(app.admin, app.settings.turn_usage_topic).id, turns, options.turns)
        megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        example = next(row for row in turns.table(0, 500).to_pylist() if row["parent_job_id"])
        with serve, sender(app.settings) as send:
            serve.wait_ready()
            with arriving(send, turns, options) as sent, peak_memory(serve) as peak:
                for _ in range(options.runs):
                    for name, path in views(example).items():
                        began = time.perf_counter()
                        get(path)
                        report.add(name, {"seconds": time.perf_counter() - began})
            ended = time.time()
            serve.wait_until(lambda: serve.metric("serve_complete_timestamp_seconds") > ended)
            expect(msgspec.json.decode(get("/api/usage"))["rows"][0]["turns"], options.turns + sum(sent))
    report.add("serve", {"peak MB": max(peak) / 1e6, "file MB": megabytes})
    slowest = max(report.median(name, "seconds") for name in views(example))
    report.target("the slowest view, seconds", slowest, "under", 1)
    report.target("serve's peak memory, MB", max(peak) / 1e6, "under", 1000)


def measure_open(bench):
    options, report = bench.options, bench.report
    budgets = '[[budget]]\nlabel = "customer"\nperiod = "month"\namount = 1.1\n'
    pattern = as_open(priced_turn("pattern", at=datetime.now(UTC)))

    def running(numbers, customers):
        turns = [
            msgspec.structs.replace(
                pattern, runtime_job_id=f"job-{n}", labels={"customer": f"c{n % customers}"}
            )
            for n in numbers
        ]
        return table_of(turns, SCHEMA)

    with (
        bench.app() as app,
        sender(app.settings, app.settings.open_turns_topic) as send,
        serving(bench, app, budgets) as serve,
        peak_memory(serve) as peak,
    ):
        serve.wait_ready()
        table = running(range(options.open_turns), options.budget_values)
        for _ in range(5):
            send(table)
        sent_at = time.time()
        wait_for(lambda: serve.metric("serve_complete_timestamp_seconds") > sent_at, "the open turns", 600)
        expect(serve.json("/api/usage")["rows"][0]["open_turns"], options.open_turns)
        for path in ("/budgets", "/running"):
            began = time.perf_counter()
            expect(serve.request(path)[0], 200)
            report.add(f"{path} with open turns", {"seconds": time.perf_counter() - began})
        for number in range(options.open_turns, options.open_turns + 3 * options.runs):
            send(running([number], options.budget_values))
            began, path = time.perf_counter(), f"/api/usage?where=job:job-{number}"
            wait_for(lambda: serve.json(path)["rows"][0]["open_turns"], "the turn")  # noqa: B023
            report.add("from the topic to the store", {"seconds": time.perf_counter() - began})
    report.add("serve with open turns", {"peak MB": max(peak) / 1e6})
    report.target(
        "from the topic to the store, seconds",
        report.median("from the topic to the store", "seconds"),
        "under",
        3,
    )
    report.target("serve's peak memory with open turns, MB", max(peak) / 1e6, "under", 1000)


def serving(bench, app, budgets):
    (bench.folder / "budgets.toml").write_text(budgets)
    return Serve(app.folder, app.environment, budgets_file=bench.folder / "budgets.toml")


@contextmanager
def repeating(action, seconds):
    """Gives the list of what `action` has returned so far."""
    results, stop = [], threading.Event()

    def repeat():
        while True:
            due = time.monotonic() + seconds
            results.append(action(results))
            if stop.wait(due - time.monotonic()):
                return

    with ThreadPoolExecutor(1) as thread:
        repeated = thread.submit(repeat)
        try:
            yield results
        finally:
            stop.set()
        repeated.result()


def arriving(send, turns, options):
    def one_second(sent):
        first = options.turns + sum(sent)
        send(turns.table(first, first + options.rate))
        return options.rate

    return repeating(one_second, 1)


def peak_memory(process):
    return repeating(lambda _: psutil.Process(process.pid).memory_info().rss, 0.02)


def measure(bench):
    if "load" in bench.options.only:
        measure_load(bench)
    if "views" in bench.options.only:
        measure_views(bench)
    if "open" in bench.options.only:
        measure_open(bench)


if __name__ == "__main__":
    sizes = {"summaries": 1_000_000, "turns": 10_000_000, "customers": 10_000, "rate": 2000, "runs": 3}
    sizes |= {"open_turns": 200_000, "budget_values": 100_000}
    harness.main(__doc__, measure, ("load", "views", "open"), **sizes)
