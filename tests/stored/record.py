"""Records what this code stores, as a new format: `python -m tests.stored.record NUMBER`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.stored.story import (
    CENTURY_SECONDS,
    EVENTS,
    LATE_EVENTS,
    LINE_EVENTS,
    LINE_REPEATS,
    PRICED_EVENTS,
    RECORDED_AT,
)
from tests.support.cluster import Topics
from tests.support.processes import Worker
from turnstream.kafka import schemas
from turnstream.kafka.scanning import scan
from turnstream.local import Kafka


def records(app, topic):
    return [one for some in scan(app.settings, app.settings.topics[topic]) for one in some]


def record(target, scratch):
    target.mkdir()  # fails rather than overwrite a format that users may hold
    periods = dict.fromkeys(("grace_seconds", "idle_seconds", "closed_retention_seconds"), CENTURY_SECONDS)
    with Kafka(scratch / "kafka") as kafka:
        environment = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_PARTITIONS": "1"}
        app = Topics(environment)
        events = [*EVENTS, *PRICED_EVENTS, *LINE_EVENTS]
        app.send([*events, *LINE_REPEATS, *LATE_EVENTS], timestamp=RECORDED_AT)
        with Worker(
            scratch, environment, model_event_consumer="model-events-v1", live_seconds=0.1, **periods
        ) as worker:
            worker.wait_ready().wait_until(lambda: worker.metric("events_total") == len(events))
            shown = worker.metric("open_turns")
            worker.wait_until(lambda: len({one.key() for one in records(app, "open-turns")}) == shown)
        for topic in ("turns-changelog", "turn-usage", "revisions", "open-turns", "schemas"):
            pairs = [json.dumps([one.key().hex(), one.value().hex()]) + "\n" for one in records(app, topic)]
            (target / f"{topic}.jsonl").write_text("".join(pairs))
    shutil.copytree(worker.data_dir, target / "data", ignore=shutil.ignore_patterns("LOG*", "lock", "LOCK"))
    for name in ("TurnUsage", "JobEvent", "Revision"):
        (target / f"{name}.avsc").write_text(schemas.packaged(name).text + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(__file__).with_name(f"format-{sys.argv[1]}"), Path(folder))
