"""Many records at once pass a producer's gates as they would one by one."""

from confluent_kafka import murmur2

from tests.support.cluster import settings_of
from turnstream.kafka import clients, topics
from turnstream.kafka.gate import BY_KEY, GatedProducer
from turnstream.kafka.scanning import scan


def test_one_record_goes_ahead_in_each_partition_and_the_rest_follow_in_order(environment):
    settings = settings_of(environment)
    topic = settings.observations_topic
    topics.ensure(admin := clients.admin(settings), settings, [topic])
    count = topics.require(admin, topic).partitions
    records = [
        (
            topic,
            b"%d" % number,
            b"key-%d" % number,
            0 if number % 7 == 0 else BY_KEY,
            {"a": b"b"} if number % 3 else None,
        )
        for number in range(400)
    ]
    placed = [
        (murmur2(key, count) if chosen == BY_KEY else chosen, value, headers)
        for _, value, key, chosen, headers in records
    ]
    producer = GatedProducer(settings, {"linger.ms": 10_000})

    producer.produce_all(records[:200])
    assert len(producer.client) == len({partition for partition, *_ in placed[:200]})
    assert producer.flush(30) == 0
    producer.produce_all(records[200:])
    assert len(producer.client) == 200
    assert producer.flush(30) == 0

    found = [
        (one.partition(), one.value(), one.headers() and dict(one.headers()))
        for some in scan(settings, topic)
        for one in some
    ]
    assert sorted(found, key=lambda one: one[0]) == sorted(placed, key=lambda one: one[0])
