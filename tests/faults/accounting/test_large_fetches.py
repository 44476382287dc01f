"""A backlog behind a slow link, which a child process reads in large fetches."""

import json
import time
from contextlib import closing, suppress

import psutil
import pytest

from tests.support.cluster import Topics
from tests.support.events import outcome
from tests.support.proxy import Proxy
from turnstream.kafka import clients
from turnstream.kafka.backlog_fetcher import BacklogFetcher
from turnstream.kafka.fetcher import INPUT_FETCH_BYTES
from turnstream.local import Kafka, free_port

pytestmark = pytest.mark.chaos

RECORDS = 60_000


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    port = free_port()
    kafka = Kafka(tmp_path_factory.mktemp("kafka"), advertised_port=port).start()
    with Proxy(kafka.address, port) as proxy:
        yield proxy
    kafka.kill()


@pytest.fixture
def settings(proxy):
    app = {"TURNSTREAM_APP_ID": f"far-{time.time_ns()}", "TURNSTREAM_PARTITIONS": "2"}
    settings = Topics(app | {"TURNSTREAM_BROKERS": proxy.address}).settings
    producer = clients.producer(settings, {"batch.num.messages": 50, "compression.type": "none"})
    for partition in (0, 1):
        clients.deliver(producer, settings.observations_topic, map(record, range(RECORDS)), partition)
    return settings


def record(number):
    return str(number).encode(), json.dumps({"number": number, "text": "a" * 200}).encode()


def readers():
    """`as_dict` has no command line for one that has just died."""
    commands = {one: one.as_dict(["cmdline"])["cmdline"] or [] for one in psutil.Process().children()}
    return [one for one, command in commands.items() if "turnstream.kafka.fetch_process" in command]


def read_all(settings, proxy, count, meanwhile):
    """Each partition's offsets, keys and the start of its values."""
    read, give_up = {0: [], 1: []}, time.monotonic() + 200
    fetcher = BacklogFetcher(settings, settings.app_id, settings.observations_topic, INPUT_FETCH_BYTES)
    with proxy.slow(0.05), closing(fetcher):
        fetcher.add({0: 0, 1: 0})
        while sum(map(len, read.values())) < count:
            assert time.monotonic() < give_up
            for partition, records in fetcher.fetch(1000, 0.2).items():
                assert partition not in fetcher.paused
                assert all(abs(clients.timestamp_of(one) / 1000 - time.time()) < 600 for one in records)
                read[partition] += [(one.offset(), one.key(), one.value()[:300]) for one in records]
            meanwhile(fetcher, sum(map(len, read.values())))
    assert not readers()
    return read


def test_each_record_comes_once_and_in_order_across_pauses_and_the_childs_death(settings, proxy):
    steps = [
        (40_000, lambda fetcher: fetcher.pause(0)),
        (45_000, lambda fetcher: (fetcher.resume(0), fetcher.pause(1), fetcher.resume(1))),
        (100_000, lambda fetcher: readers()[0].kill()),
    ]

    def meanwhile(fetcher, count):
        if steps and count >= steps[0][0] and readers():
            steps.pop(0)[1](fetcher)

    read = read_all(settings, proxy, 2 * RECORDS, meanwhile)
    assert not steps
    assert read[0] == read[1] == [(number, *record(number)) for number in range(RECORDS)]


def test_input_that_unpacks_to_gigabytes_ends_only_the_child(settings, proxy):
    producer = clients.producer(settings, {"compression.type": "zstd"})
    padded = json.dumps(outcome("job", 0) | {"unknown": "a" * 900_000}).encode()
    for _ in range(30):
        clients.deliver(producer, settings.observations_topic, [(None, padded)] * 100, 0)
    peaks = {}

    def meanwhile(fetcher, count):
        for process in (psutil.Process(), *readers()):
            with suppress(psutil.Error):
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)

    before = psutil.Process().memory_info().rss
    read = read_all(settings, proxy, 2 * RECORDS + 3000, meanwhile)
    assert [offset for offset, *_ in read[0]] == list(range(RECORDS + 3000))
    assert peaks.pop(psutil.Process().pid) - before < 650 << 20
    assert 0 < max(peaks.values()) < 400 << 20
