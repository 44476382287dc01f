"""What pricing costs a worker, and what a flood of made-up model names does to it.

Prices are off for calls that name no provider: the load is otherwise the same, and its lines get no cost.
In the flood, every call has a model name that was never seen before. A worker first gets a few such
turns, for which it loads the table once. It then gets the whole load at once, and is timed from then to its
last commit. Every cost is checked.
"""

from dataclasses import replace

from bench import harness
from bench.checking import check_summaries
from bench.loads import Load
from bench.meter import MEMORY, SPEED, drain, metered, rates, warm_broker

ON, OFF, FLOOD = "prices-on", "prices-off", "made-up-names"
_MODELS = {ON: "priced", OFF: "no-provider", FLOOD: "made-up"}


def speed_when_warm(bench, load):
    first_turns = replace(load, events=1000, seed=load.seed + 1)
    with bench.app(partitions=load.partitions) as app:
        with metered(app) as meter:
            drain(bench, app, meter, first_turns)
            first, last = drain(bench, app, meter, load)
        check_summaries(app, [first_turns, load])
    return rates(first, last, load.expected.records) | {MEMORY: meter.peak_mb}


def measure(bench):
    options, report = bench.options, bench.report
    usual = Load(options.events, options.seed)
    loads = {name: replace(usual, models=_MODELS[name]) for name in _MODELS if name in (ON, *options.only)}
    warm_broker(bench, usual)
    for _ in range(options.runs):
        for name, load in loads.items():
            report.add(name, speed_when_warm(bench, load))
    report.target(f"{SPEED}, prices on over off", report.ratio(ON, OFF, SPEED), "at least", 0.9)
    report.target(f"{SPEED}, the flood over the usual", report.ratio(FLOOD, ON, SPEED), "at least", 1 / 3)
    for name in (ON, FLOOD):
        report.target(f"{name}: {MEMORY}", report.median(name, MEMORY), "under", 500)


if __name__ == "__main__":
    harness.main(__doc__, measure, list(_MODELS), events=1_000_000, seed=2, runs=9)
