import io
import json
from typing import Literal

import fastavro
import msgspec
import pytest

from tests.support.cluster import Topics
from tests.support.events import observation, outcome
from tests.support.waiting import wait_for
from turnstream.kafka import schemas
from turnstream.kafka.scanning import scan


class OldEvent(msgspec.Struct):
    """A typed reader from before `turn_usage`."""

    kind: Literal["model_observation", "context_transform", "turn_outcome"]
    runtime_job_id: str


def test_a_reader_that_refuses_unknown_kinds_reads_the_legacy_feed_across_a_switch_and_back(
    environment, workers
):
    app = Topics(environment)
    writer = fastavro.parse_schema(json.loads(schemas.packaged("JobEvent").text))
    worker = workers(environment, model_event_consumer="model-events-v1", legacy_events=True)

    def read_as_old():
        records = [record for some in scan(app.settings, app.settings.job_events_topic) for record in some]
        bodies = [fastavro.schemaless_reader(io.BytesIO(record.value()[10:]), writer) for record in records]
        return [msgspec.convert(body, OldEvent) for body in bodies]

    def step(events, legacy, whole):
        app.send(events)
        worker.wait_ready()
        wanted = {"legacy": legacy, "whole": whole}
        wait_for(
            lambda: all(worker.metric("open_turns", projection=p) == n for p, n in wanted.items()),
            f"{wanted} open",
        )

    def switch(legacy):
        assert worker.stop() == 0
        worker.environment["TURNSTREAM_LEGACY_EVENTS"] = str(legacy)
        worker.start()

    step([observation("drains", "a"), observation("spans", "a")], legacy=2, whole=0)
    switch(legacy=False)
    step([outcome("drains", 1), observation("returns", "a")], legacy=1, whole=1)
    switch(legacy=True)
    step([], legacy=1, whole=1)
    step([outcome("returns", 1), outcome("spans", 1)], legacy=0, whole=0)

    assert len(app.summaries(3)) == 3
    feed = sorted(read_as_old(), key=lambda event: event.runtime_job_id)
    kinds = ("model_observation", "turn_outcome")
    assert feed == [OldEvent(kind, job) for job in ("drains", "returns", "spans") for kind in kinds]

    switch(legacy=False)
    app.send([outcome("new", 0)])
    app.summaries(4)
    with pytest.raises(msgspec.ValidationError, match="turn_usage"):
        read_as_old()
