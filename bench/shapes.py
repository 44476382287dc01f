"""The worker on loads of other shapes, each against its own headline in the same run.

A ready worker gets the whole load at once, and is timed from then to its last commit. Events are the records
that the producers wrote: bad ones count, forwarded copies do not. Every summary is checked.
"""

import time
from dataclasses import replace
from types import SimpleNamespace

from bench import harness
from bench.checking import check_count, check_summaries
from bench.loads import Load
from bench.meter import MEMORY, SPEED, drain, metered, rates, speed_from_empty, warm_broker
from tests.support.registry import schema_registry
from turnstream.kafka.scanning import scan

HEADLINE, EXPIRING = "headline", "markers-expiring"
_QUIET_SECONDS = 2


def shapes(options, registry_url=None):
    """Each one's load, and the worker's settings."""
    usual = Load(options.events, options.seed)
    # A turn has about nine events, and all of them must be open at once.
    many_open = replace(
        usual, events=max(usual.events, 10 * options.open_turns), open_turns=options.open_turns
    )
    return {
        HEADLINE: (usual, {}),
        "one-call": (replace(usual, calls=1), {}),
        "1000-calls": (replace(usual, calls=1000), {}),
        "many-open": (many_open, {}),
        "crc32-keys": (replace(usual, keys="crc32"), {}),
        "missing-keys": (replace(usual, keys="missing"), {}),
        "feed": (usual, {"model_event_consumer": "model-events-v1"}),
        "registry": (usual, {"schema_registry_url": registry_url}),
        "tenth-bad": (replace(usual, bad_share=0.1), {}),
        "64-partitions": (replace(usual, partitions=64), {}),
        EXPIRING: (usual, {"closed_retention_seconds": 0.001, "grace_seconds": 0.1}),
        "emitter-like": (replace(usual, with_context=True), {}),
    }


def speed_with_expiry(bench, load, **settings):
    """Markers expire only once their partition is drained, so the run lasts until the last is deleted."""
    with bench.app(**settings) as app:
        with metered(app) as meter:
            first, last = drain(bench, app, meter, load)
            wall_clock_lead = time.time() - time.monotonic()
            _wait_until_quiet(app)
            cpu_seconds = meter.sample().cpu_seconds
        check_summaries(app, [load])
        deleted_at = [
            record.timestamp()[1] / 1000
            for records in scan(app.settings, app.settings.changelog_topic)
            for record in records
            if record.value() is None and record.key().startswith(b"job-")
        ]
    check_count("expired markers", len(deleted_at), len(load.expected.turns))
    last = last._replace(at=max(last.at, max(deleted_at) - wall_clock_lead), cpu_seconds=cpu_seconds)
    return rates(first, last, load.expected.records) | {MEMORY: meter.peak_mb}


def _wait_until_quiet(app):
    before = None
    while (end := app.end_of(app.settings.changelog_topic)) != before:
        before = end
        time.sleep(_QUIET_SECONDS)


def run_all(bench, chosen):
    warm_broker(bench, chosen[HEADLINE][0])
    for _ in range(bench.options.runs):
        for name, (load, settings) in chosen.items():
            figures = (speed_with_expiry if name == EXPIRING else speed_from_empty)(bench, load, **settings)
            bench.report.add(name, figures)


def measure(bench):
    options, report = bench.options, bench.report
    with schema_registry() as (url, _):
        every = shapes(options, url)
        chosen = {name: one for name, one in every.items() if name in (HEADLINE, *options.only)}
        run_all(bench, chosen)
    for name in list(chosen)[1:]:
        least = 0.75 if name == "feed" else 1 / 3
        report.target(f"`{name}`", report.ratio(name, HEADLINE, SPEED), "at least", least)


if __name__ == "__main__":
    sizes = {"events": 600_000, "open_turns": 200_000, "seed": 2, "runs": 3}
    harness.main(__doc__, measure, list(shapes(SimpleNamespace(**sizes))), **sizes)
