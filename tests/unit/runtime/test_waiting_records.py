from confluent_kafka import Message

from turnstream.runtime.waiting_records import WaitingRecords


def at(*offsets, size=1):
    return [Message(offset=offset, value=bytes(size)) for offset in offsets]


def offsets(taken):
    return {partition: [record.offset() for record in records] for partition, records in taken.items()}


def test_a_position_never_passes_a_record_that_still_waits():
    waiting, fetched_until = WaitingRecords(), {0: 10, 1: 4, 2: 7}
    waiting.add({0: at(3, 4, 8), 1: at(2)})
    assert offsets(waiting.take(2, lambda partition: partition == 0)) == {0: [3, 4]}
    assert waiting.positions(fetched_until) == {0: 8, 1: 2, 2: 7}
    assert list(offsets(waiting.take(9, lambda _: True)).items()) == [(1, [2]), (0, [8])]
    assert waiting.positions(fetched_until) == fetched_until
    assert not waiting


def test_a_few_large_records_fill_it():
    waiting = WaitingRecords()
    waiting.add({0: at(*range(7), size=1 << 20)})
    assert not waiting.is_full
    waiting.add({1: at(0, size=1 << 20)})
    assert waiting.is_full
