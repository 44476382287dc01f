"""Small requests that unpack to much, from clients that read no answer."""

import gzip
import json
import resource
from collections import Counter
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.support.events import outcome
from tests.support.waiting import wait_for
from turnstream.local import free_port
from turnstream.web.gateway.bodies import MAX_ITEMS, MAX_REJECTED

CLIENTS = 40


def capped(gateway, more_mb):
    process = psutil.Process(gateway.pid)
    limit = process.memory_info().data + (more_mb << 20)
    process.rlimit(resource.RLIMIT_DATA, (limit, limit))


def flood(gateway, line):
    """The statuses, which are read only once the gateway has answered them all."""
    body = gzip.compress(line * MAX_ITEMS)
    before = gateway.metric("gateway_requests_total")

    def is_answered():
        assert gateway.get("/healthz")[0] == 200
        return gateway.metric("gateway_requests_total") == before + CLIENTS

    with ExitStack() as held:
        connections = [held.enter_context(closing(gateway.connect())) for _ in range(CLIENTS)]
        for connection in connections:
            connection.request("POST", "/v1/events", body, {"Content-Encoding": "gzip"})
        wait_for(is_answered, "every answer")
        answers = [connection.getresponse() for connection in connections]
        assert all(len(answer.read()) < 300 for answer in answers)
        return Counter(answer.status for answer in answers)


@pytest.fixture
def gateway(gateways):
    """Without Kafka, so that whatever it takes stays in its memory for as long as can be."""
    gateway = gateways({"TURNSTREAM_BROKERS": f"127.0.0.1:{free_port()}"})
    gateway.wait_until(lambda: "listening" in gateway.log())
    gateway.post("/v1/events", "{}")  # its threads' stacks count against the cap
    return gateway


def test_a_flood_of_bad_events_is_refused_under_a_memory_cap(gateway):
    capped(gateway, 100)
    statuses = flood(gateway, b"{}\n")
    assert statuses[400] and set(statuses) <= {400, 429}
    assert len(gateway.post("/v1/events", "{}\n" * MAX_REJECTED).json()["rejected"]) == MAX_REJECTED
    message = gateway.post("/v1/events", "{}\n" * (MAX_REJECTED + 1)).json()["message"]
    assert "none was taken; the first is at index 0" in message


@pytest.mark.chaos
def test_a_flood_of_good_events_that_kafka_does_not_take_fits_too(gateway):
    capped(gateway, 250)
    assert set(flood(gateway, json.dumps(outcome("j", 1)).encode() + b"\n")) == {429, 503}
