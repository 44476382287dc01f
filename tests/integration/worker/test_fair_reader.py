import random
import time
from contextlib import closing

import pytest

from tests.support.cluster import Topics
from tests.support.waiting import wait_for
from turnstream.kafka import clients
from turnstream.kafka.fetcher import Fetcher
from turnstream.runtime import fair_reader

RECORDS, SHARE = 40_000, 3000


@pytest.fixture
def app(environment, monkeypatch):
    monkeypatch.setattr(fair_reader, "_SHARE_RECORDS", SHARE)
    return Topics(environment)


@pytest.fixture
def fetcher(app):
    with closing(Fetcher(app.settings, app.settings.app_id, app.settings.observations_topic)) as opened:
        yield opened


def fill(app, partition, records=RECORDS):
    rng = random.Random(partition)
    app.send((rng.randbytes(400) for _ in range(records)), partition=partition)


def read(fetcher, partitions, total, meanwhile=None):
    """The partition and offset of each record, in the order in which they came."""
    fetcher.add(dict.fromkeys(partitions, 0))
    source, places = fair_reader.FairReader(fetcher), []
    while len(places) < total:
        for partition, records in source.fetch(0.2).items():
            places += [(partition, record.offset()) for record in records]
        if len(places) > SHARE and meanwhile:
            meanwhile()
            meanwhile = None
        time.sleep(0.02)  # an agent's work, which lets the client's queue fill
    return source, places


def test_a_backlog_is_read_from_every_partition_in_turn_and_each_record_once(app, fetcher):
    for partition in range(4):
        fill(app, partition)
    _, places = read(fetcher, range(4), 4 * RECORDS)
    for partition in range(4):
        assert [offset for number, offset in places if number == partition] == list(range(RECORDS))
    first_half = [partition for partition, _ in places[: 2 * RECORDS]]
    assert min(map(first_half.count, range(4))) > RECORDS / 4


def test_a_lone_record_does_not_wait_for_the_backlog_of_another_partition(app, fetcher):
    fill(app, 0, 2 * RECORDS)
    _, places = read(fetcher, [0, 1], 2 * RECORDS + 1, meanwhile=lambda: fill(app, 1, 1))
    assert places.index((1, 0)) < RECORDS


def test_a_partition_behind_an_open_transaction_stalls_neither_the_others_nor_the_commit(app, fetcher):
    upstream = clients.producer(app.settings, {"transactional.id": app.settings.app_id})
    upstream.init_transactions(60)
    upstream.begin_transaction()
    clients.deliver(upstream, fetcher.topic, [(None, b"uncommitted")] * 5000, partition=1)
    fill(app, 0, 3 * SHARE + 500)

    source, places = read(fetcher, [0, 1], 3 * SHARE + 500)
    assert places == [(0, offset) for offset in range(3 * SHARE + 500)]
    wait_for(lambda: fetcher.backlog(1) == 5000, "the uncommitted records to look like a backlog")
    wait_for(lambda: not source.fetch(0) and source.is_drained, "the input to count as drained")
