"""The probes, and the ways to rebuild state that docs/reference/operations.md gives."""

import shutil
import sys

import pytest
from confluent_kafka import Producer

from tests.integration.monitoring.tools import commit
from tests.support.cluster import Topics
from tests.support.events import observation, outcome, turn
from tests.support.waiting import wait_for
from turnstream.kafka.topics import find
from turnstream.local import Kafka
from turnstream.runtime.changelog import Changelog

# A worker whose Kafka client never returns from reading a record.
STUCK_WORKER = """
import sys, threading
from turnstream.cli.main import main
from turnstream.kafka.fetcher import Fetcher

def fetch(self, *args, real=Fetcher.fetch):
    records = real(self, *args)
    if records and self.topic.endswith("observations"):
        threading.Event().wait()
    return records

Fetcher.fetch = fetch
sys.argv[1:] = ["worker"]
main()
"""


def test_a_worker_is_alive_but_not_ready_until_it_has_restored(environment, workers):
    topics = Topics(environment)
    settings = topics.settings
    Changelog.check(settings, topics.admin, settings.observations_topic)
    former_owner = Producer({"bootstrap.servers": settings.brokers, "transactional.id": settings.app_id})
    former_owner.init_transactions()
    former_owner.begin_transaction()
    former_owner.produce(settings.changelog_topic, None, b"job", partition=1)
    former_owner.flush()

    worker = workers(environment)
    worker.wait_until(lambda: "partitions assigned" in worker.log())
    worker.wait_until(lambda: worker.metric("restore_remaining_records") == 1)
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)
    former_owner.abort_transaction()
    worker.wait_ready()


@pytest.mark.chaos
def test_healthz_fails_for_a_stuck_loop_and_not_for_an_outage_as_long(environment, workers, tmp_path):
    with Kafka(tmp_path / "kafka") as broker:
        cut_off = workers(environment | {"TURNSTREAM_BROKERS": broker.address}).wait_ready()
        stuck = workers(environment, command=(sys.executable, "-c", STUCK_WORKER)).wait_ready()
        cut_off.wait_until(lambda: "turnstream_consumer_lag_records{" in cut_off.get("/metrics")[1])
        broker.kill()
        cut_off.wait_until(lambda: "cannot measure the lag" in cut_off.log())
        Topics(environment).send(turn("job"))

        def only_the_stuck_one_fails():
            assert cut_off.get("/healthz")[0] == 200
            return stuck.get("/healthz")[0] == 503

        wait_for(only_the_stuck_one_fails, "the stuck loop to show", timeout=200)
        assert stuck.metric("consumer_lag_records") == 3
        assert "turnstream_consumer_lag_records{" not in cut_off.get("/metrics")[1]
        assert cut_off.stop() == 0


@pytest.mark.chaos
def test_each_way_to_rebuild_state_gives_what_the_page_says(environment, workers):
    topics = Topics(environment)
    settings, admin = topics.settings, topics.admin

    def stop_and_leave_the_group():
        assert worker.stop() == 0
        asked = [settings.app_id]
        wait_for(
            lambda: not admin.describe_consumer_groups(asked)[asked[0]].result().members, "an empty group"
        )

    def totals(at_least):
        return sorted((one["id"], one["usage"]["input_tokens"]) for one in topics.summaries(at_least))

    topics.send([*turn("closed"), observation("open", "a")])
    worker = workers(environment).wait_ready()
    worker.wait_until(lambda: worker.metric("events_total") == 4)

    worker.stop()
    shutil.rmtree(worker.data_dir)
    topics.send([outcome("open", 1)])
    worker.start()
    expected = [("closed/turn-usage", 200), ("open/turn-usage", 100)]
    assert totals(2) == expected

    stop_and_leave_the_group()
    commit(settings.brokers, settings.app_id, settings.observations_topic, dict.fromkeys(range(4), 0))
    worker.start().wait_ready()
    worker.wait_until(lambda: worker.metric("duplicates_total") == 5)
    assert totals(2) == expected

    stop_and_leave_the_group()
    admin.delete_topics([settings.changelog_topic])[settings.changelog_topic].result()
    admin.delete_consumer_groups([settings.app_id])[settings.app_id].result()
    wait_for(lambda: find(admin, settings.changelog_topic) is None, "the deletion")
    shutil.rmtree(worker.data_dir)
    worker.start()
    assert totals(4) == sorted(expected * 2)
