"""The worker at its limits. Its RSS is watched throughout, and a peak over --cap-mb fails the run.

state: closed turns are written to the changelog and restored; the same process then opens the open turns
from events, and drains the usual load on top of it all (with a new seed for each run).
long-turn: CPU per event for turns of 20,000 calls, against the usual load's.
deadlines: open turns in 64 partitions, all overdue when a worker starts. Their summaries go to one, where
the gaps that commit markers leave show the size of each transaction.
bad-flood: nine records in ten are bad. Its speed counts every record, good or bad.
"""

from collections import Counter
from dataclasses import replace

from bench import harness
from bench.checking import check_count, check_summaries
from bench.filling import store_turns
from bench.loads import Load
from bench.meter import (
    EFFICIENCY,
    LOG_LINES,
    MEMORY,
    SPEED,
    drain,
    metered,
    rates,
    speed_from_empty,
    warm_broker,
)
from turnstream.errors import TurnstreamError
from turnstream.kafka.scanning import scan
from turnstream.model.limits import MAX_OBSERVATIONS

USUAL, STATE, LONG, DEADLINES, FLOOD = "usual", "state", "long-turn", "deadlines", "bad-flood"
LARGEST = "largest transaction"
_BAD_SHARE = 0.9
_PATIENCE_SECONDS = 600


def on_large_state(bench, usual, opening):
    options = bench.options
    loads = [replace(usual, seed=usual.seed + run) for run in range(options.runs)]
    with bench.app() as app:
        store_turns(app, options.seed, closed=options.closed_turns)
        with metered(app) as meter:
            bench.report.add("state: restored", {MEMORY: meter.peak_mb})
            figures = rates(*drain(bench, app, meter, opening), opening.events)
            bench.report.add("state: turns opened", figures | {MEMORY: meter.peak_mb})
            for load in loads:
                figures = rates(*drain(bench, app, meter, load), load.expected.records)
                bench.report.add(STATE, figures | {MEMORY: meter.peak_mb})
            worker = meter.process
            worker.wait_until(lambda: worker.metric("open_turns") == opening.events)
            if worker.metric("restored_records_total") < options.closed_turns:
                raise TurnstreamError("the closed turns were not all restored")
        check_summaries(app, loads)


def deadlines(bench, opening):
    opening = replace(opening, partitions=64)
    with bench.app(idle_seconds=0.001, partitions=opening.partitions, output_partitions=1) as app:
        # No deadline fires within one grace of the start, so the first worker only opens the turns.
        with metered(app, grace_seconds=86400) as meter:
            drain(bench, app, meter, opening)
        with metered(app, grace_seconds=0.1) as meter, bench.profiled(worker := meter.process):
            first = meter.sample()
            worker.wait_until(lambda: worker.metric("summaries_total") >= opening.events, _PATIENCE_SECONDS)
            last = meter.sample()
        places = [one.offset() for some in scan(app.settings, app.settings.turn_usage_topic) for one in some]
    check_count("summaries of abandoned turns", len(places), opening.events)
    sizes = Counter(offset - number for number, offset in enumerate(places)).values()
    figures = {
        "deadlines/s": len(places) / (last.at - first.at),
        "transactions": len(sizes),
        LARGEST: max(sizes),
    }
    bench.report.add(DEADLINES, figures | {MEMORY: meter.peak_mb})


def judge(report, cap_mb):
    for case in (USUAL, STATE, LONG, DEADLINES, FLOOD):
        report.target(
            f"{case}: highest {MEMORY}", max(report.values(case, MEMORY), default=None), "under", cap_mb
        )
    report.target(f"{STATE}: {SPEED}, over the usual", report.ratio(STATE, USUAL, SPEED), "at least", 0.5)
    report.target(
        f"{LONG}: CPU per event, over the usual", report.ratio(USUAL, LONG, EFFICIENCY), "at most", 2
    )
    report.target(
        f"{DEADLINES}: {LARGEST}", max(report.values(DEADLINES, LARGEST), default=None), "at most", 100_000
    )
    report.target(f"{FLOOD}: {SPEED}, over the usual", report.ratio(FLOOD, USUAL, SPEED), "at least", 0.1)
    report.target(f"{FLOOD}: {LOG_LINES}", report.median(FLOOD, LOG_LINES), "at most", 100)


def measure(bench):
    options = bench.options
    usual = Load(options.events, options.seed)
    opening = Load(options.open_turns, options.seed + 1000, left_open=True)
    from_empty = {
        USUAL: usual,
        LONG: replace(usual, calls=MAX_OBSERVATIONS),
        FLOOD: replace(usual, events=round(usual.events * (1 - _BAD_SHARE)), bad_share=_BAD_SHARE),
    }
    warm_broker(bench, usual)
    for _ in range(options.runs):
        for case, load in from_empty.items():
            if case in options.only or (case == USUAL and options.only != [DEADLINES]):
                bench.report.add(case, speed_from_empty(bench, load))
        if DEADLINES in options.only:
            deadlines(bench, opening)
    if STATE in options.only:
        on_large_state(bench, usual, opening)
    judge(bench.report, options.cap_mb)


if __name__ == "__main__":
    harness.main(
        __doc__,
        measure,
        [STATE, LONG, DEADLINES, FLOOD],
        open_turns=1_000_000,
        closed_turns=10_000_000,
        events=1_000_000,
        cap_mb=500,
        seed=5,
        runs=1,
    )
