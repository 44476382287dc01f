from turnstream.runtime.batch import BY_KEY, Outbox


def records(values):
    return (("topic", value, None, BY_KEY, None) for value in values)


def test_records_leave_once_and_in_order_whether_or_not_they_were_encoded_early():
    outbox, values = Outbox(), [b"%d" % number for number in range(5100)]
    for first in range(0, len(values), 300):
        outbox.add(records, values[first : first + 300])
    assert [record[1] for record in outbox.take_records()] == values
    assert list(outbox.take_records()) == []


def test_its_size_follows_the_bytes_and_not_only_the_count():
    small, large = Outbox(), Outbox()
    small.add(records, [b"x"] * 5000)
    large.add(records, [b"x" * 10_001] * 5000)
    assert small.size_bytes > 0
    assert large.size_bytes - small.size_bytes == 50_000_000
