"""librdkafka aborts if a coordinator returns after an admin request to it has timed out."""

import time
from contextlib import closing
from multiprocessing import get_context

import pytest
from confluent_kafka import KafkaException

from tests.support.cluster import Topics
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from turnstream.kafka import clients
from turnstream.local import Kafka, free_port
from turnstream.monitoring import groups
from turnstream.store.contents import SCHEMAS
from turnstream.store.reading import TopicReader

pytestmark = pytest.mark.chaos

FIND_COORDINATOR = (10).to_bytes(2)


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    port = free_port()
    kafka = Kafka(tmp_path_factory.mktemp("kafka"), advertised_port=port).start()
    yield kafka.address, port
    kafka.kill()


def commit_across_an_outage(proxy, settings):
    group, topic = settings.store_group, settings.turn_usage_topic

    def shows(offset):
        reader.show_lag({0: offset})
        return groups.committed(settings, group, {topic: [0]}) == {topic: {0: offset}}

    with closing(TopicReader(settings, group, topic, SCHEMAS["summaries"])) as reader:
        wait_for(lambda: shows(1), "the first commit")
        with proxy.outage():
            for _ in range(int(clients.REQUEST_SECONDS) + 3):
                reader.show_lag({0: 2})
                time.sleep(1)
        wait_for(reader.survey, "the broker")
        wait_for(lambda: shows(3), "a commit after the outage")


def describe_while_the_coordinator_is_slow(proxy, settings):
    slow = proxy.hold(lambda request: request[4:6] == FIND_COORDINATOR, times=None)
    with pytest.raises(KafkaException, match="_TIMED_OUT"):
        groups.describe(settings, settings.app_id)
    slow.release()
    time.sleep(2)
    assert groups.describe(settings, settings.app_id).members == []


def behind_a_proxy(steps, address, port):
    with Proxy(address, port) as proxy:
        app = {"TURNSTREAM_BROKERS": proxy.address, "TURNSTREAM_APP_ID": f"app-{time.time_ns()}"}
        steps(proxy, Topics(app).settings)


@pytest.mark.parametrize("steps", [commit_across_an_outage, describe_while_the_coordinator_is_slow])
def test_the_process_outlives_a_request_that_timed_out(link, steps):
    process = get_context("spawn").Process(target=behind_a_proxy, args=(steps, *link))
    process.start()
    process.join()
    assert process.exitcode == 0
