"""A user's Kafka property is set for every client at once, and must break none of them."""

import pytest

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, msk, properties
from turnstream.kafka.gate import GatedProducer
from turnstream.local import free_port
from turnstream.model.limits import MAX_RECORD_BYTES
from turnstream.settings import KafkaSettings

TRANSACTIONAL = {"transactional.id": "t", "transaction.timeout.ms": 10_000}
SMALL_FETCH = {"fetch.max.bytes": 1000, "max.partition.fetch.bytes": 1000}


def settings_with(kafka):
    return KafkaSettings.load(brokers=f"127.0.0.1:{free_port()}", kafka=kafka)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("message.timeout.ms", 600_000),
        ("message.timeout.ms", 3),
        ("delivery.timeout.ms", 120_000),
        ("topic.message.timeout.ms", 120_000),
        ("socket.timeout.ms", 60_000),
        ("message.max.bytes", 2 << 20),
        ("message.max.bytes", 500_000),
        ("fetch.max.bytes", 500_000),
        ("receive.message.max.bytes", 100_000),
        ("linger.ms", 15_000),
        ("queue.buffering.max.ms", 400_000),
        ("reconnect.backoff.ms", 2000),
        ("reconnect.backoff.max.ms", 200),
        ("enable.gapless.guarantee", True),
    ],
)
def test_every_kind_of_client_starts(name, value):
    settings = settings_with({name: value})
    clients.check(settings)
    clients.AdminClient(properties.for_admin(clients._COMMON, settings))
    for chosen in ({}, SMALL_FETCH):
        clients.consumer(settings, "group", chosen).close()
    for chosen in (TRANSACTIONAL, {"enable.idempotence": False}, {"reconnect.backoff.ms": 1000}):
        # The largest legal record, which is refused at once if it is over the client's limit.
        producer = GatedProducer(settings, chosen).client
        if chosen is not TRANSACTIONAL:
            producer.produce("topic", bytes(MAX_RECORD_BYTES))
            assert len(producer) >= 1
            producer.purge()


def test_a_property_still_reaches_the_clients_that_it_suits():
    settings = settings_with(
        {"socket.timeout.ms": 60_000, "message.max.bytes": 500_000, "fetch.max.bytes": 5 << 20}
    )
    producer = properties.for_producer(clients._PRODUCER, settings)
    assert (producer["socket.timeout.ms"], producer["batch.size"]) == ("60000", 500_000)
    assert properties.for_consumer(clients._CONSUMER, {}, settings)["fetch.max.bytes"] == 5 << 20
    assert properties.for_consumer(clients._CONSUMER, SMALL_FETCH, settings)["fetch.max.bytes"] == 1000


@pytest.mark.parametrize("value", ["soon", "nan", "inf", "-1"])
def test_what_is_no_number_is_named(value):
    with pytest.raises(TurnstreamError, match="TURNSTREAM_KAFKA_MESSAGE_TIMEOUT_MS: expected a number"):
        clients.check(settings_with({"delivery.timeout.ms": value}))


@pytest.mark.parametrize(
    ("brokers", "region"),
    [
        ("b-1.demo.ab12cd.c2.kafka.eu-west-1.amazonaws.com:9098", "eu-west-1"),
        ("boot-ab12cd.c1.kafka-serverless.us-east-2.amazonaws.com:9098", "us-east-2"),
        ("kafka.internal:9098", "ap-south-1"),
    ],
)
def test_an_msk_clusters_region_comes_from_its_name_and_else_from_the_environment(
    brokers, region, monkeypatch
):
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    assert msk._region(brokers) == region
