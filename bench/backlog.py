"""A backlog in small batches behind a 20 ms round trip: a worker on its defaults against Kafka Streams.

The load is written in uncompressed batches of 16 KB, as Java's producer would by default. A loopback proxy
adds the round trip. Each engine drains it in turn, timed and checked as in bench.engines. It starts its own
broker.
"""

from bench import engines, harness
from bench.loads import Load
from bench.meter import MEMORY, SPEED
from tests.support.cluster import settings_of
from tests.support.proxy import Proxy
from turnstream.kafka import clients
from turnstream.local import free_port

CASES = ("turnstream", "streams-1")
_ROUND_TRIP_SECONDS = 0.02
_TOPIC = "small-batches"


def fill(bench, load):
    bench.create_topic(_TOPIC, load.partitions)
    small = {"batch.size": 16 << 10, "compression.type": "none", "delivery.report.only.error": True}
    producer = clients.producer(settings_of({"brokers": bench.brokers}), small)
    for batch in load.batches():
        for value, key, partition in batch:
            producer.produce(_TOPIC, value, key, partition)
        producer.flush()


def measure(bench):
    port, options, report = free_port(), bench.options, bench.report
    load = Load(options.events, options.seed)
    with (
        harness.local_kafka(bench.folder, advertised_port=port) as kafka,
        Proxy(kafka.address, port) as proxy,
    ):
        options.brokers = proxy.address
        fill(bench, load)
        with proxy.slow(_ROUND_TRIP_SECONDS):
            for _ in range(options.runs):
                for case in options.only:
                    engines.throughput(bench, engines.ENGINES[case], load, _TOPIC)
    ours, peer = (engines.ENGINES[case].title for case in CASES)
    report.target("flawed turns", sum(report.values(ours, engines.FLAWED)), "at most", 0)
    report.target(f"{SPEED} over Kafka Streams'", report.ratio(ours, peer, SPEED), "at least", 1)
    report.target(MEMORY, report.median(ours, MEMORY), "under", 500)


if __name__ == "__main__":
    harness.main(__doc__, measure, CASES, events=3_000_000, seed=1, runs=3, time_box=25)
