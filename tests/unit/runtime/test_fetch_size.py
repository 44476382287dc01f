from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from turnstream.kafka.topics import Topic
from turnstream.runtime import fetch_size
from turnstream.runtime.fetch_size import FetchSize
from turnstream.settings import Settings

TOPIC = Topic("input", "id", partitions=8, leaders=1)
USUAL, CAUTIOUS = 64 << 10, 8 << 10


@pytest.fixture
def start(tmp_path):
    return lambda **kafka: FetchSize(Settings.load(kafka=kafka), tmp_path)


def test_many_brokers_share_the_bytes_unless_the_user_chose_a_size(start):
    size = start()
    assert [size.bytes_for(Topic("input", "id", 8, leaders)) >> 10 for leaders in (1, 2, 4, 50)] == [
        64,
        64,
        32,
        16,
    ]
    size.end_trial()
    assert start(**{"fetch.max.bytes": 1 << 20}).bytes_for(TOPIC) == 1 << 20


def test_a_run_after_one_that_died_young_is_cautious_until_huge_records_have_ended(start, monkeypatch):
    now = [0]
    monkeypatch.setattr(fetch_size, "time", SimpleNamespace(monotonic=lambda: now[0]))
    assert start().bytes_for(TOPIC) == USUAL
    size, fetcher = start(), Mock(saw_huge_at=120)
    for now[0], is_reading in ((100, False), (125, True), (150, True)):
        size.adjust(fetcher, TOPIC, is_reading=is_reading)
        assert size.bytes_for(TOPIC) == CAUTIOUS
    now[0] = 151
    size.adjust(fetcher, TOPIC, is_reading=True)
    fetcher.reopen.assert_called_once_with(USUAL)
    assert start().bytes_for(TOPIC) == USUAL
