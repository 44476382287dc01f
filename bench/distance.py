"""A worker whose broker is far away: a loopback proxy adds a round trip of 20 or 70 ms.

The app has --partitions partitions and the feed on, and gets --turns turns a second. Latency runs from
sending an outcome to reading its committed summary, after a warm-up. The sender and the reader are behind the
same link, so their own round trips are part of it. It starts a broker of its own.
"""

import statistics
import time
from contextlib import closing

from bench import harness, workload
from bench.live import Live
from tests.support.proxy import Proxy
from turnstream.local import free_port

ROUND_TRIPS = {"20ms": 0.02, "70ms": 0.07}
P50, P99, COMMIT, ABORTS = "p50 ms", "p99 ms", "mean commit ms", "aborts"
_CALLS = 3
_OPEN_TURNS = 50


def run(bench, proxy, case):
    options = bench.options
    per_second = options.turns * (_CALLS + 1)
    seconds = options.warm_up_seconds + options.seconds
    with (
        bench.app(partitions=options.partitions, model_event_consumer="model-events-v1") as app,
        proxy.slow(ROUND_TRIPS[case]),
        closing(Live(app)) as live,
        app.worker() as worker,
    ):
        worker.wait_ready()
        warm_at = time.monotonic() + options.warm_up_seconds
        live.send(workload.events(per_second * seconds, options.seed, _OPEN_TURNS, _CALLS), per_second)
        live.wait(worker)
        commit_seconds = worker.metric("commit_seconds_sum") / worker.metric("commit_seconds_count")
        aborts = worker.metric("aborts_total")
    percentiles = statistics.quantiles(live.delays(warm_at, warm_at + options.seconds), n=100)
    figures = {P50: 1000 * percentiles[49], P99: 1000 * percentiles[98], COMMIT: 1000 * commit_seconds}
    bench.report.add(case, figures | {ABORTS: aborts})


def measure(bench):
    port, report = free_port(), bench.report
    with (
        harness.local_kafka(bench.folder, advertised_port=port) as kafka,
        Proxy(kafka.address, port) as proxy,
    ):
        bench.options.brokers = proxy.address
        for case in bench.options.only:
            run(bench, proxy, case)
            report.target(f"{case}: {P50}", report.median(case, P50), "under", 4000)
            report.target(f"{case}: {ABORTS}", report.median(case, ABORTS), "at most", 0)


if __name__ == "__main__":
    harness.main(
        __doc__, measure, list(ROUND_TRIPS), partitions=64, turns=100, warm_up_seconds=6, seconds=15, seed=1
    )
