"""The memory of `turnstream up` with all its parts and the archive, once it is idle after some turns.

Resident sets count a page that processes share once for each. The target counts it once.
"""

import time
from importlib.util import find_spec

import psutil

from bench import harness
from tests.support.events import turn
from tests.support.one_machine import PARTS, Up
from turnstream.errors import TurnstreamError

WHOLE, MEMORY, RESIDENT = "everything", "MB", "resident MB"
_BATCH = 500


def memory_of(processes):
    each = [process.memory_full_info() for process in processes]
    return {MEMORY: sum(one.pss for one in each) / 1e6, RESIDENT: sum(one.rss for one in each) / 1e6}


def measure(bench):
    options, report = bench.options, bench.report
    archive = {"archive_url": bench.folder / "archive"} if find_spec("deltalake") else {}
    with Up(bench.folder, **archive) as up:
        for first in range(0, options.turns, _BATCH):
            jobs = range(first, min(first + _BATCH, options.turns))
            if not up.post(event for job in jobs for event in turn(f"j-{job}")):
                raise TurnstreamError("the gateway refused some turns")
        up.wait_until(lambda: (up.totals() or {}).get("turns") == options.turns)
        time.sleep(options.idle_seconds)
        for word in (*PARTS, *(["archive"] if archive else [])):
            report.add(word, memory_of([up.part(word)]))
        report.add(WHOLE, memory_of([psutil.Process(up.pid), *up.processes()]))
    report.target("idle: MB", report.median(WHOLE, MEMORY), "under", 1500)


if __name__ == "__main__":
    harness.main(__doc__, measure, [WHOLE], turns=20_000, idle_seconds=60)
