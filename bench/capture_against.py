"""What capture adds to a call in this checkout, beside what it adds in the one that `--checkout` names.

Each runs in a process of its own, on the calls of `bench.capture`, and they take turns round by round.
A figure is the median of what capture added in each round, in the calling thread's CPU time.
"""

import os
import random
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from bench import harness
from bench.capture_calls import CASES
from turnstream.errors import TurnstreamError

HERE = Path(__file__).resolve().parent.parent
THIS, OTHER = "this checkout adds, µs", "the other adds, µs"


def timer(checkout, brokers, app_id):
    process = subprocess.Popen(
        [sys.executable, "-m", "bench.capture_calls", brokers, app_id],
        cwd=HERE,
        env=os.environ | {"PYTHONPATH": str(checkout / "streams"), "PYTHONHASHSEED": "0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    if not Path(process.stdout.readline().strip()).is_relative_to(checkout):
        process.communicate()
        raise TurnstreamError(f"cannot run the Turnstream of {checkout}")
    return process


def measure(bench):
    options, order = bench.options, random.Random(2)  # with the timers' seed, one would always be favoured
    if not options.checkout:
        raise TurnstreamError("--checkout: expected the folder of another checkout, such as a release's")
    with bench.app() as app, ExitStack() as running:
        timers = {
            name: running.enter_context(timer(checkout, bench.brokers, app.id))
            for name, checkout in ((THIS, HERE), (OTHER, Path(options.checkout).resolve()))
        }
        for case in options.only:
            times = {name: [] for name in timers}
            for _ in range(options.rounds):
                for name in order.sample(list(timers), 2):
                    print(case, file=timers[name].stdin, flush=True)
                    times[name].append(float(timers[name].stdout.readline()))
            added = {name: statistics.median(times[name]) for name in timers}
            bench.report.add(case, added)
            ratio = added[THIS] / added[OTHER] if added[OTHER] > 0 else float("inf")
            bench.report.target(f"{case}: capture's cost beside the other's", ratio, "at most", 1)
        records = options.rounds * sum(CASES[case][2] + 1 for case in options.only)
        for process in timers.values():
            if (delivered := int(process.communicate()[0])) != records:
                raise TurnstreamError(f"{delivered} records were delivered, of {records}")


if __name__ == "__main__":
    harness.main(__doc__, measure, CASES, rounds=300, checkout="")
