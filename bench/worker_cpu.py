"""A worker's CPU for each event, against another worker's. Each figure is the median of the runs' ratios.

checkout: this tree against --against, a folder or a git revision, both in the build that --pure selects.
build: pure Python against compiled.
open-turns: showing them against TURNSTREAM_LIVE_SECONDS=0.
In these three, two workers take turns to drain one preloaded topic. The time up to the first commit is left
out, and with it the start. The first run of each is checked against the workload, turn by turn.
open-turns-paced: the same two side by side, in windows, at --rate events/s. A turn then lasts for about
nine seconds, so most are shown, which in a backlog few are.
memory: the peak RSS while --open-turns turns open and each is shown.
"""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from bench import harness, workload
from bench.checking import check_count, check_summaries
from bench.filling import preloaded
from bench.live import Live
from bench.loads import Load
from bench.meter import EFFICIENCY, MEMORY, Meter, drain, follow, metered, rates
from turnstream.errors import TurnstreamError
from turnstream.kafka.scanning import scan

CHECKOUT, BUILD, SHOWING, PACED, MANY = "checkout", "build", "open-turns", "open-turns-paced", "memory"
CPU, RATIO = "CPU µs/event", "ratio"
ROOT = Path(__file__).parents[1]
_WARM_UP_SECONDS = 15
_PATIENCE_SECONDS = 170


class Side(NamedTuple):
    title: str
    tree: Path
    settings: dict

    def environment(self):
        return {"PYTHONPATH": str(self.tree / "streams")}


def checkout(bench):
    """The tree to compare with. A revision is unpacked, and compiled by its own script."""
    against = bench.options.against
    if Path(against).is_dir():
        return Path(against).resolve()
    archive, tree = bench.folder / "against.tar", bench.folder / "against"
    if subprocess.run(["git", "archive", f"--output={archive}", against], cwd=ROOT).returncode:
        raise TurnstreamError(f"--against: {against} is neither a folder nor a revision")
    shutil.unpack_archive(archive, tree)
    if not bench.options.pure:
        subprocess.run([sys.executable, "hatch_build.py"], cwd=tree, check=True)
    return tree


def require_build(side):
    """A worker falls back to pure Python without a word, and another tree's code may be installed."""
    ask = "from turnstream import compiled; print(compiled.__file__, compiled.why_not(), sep='\\n')"
    answer = subprocess.check_output(
        [sys.executable, "-c", ask], env=os.environ | side.environment(), text=True
    )
    file, reason = answer.splitlines()
    if not Path(file).is_relative_to(side.tree):
        raise TurnstreamError(f"{side.title} would run {file}")
    if side.settings["build"] == "compiled" and reason != "None":
        raise TurnstreamError(f"{side.title} would run in pure Python: {reason}")


def drained(bench, side, load, topic, is_checked):
    with bench.app(observations_topic=topic) as app:
        app.environment |= side.environment()
        with app.worker(**side.settings) as worker:
            samples = follow(app, Meter(worker))
        if is_checked:
            check_summaries(app, [load])
    if len(samples) < 3:
        raise TurnstreamError("the load took only one commit; raise --events")
    return 1e6 / rates(samples[1], samples[-1])[EFFICIENCY]


def in_turns(bench, case, one, other):
    load = Load(bench.options.events, bench.options.seed)
    topic = preloaded(bench, load)
    for side in (one, other):
        require_build(side)
    for run in range(bench.options.runs):
        order = (other, one) if run % 2 else (one, other)
        add_run(
            bench,
            case,
            one,
            other,
            {side.title: drained(bench, side, load, topic, not run) for side in order},
        )


def add_run(bench, case, one, other, micros):
    for title, figure in micros.items():
        bench.report.add(f"{case}: {title}", {CPU: figure})
    bench.report.add(case, {RATIO: micros[one.title] / micros[other.title]})


def paced(bench, on, off):
    options = bench.options
    seconds = _WARM_UP_SECONDS + (options.runs + 1) * options.window_seconds
    with ExitStack() as owned:
        first = owned.enter_context(bench.app())
        second = owned.enter_context(bench.app(observations_topic=first.settings.observations_topic))
        workers = {
            side.title: owned.enter_context(app.worker(**side.settings))
            for side, app in ((on, first), (off, second))
        }
        meters = {title: Meter(worker.wait_ready()) for title, worker in workers.items()}
        live = owned.enter_context(closing(Live(first)))
        events = workload.events(options.rate * seconds, options.seed, open_turns=options.rate)
        sender = threading.Thread(target=live.send, args=(events, options.rate))
        sender.start()
        owned.callback(sender.join)

        def sample():
            return {title: one.sample(one.process.metric("events_total")) for title, one in meters.items()}

        time.sleep(_WARM_UP_SECONDS)
        for _ in range(options.runs):
            before = sample()
            time.sleep(options.window_seconds)
            micros = {title: 1e6 / rates(before[title], last)[EFFICIENCY] for title, last in sample().items()}
            add_run(bench, PACED, on, off, micros)
        if not shown_turns(first) or shown_turns(second):
            raise TurnstreamError("expected only the first worker to show open turns")


def shown_turns(app):
    return len({one.key() for some in scan(app.settings, app.settings.open_turns_topic) for one in some})


def many_open(bench, side):
    turns = bench.options.open_turns
    with bench.app() as app, metered(app, **side.settings) as meter:
        drain(bench, app, meter, Load(turns, bench.options.seed, left_open=True))
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while (shown := shown_turns(app)) < turns and time.monotonic() < give_up:
            time.sleep(2)
        check_count("open turns shown", shown, turns)
    bench.report.add(MANY, {MEMORY: meter.peak_mb})


def measure(bench):
    options, report = bench.options, bench.report
    build = {"build": "pure" if options.pure else "compiled"}
    ours, off = Side("this tree", ROOT, build), Side("not shown", ROOT, build | {"live_seconds": 0})
    if CHECKOUT in options.only:
        in_turns(bench, CHECKOUT, ours, Side(options.against, checkout(bench), build))
    if BUILD in options.only:
        in_turns(bench, BUILD, *(Side(name, ROOT, {"build": name}) for name in ("compiled", "pure")))
    if SHOWING in options.only:
        in_turns(bench, SHOWING, ours, off)
    if PACED in options.only:
        paced(bench, ours, off)
    if MANY in options.only:
        many_open(bench, ours)
    report.target(f"CPU over that of {options.against}", report.median(CHECKOUT, RATIO), "at most", 1.1)
    report.target("CPU compiled, over pure", report.median(BUILD, RATIO), "at most", 0.85)
    for case in (SHOWING, PACED):
        report.target(f"{case}: CPU over that without them", report.median(case, RATIO), "under", 1.1)
    report.target(
        f"{MEMORY} with {options.open_turns:,} open turns", report.median(MANY, MEMORY), "under", 500
    )


if __name__ == "__main__":
    harness.main(
        __doc__,
        measure,
        [CHECKOUT, BUILD, SHOWING, PACED, MANY],
        against="5e6837e",
        pure=0,
        events=400_000,
        runs=9,
        rate=2000,
        window_seconds=5,
        open_turns=200_000,
        seed=1,
    )
