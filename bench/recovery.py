"""How soon summaries flow again, with many turns stored: half of them open, half closed.

Cold restore: a worker with an empty folder reads the changelog, by its own log and counter.
Restart: it is killed at work, and timed from its next launch.
Takeover: a second worker joins, and is timed from the first one's kill; it has to restore those partitions.
Summaries flow once every turn that was sent after the kill has its own, on every partition.
"""

import itertools
import json
import time
from contextlib import closing, nullcontext

from bench import harness, workload
from bench.filling import store_turns
from bench.live import Live
from bench.meter import MEMORY, Meter
from turnstream.errors import TurnstreamError
from turnstream.kafka.clients import SESSION_TIMEOUT_MS

RESTORE, RESTART, TAKEOVER = "restore", "restart", "takeover"
SECONDS, SPEED = "seconds", "records/s"
_EVENTS_UNDER_WAY = 5000
_EVENTS_AFTER = 2000
_PATIENCE_SECONDS = 600


def restore(bench, worker):
    with Meter(worker) as meter, bench.profiled(worker) if RESTORE in bench.options.only else nullcontext():
        # The log, since a request for /readyz would take time from the restore.
        worker.wait_until(lambda: "state restored" in worker.output(), _PATIENCE_SECONDS)
    line = next(line for line in worker.output().splitlines() if "state restored" in line)
    seconds, records = json.loads(line)["seconds"], worker.wait_ready().metric("restored_records_total")
    if records < bench.options.turns:
        raise TurnstreamError(f"only {records:,.0f} of {bench.options.turns:,} turns were restored")
    bench.report.add(RESTORE, {SECONDS: seconds, SPEED: records / seconds, MEMORY: meter.peak_mb})


def kill_at_work(worker, live, seeds):
    """Returns the time of the kill."""
    live.send(workload.events(_EVENTS_UNDER_WAY, next(seeds)))
    worker.kill()
    killed_at = time.monotonic()
    live.send(workload.events(_EVENTS_AFTER, next(seeds)))
    return killed_at


def restart(bench, worker, live, seeds):
    kill_at_work(worker, live, seeds)
    started = time.monotonic()
    live.wait(worker.start(), _PATIENCE_SECONDS)
    bench.report.add(RESTART, {SECONDS: time.monotonic() - started})


def takeover(bench, worker, survivor, live, seeds):
    def are_sharing():
        both = worker, survivor
        return all(one.is_ready() and 0 < one.metric("assigned_partitions") < partitions for one in both)

    partitions = worker.metric("assigned_partitions")
    survivor.wait_until(are_sharing, _PATIENCE_SECONDS)
    killed_at = kill_at_work(worker, live, seeds)
    live.wait(survivor, _PATIENCE_SECONDS)
    bench.report.add(TAKEOVER, {SECONDS: time.monotonic() - killed_at})


def measure(bench):
    options, report = bench.options, bench.report
    seeds = itertools.count(options.seed)
    with bench.app() as app, closing(Live(app)) as live:
        store_turns(
            app, next(seeds), closed=options.turns // 2, still_open=options.turns - options.turns // 2
        )
        for run in range(options.runs):
            with app.worker(f"first-{run}") as worker:
                restore(bench, worker)
                if RESTART in options.only:
                    restart(bench, worker, live, seeds)
                if TAKEOVER in options.only:
                    with app.worker(f"second-{run}") as survivor:
                        takeover(bench, worker, survivor, live, seeds)
    report.target("cold restore: records/s", report.median(RESTORE, SPEED), "at least", 200_000)
    report.target("restart: seconds", report.median(RESTART, SECONDS), "at most", 10)
    report.target(
        "takeover: seconds", report.median(TAKEOVER, SECONDS), "at most", SESSION_TIMEOUT_MS / 1000 + 15
    )


if __name__ == "__main__":
    harness.main(__doc__, measure, [RESTORE, RESTART, TAKEOVER], turns=1_000_000, seed=4, runs=3)
