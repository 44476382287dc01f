"""SIGKILLs in the middle of reading, and an outage, lose and double nothing."""

import random
import resource
import time
from datetime import UTC, datetime

import psutil
import pytest
from msgspec.structs import replace

from tests.support.cluster import Topics
from tests.support.serve import Serve
from tests.support.store import as_bounds, plain_sums
from tests.support.summaries import priced_turn, publish, summaries_of, varied_events
from tests.support.waiting import wait_for
from turnstream.local import Kafka

KEYS = ("label.customer", "model")
PATH = "/api/usage?by=label.customer,model"
PATTERN = summaries_of(varied_events(1000))

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(900)]


def copies(first, end):
    return [
        replace(one, id=f"{n}/{one.id}", runtime_job_id=f"{n}/{one.runtime_job_id}")
        for n in range(first, end)
        for one in PATTERN
    ]


def times(count):
    return [
        {name: value * count if isinstance(value, int) else value for name, value in row.items()}
        for row in plain_sums(PATTERN, KEYS)
    ]


def turns_of(serve):
    return serve.json("/api/usage").get("rows", [{"turns": 0}])[0]["turns"]


def test_kills_in_the_middle_of_reading(environment, tmp_path):
    settings, chance = Topics(environment).settings, random.Random(1)
    serve, sent, stored, midway = Serve(tmp_path, environment), 0, 0, 0
    try:
        while midway < 5:
            # A backlog of several batches, with some repeats.
            wanted = stored // len(PATTERN) + 300
            publish(settings, copies(max(sent - 1, 0), wanted))
            sent = wanted
            serve.start()
            wait_for(lambda: turns_of(serve) > stored, "a batch to be stored", 120)  # noqa: B023
            time.sleep(chance.uniform(0, 0.3))  # not always just after a commit
            stored = turns_of(serve)
            serve.kill()
            midway += stored < sent * len(PATTERN)
            assert sent < 3000, "the kills never came in the middle of reading"
        serve.start().wait_for_rows(PATH, times(sent))
    finally:
        serve.kill()


def test_it_answers_through_an_outage_and_then_catches_up(tmp_path):
    with Kafka(tmp_path / "kafka") as kafka:
        environment = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_PARTITIONS": "2"}
        settings = Topics(environment).settings
        publish(settings, copies(0, 1))
        with Serve(tmp_path, environment) as serve:
            serve.wait_for_rows(PATH, times(1))
            kafka.stop()
            wait_for(lambda: serve.json(PATH)["freshness"]["problem"], "the outage to show")
            assert serve.json(PATH)["rows"] == as_bounds(times(1))
            kafka.start()
            publish(settings, copies(1, 2))
            serve.wait_for_rows(PATH, times(2))
            wait_for(lambda: not serve.json(PATH)["freshness"]["is_old"], "fresh data")


def test_on_a_full_disk_nothing_is_exact_or_ok_until_there_is_room_again(environment, tmp_path):
    settings, today = Topics(environment).settings, datetime.now(UTC)
    (tmp_path / "budgets.toml").write_text('[[budget]]\nlabel = "team"\nperiod = "month"\namount = 2')
    publish(settings, summaries_of(priced_turn("a", at=today, labels={"team": "x"})))

    def shown():
        budgets = serve.json("/api/budgets").get("rows", [])
        sums = serve.json("/api/usage?where=team:x").get("rows", [])
        return [row["state"] for row in budgets] + [row["cost_nano_usd"] for row in sums]

    with Serve(tmp_path, environment, budgets_file=tmp_path / "budgets.toml") as serve:
        wait_for(lambda: shown() == ["ok", 10**9], "the first turn")
        psutil.Process(serve.pid).rlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
        publish(settings, copies(0, 5))
        wait_for(lambda: shown() == ["unknown", None], "the store to be stale")
        assert "its disk is full" in serve.log()
        psutil.Process(serve.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_for(
            lambda: shown() == ["ok", 10**9] and turns_of(serve) == 5 * len(PATTERN) + 1, "it to catch up"
        )
