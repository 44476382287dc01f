"""Watching a process from outside. The one clock for every engine is its group's committed offsets."""

import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from bench.checking import check_count, check_summaries
from bench.filling import held_back
from turnstream.errors import TurnstreamError

SPEED, EFFICIENCY, MEMORY, LOG_LINES = "events/s", "events/CPU-s", "peak MB", "log lines"
_LOOK_SECONDS = 0.04
_FEWEST_COMMITS = 6  # in a time box, so that its steady part has a start, a middle and an end
_STALL_SECONDS = 120
_RESTORE_SECONDS = 900


class Sample(NamedTuple):
    at: float
    cpu_seconds: float
    done: int


class Meter:
    """The CPU time of some processes and their children, and their peak RSS while the block runs."""

    def __init__(self, process, *others):
        self.process = process
        self.peak_mb = 0.0
        self._watched = [psutil.Process(one.pid) for one in (process, *others)]
        self._closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()

    def sample(self, done=0):
        return Sample(time.monotonic(), sum(self._of_each(lambda one: sum(one.cpu_times()[:4]))), done)

    def _watch(self):
        while not self._closed.wait(_LOOK_SECONDS):
            self.peak_mb = max(self.peak_mb, sum(self._of_each(lambda one: one.memory_info().rss)) / 1e6)

    def _of_each(self, read):
        """A child that has ended is left out: its CPU time is then among its parent's."""
        for parent in self._watched:
            with suppress(psutil.NoSuchProcess):
                for one in (parent, *parent.children()):
                    with suppress(psutil.NoSuchProcess):
                        yield read(one)


def follow(app, meter, time_box=None):
    """A sample now and at each commit, until the input is drained or `time_box` seconds after the first."""
    samples, known_end = [meter.sample(sum(app.committed().values()))], 0

    def is_over():
        nonlocal known_end
        done = sum(app.committed().values())
        if done > samples[-1].done:
            samples.append(meter.sample(done))
        elif time.monotonic() - samples[-1].at > _STALL_SECONDS:
            raise TurnstreamError(f"{meter.process.name} stopped committing (see {meter.process.log_path})")
        if done >= known_end:
            known_end = app.end_of(app.settings.observations_topic)  # forwarded events move it
        is_timed_out = (
            time_box and len(samples) > _FEWEST_COMMITS and samples[-1].at - samples[1].at >= time_box
        )
        return done >= known_end or is_timed_out

    meter.process.wait_until(is_over, timeout=float("inf"))
    return samples


def steady(samples):
    """The commits after a third of the work, but for the last, which may have sat waiting."""
    return [sample for sample in samples[:-1] if sample.done >= samples[-1].done / 3]


def drift(window):
    """The speed in its second half over that in its first: well above 1, the engine was still warming up."""
    first, middle, last = window[0], window[len(window) // 2], window[-1]
    return rates(middle, last)[SPEED] / rates(first, middle)[SPEED]


def rates(first, last, events=None):
    """`events` is for input whose offsets also count markers or forwarded copies."""
    events = events or last.done - first.done
    cpu_seconds = max(last.cpu_seconds - first.cpu_seconds, 0.01)  # the system's resolution
    return {SPEED: events / (last.at - first.at), EFFICIENCY: events / cpu_seconds}


def drain(bench, app, meter, load):
    """Gives a ready worker the load as one backlog. Returns samples from then, and from its last commit."""
    rejects = meter.process.metric("rejects_total")
    release = held_back(app, load)
    with bench.profiled(meter.process):
        release()
        samples = follow(app, meter)
    # The counters follow the commit by a moment.
    rejects += load.expected.bad_records
    meter.process.wait_until(lambda: meter.process.metric("rejects_total") >= rejects)
    check_count("rejects", meter.process.metric("rejects_total"), rejects)
    return samples[0], samples[-1]


@contextmanager
def metered(app, **settings):
    """The meter of a worker that is ready. Its peak includes the start and the restore."""
    with app.worker(**settings) as worker, Meter(worker) as meter:
        worker.wait_ready(_RESTORE_SECONDS)
        yield meter


def warm_broker(bench, load):
    """One run that is thrown away, lest a cold broker slow the run that the others are compared with."""
    if not bench.options.brokers:
        speed_from_empty(bench, load)


def speed_from_empty(bench, load, **settings):
    """A new worker's checked figures for the load."""
    with bench.app(partitions=load.partitions, **settings) as app:
        with metered(app) as meter:
            first, last = drain(bench, app, meter, load)
        check_summaries(app, [load])
        lines = len(meter.process.log().splitlines())
    return rates(first, last, load.expected.records) | {MEMORY: meter.peak_mb, LOG_LINES: lines}
