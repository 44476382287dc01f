"""The commands, as a user runs them: wall time from launch to exit, start-up included, with output to a file.

`--help` shows what finding a command costs; the small file and the worker's readiness show its real start-up.
"""

import pkgutil
import time
from contextlib import nullcontext

from bench import harness
from bench.checking import check_count
from bench.filling import preloaded
from bench.loads import Load
from bench.meter import MEMORY, Meter, follow, metered
from tests.support.processes import TURNSTREAM
from turnstream.cli import commands
from turnstream.errors import TurnstreamError
from turnstream.local import Process

SECONDS, SPEED = "seconds", "records/s"


def run(bench, case, arguments, environment=None, records=None):
    """Adds the command's figures to the report, and returns how many JSON lines it printed."""
    log = bench.folder / "command.log"
    started = time.monotonic()
    with (
        Process(case, [*TURNSTREAM, *arguments], log=log, environment=environment) as process,
        Meter(process) as meter,
        bench.profiled(process) if case.endswith("large") else nullcontext(),
    ):
        code = process.wait()
        seconds = time.monotonic() - started
    if code:
        raise TurnstreamError(f"{case} exited with code {code} (see {log})")
    bench.report.add(
        case, {SECONDS: seconds, MEMORY: meter.peak_mb} | ({SPEED: records / seconds} if records else {})
    )
    with log.open("rb") as lines:
        printed = sum(line.startswith(b"{") for line in lines)
    log.unlink()
    return printed


def as_file(bench, load):
    path = bench.folder / f"{load.name}.jsonl"
    if not path.exists():
        with path.open("wb") as file:
            file.writelines(value + b"\n" for batch in load.batches() for value, _, _ in batch)
    return path


def summarize(bench, size, load):
    arguments = ["summarize", as_file(bench, load)]
    printed = run(bench, f"summarize, {size}", arguments, records=load.expected.records)
    check_count("summaries", printed, len(load.expected.turns))


def send(bench, size, load):
    with bench.app() as app:
        run(bench, f"send, {size}", ["send", as_file(bench, load)], app.environment, load.expected.records)
        check_count("records sent", app.end_of(app.settings.observations_topic), load.expected.records)


def tail(bench, size, load):
    turns = len(load.expected.turns)
    with bench.app(observations_topic=preloaded(bench, load)) as app:
        with app.worker() as worker:
            follow(app, Meter(worker))
        check_count("summaries", run(bench, f"tail, {size}", ["tail"], app.environment, turns), turns)


def start_up(bench):
    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]
    for arguments in (["--help"], *([name, "--help"] for name in names)):
        run(bench, " ".join(arguments), arguments)
    with bench.app() as app:
        started = time.monotonic()
        with metered(app) as meter:
            bench.report.add(
                "worker, until ready", {SECONDS: time.monotonic() - started, MEMORY: meter.peak_mb}
            )


def measure(bench):
    options, report = bench.options, bench.report
    loads = {"small": Load(options.small_events, options.seed), "large": Load(options.events, options.seed)}
    for _ in range(options.runs):
        if "start-up" in options.only:
            start_up(bench)
        for command in (summarize, send, tail):
            if command.__name__ in options.only:
                for size, load in loads.items():
                    command(bench, size, load)
    if "summarize" in options.only:
        report.target("summarize: events/s", report.median("summarize, large", SPEED), "at least", 150_000)
        growth = report.median("summarize, large", MEMORY) - report.median("summarize, small", MEMORY)
        file_mb = as_file(bench, loads["large"]).stat().st_size / 1e6
        report.target("summarize: growth in memory, over the file's size", growth / file_mb, "under", 0.25)


if __name__ == "__main__":
    cases = ["summarize", "send", "tail", "start-up"]
    harness.main(__doc__, measure, cases, events=1_000_000, small_events=1000, seed=3, runs=1)
