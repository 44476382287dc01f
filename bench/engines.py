"""Turnstream on its defaults against Kafka Streams, Quix Streams and stock Faust, all exactly-once.

Throughput: each drains one preloaded topic, timed from commit to commit by its group's offsets. The first
third of each run is left out, and with it start-up and the JVM's warm-up; so is the last commit. Drift,
the later half of the rest over the earlier, is near 1 if that was enough. A run ends with the load or after
--time-box seconds (--slow-time-box for Quix and Faust, which get through only a prefix). Its summaries are
then checked against the workload, turn by turn. Memory is the peak RSS of such a run.
One worker is judged by its events per CPU-second, and two by their events/s against two threads. A worker
in pure Python shows what compiling gains. Peers that are far from every target get one run, not --runs.
Latency: from sending an outcome to reading its committed summary, at --rate events/s, in --runs windows
after a warm-up. Kafka Streams is on its defaults there; Quix and Faust commit every 100 ms.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from bench import harness, peers, workload
from bench.checking import find_flaws
from bench.filling import preloaded
from bench.live import Live
from bench.loads import Load
from bench.meter import EFFICIENCY, MEMORY, SPEED, Meter, drift, follow, rates, steady
from turnstream import compiled
from turnstream.errors import TurnstreamError
from turnstream.kafka import schemas
from turnstream.local import Process

P50, P99, IDLE = "p50 ms", "p99 ms", "idle % of a core"
FLAWED = "flawed turns"
_TAIL_SECONDS = 2  # untimed: as the input ends, an engine may sit out a poll before it commits
_LATENCY_OPEN_TURNS = 500  # few enough that outcomes reach their usual rate within the warm-up


class Engine(NamedTuple):
    title: str
    command: Callable[[], list] | None = None
    is_slow: bool = False
    has_latency: bool = True
    workers: int = 1
    build: str = "compiled"
    runs_once: bool = False


ENGINES = {
    "turnstream": Engine("Turnstream"),
    "turnstream-2": Engine("Turnstream, 2 workers", has_latency=False, workers=2),
    "turnstream-pure": Engine("Turnstream, pure Python", has_latency=False, build="pure"),
    "streams-1": Engine("Kafka Streams, 1 thread", partial(peers.kafka_streams, 1), has_latency=False),
    "streams-2": Engine("Kafka Streams, 2 threads", partial(peers.kafka_streams, 2), has_latency=False),
    "streams": Engine("Kafka Streams, defaults", peers.kafka_streams, runs_once=True),
    "quix": Engine("Quix Streams", peers.quix, is_slow=True, runs_once=True),
    "faust": Engine("Faust, stock", peers.faust, is_slow=True, runs_once=True),
}
PARTS = ("throughput", "latency", "idle")
OURS = ENGINES["turnstream"]


@contextmanager
def running(engine, app, commit_millis):
    """Yields the engine's processes."""
    if engine.command is None:
        with ExitStack() as started:
            workers = (app.worker(f"worker-{number}", build=engine.build) for number in range(engine.workers))
            yield [started.enter_context(worker) for worker in workers]
        return
    environment = {
        "APP": app.id,
        "BROKERS": app.settings.brokers,
        "INPUT": app.settings.observations_topic,
        "OUTPUT": app.settings.turn_usage_topic,
        "PARTITIONS": str(app.settings.partitions),
        "DATA": str(app.folder / "data"),
        "SCHEMA": str(schemas.FOLDER / "turnstream.TurnUsage.avsc"),
        "RATES": json.dumps(workload.RATES),
        "COMMIT_MS": str(commit_millis),
    }
    with Process(
        engine.title, engine.command(), log=app.folder / "peer.log", environment=environment
    ) as peer:
        yield [peer]
        peer.stop(timeout=10)


def throughput(bench, engine, load, topic):
    time_box = bench.options.slow_time_box if engine.is_slow else bench.options.time_box
    with bench.app(observations_topic=topic) as app:
        with (
            running(engine, app, commit_millis=1000) as processes,
            Meter(*processes) as meter,
            bench.profiled(processes[0]) if engine is OURS else nullcontext(),
        ):
            samples = follow(app, meter, time_box)
            reached = app.committed()
        if flaws := find_flaws(app, [load], reached):
            print(f"{engine.title} disagrees with the workload: {flaws}", file=sys.stderr)
    figures = {MEMORY: meter.peak_mb, FLAWED: sum(flaws.values())}
    if len(window := steady(samples)) > 2:
        figures["drift"] = drift(window)
    else:
        print(f"{engine.title}: too short to be steady, so start-up counts; raise --events", file=sys.stderr)
        window = samples
    bench.report.add(engine.title, rates(window[0], window[-1]) | figures)


def latency(bench, engine):
    options = bench.options
    windows = 1 if engine.is_slow else options.runs
    seconds = options.warm_up_seconds + windows * options.window_seconds + _TAIL_SECONDS
    with (
        bench.app() as app,
        closing(Live(app)) as live,
        running(engine, app, commit_millis=100) as (process,),
    ):
        live.send(workload.events(500, options.seed + 1))
        live.wait(process)
        warm_at = time.monotonic() + options.warm_up_seconds
        with bench.profiled(process) if engine is OURS else nullcontext():
            live.send(
                workload.events(options.rate * seconds, options.seed, _LATENCY_OPEN_TURNS), options.rate
            )
        live.wait(process)
    for run in range(windows):
        since = warm_at + run * options.window_seconds
        percentiles = statistics.quantiles(live.delays(since, since + options.window_seconds), n=100)
        bench.report.add(engine.title, {P50: 1000 * percentiles[49], P99: 1000 * percentiles[98]})


def idle(bench):
    # A short grace, since a worker looks for deadlines only once one has passed.
    with bench.app(grace_seconds=1) as app, closing(Live(app)) as live, app.worker() as worker:
        live.send(workload.events(500, bench.options.seed))
        live.wait(worker)
        meter = Meter(worker)
        with bench.profiled(worker):
            for _ in range(bench.options.runs):
                first = meter.sample()
                time.sleep(bench.options.window_seconds)
                last = meter.sample()
                share = (last.cpu_seconds - first.cpu_seconds) / (last.at - first.at)
                bench.report.add(OURS.title, {IDLE: 100 * share})


def judge(report):
    streams = [engine.title for name, engine in ENGINES.items() if name.startswith("streams")]
    defaults = ENGINES["streams"].title

    def best(name):
        return max(streams, key=lambda title: report.median(title, name) or 0)

    def against(what, title, name, comparison, bound, ours=OURS.title):
        report.target(what, report.ratio(ours, title, name), comparison, bound)

    flawed = [count for engine in ENGINES.values() for count in report.values(engine.title, FLAWED)]
    report.target(
        "turns doubled, wrong or missing, in all runs", sum(flawed) if flawed else None, "at most", 0
    )
    two_workers, two_threads = ENGINES["turnstream-2"].title, ENGINES["streams-2"].title
    against("events per CPU-second, over Kafka Streams' best", best(EFFICIENCY), EFFICIENCY, "at least", 1.3)
    against("two workers' speed, over its two threads'", two_threads, SPEED, "at least", 1.3, two_workers)
    for name, share in ((P50, "p50"), (P99, "p99")):
        against(f"{share} latency, over that on its defaults", defaults, name, "under", 0.5)
    against("memory, over that on its defaults", defaults, MEMORY, "under", 0.5)
    against("speed, over Quix Streams'", ENGINES["quix"].title, SPEED, "at least", 3)
    pure = ENGINES["turnstream-pure"].title
    against("events per CPU-second, over pure Python's", pure, EFFICIENCY, "at least", 1.2)
    report.target(MEMORY, report.median(OURS.title, MEMORY), "under", 500)
    report.target(IDLE, report.median(OURS.title, IDLE), "under", 2)
    for engine in ENGINES.values():
        if engine.command and (lead := report.ratio(OURS.title, engine.title, SPEED)):
            report.add(engine.title, {"our events/s over its": lead})


def measure(bench):
    """`--only` may name engines, parts, or both."""
    options = bench.options
    engines = [engine for name, engine in ENGINES.items() if name in options.only] or list(ENGINES.values())
    parts = [part for part in PARTS if part in options.only] or PARTS
    for engine in engines:
        if engine.command is None and engine.build == "compiled" and (reason := compiled.why_not()):
            raise TurnstreamError(f"the worker would run in pure Python: {reason}")
        if engine.command:
            engine.command()  # installs it before anything is timed
    if "throughput" in parts:
        load = Load(options.events, options.seed)
        topic = preloaded(bench, load)
        for run in range(options.runs):  # in turns, so that a slow spell of the machine falls on all alike
            for engine in engines:
                if not (run and engine.runs_once):
                    throughput(bench, engine, load, topic)
    for engine in engines:
        if "latency" in parts and engine.has_latency:
            latency(bench, engine)
    if "idle" in parts and OURS in engines:
        idle(bench)
    judge(bench.report)


if __name__ == "__main__":
    harness.main(
        __doc__,
        measure,
        [*ENGINES, *PARTS],
        events=5_000_000,
        seed=1,
        runs=3,
        time_box=30,
        slow_time_box=8,
        rate=2000,
        warm_up_seconds=8,
        window_seconds=4,
    )
