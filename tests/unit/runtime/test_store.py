import os
import resource
from contextlib import closing, suppress
from unittest.mock import Mock

import pytest

from turnstream.runtime.store import Checkpoint, StateStore, StoreError


def at(offset):
    return Checkpoint("topic", offset, 1.0)


def reopened(store, tmp_path):
    store.close()
    return closing(StateStore(tmp_path / "store", 1 << 20))


def test_values_deadlines_and_the_checkpoint_outlive_a_close(store, tmp_path):
    store.write({b"a": b"1", b"b": b"2"}, {1000: [b"a"]}, at(2))
    store.write({b"b": None}, {}, at(3))
    with reopened(store, tmp_path) as again:
        assert (again.get(b"a"), again.get(b"b")) == (b"1", None)
        assert list(again.keys()) == [b"a"]
        assert again.checkpoint == at(3)
        assert again.take_due(1000, 10) == [b"a"]


def test_clearing_leaves_nothing(store):
    store.write({b"a": b"1"}, {1000: [b"a"]}, at(1))
    store.clear()
    assert (store.checkpoint, store.get(b"a"), store.take_due(2000, 10)) == (None, None, [])


def test_keys_come_due_in_order_and_never_early(store):
    store.write({}, {3000: [b"late"], 1001: [b"soon"], 2000: [b"next"]}, at(1))
    assert store.take_due(1000, 10) == []
    assert 1001 <= store.next_deadline < 2000
    assert store.take_due(2999, 10) == [b"soon", b"next"]
    assert store.next_deadline == 3000


def test_a_deadline_set_behind_the_sweep_still_comes_due(store):
    store.write({}, {5000: [b"a"]}, at(1))
    assert store.take_due(5000, 10) == [b"a"]
    store.write({}, {1000: [b"b"]}, at(2))
    assert store.next_deadline == 1000
    assert store.take_due(5000, 10) == [b"b"]


def test_many_keys_due_at_once_come_in_bounded_parts(store):
    keys = [b"%d" % number for number in range(10_500)]
    store.write({}, {1000: keys}, at(1))
    parts = list(iter(lambda: store.take_due(1000, 2000), []))
    assert max(map(len, parts)) == 2000
    assert [key for part in parts for key in part] == keys


@pytest.mark.parametrize(("committed", "due_again"), [(False, [b"a"]), (True, [])])
def test_a_sweep_is_forgotten_unless_a_write_follows(store, tmp_path, committed, due_again):
    store.write({}, {1000: [b"a"]}, at(1))
    assert store.take_due(1000, 10) == [b"a"]
    if committed:
        store.write({}, {}, at(2))
    with reopened(store, tmp_path) as again:
        assert again.take_due(1000, 10) == due_again


@pytest.mark.parametrize(
    "read", [lambda store: store.get(b"key-0"), lambda store: list(store.keys())], ids=["get", "keys"]
)
def test_a_damaged_block_is_an_error_and_never_an_absent_key(store, tmp_path, read):
    store.write({b"key-%d" % number: b"%d" % number**9 for number in range(5000)}, {}, at(1))
    store.close()
    table = max((tmp_path / "store").glob("*.sst"), key=lambda path: path.stat().st_size)
    table.write_bytes(bytes(64) + table.read_bytes()[64:])
    with (
        closing(StateStore(tmp_path / "store", 1 << 20)) as damaged,
        pytest.raises(StoreError, match="orruption"),
    ):
        read(damaged)
    with closing(StateStore(tmp_path / "store", 1 << 20)) as fresh:
        assert fresh.checkpoint is None


@pytest.mark.parametrize(
    ("complaint", "kept"),
    [
        ("IO error: No space left on device", b"1"),
        ("IO error: Too many open files", b"1"),
        ("IO error: Disk quota exceeded", b"1"),
        ("Corruption", None),
    ],
)
def test_the_machines_trouble_keeps_the_store_and_damage_removes_it(store, tmp_path, complaint, kept):
    store.write({b"a": b"1"}, {}, at(1))
    store._db = Mock(wraps=store._db, write=Mock(side_effect=Exception(complaint)))
    with pytest.raises(StoreError, match=complaint):
        store.write({b"a": b"2"}, {}, at(2))
    with reopened(store, tmp_path) as again:
        assert again.get(b"a") == kept


@pytest.mark.parametrize("free_files", range(8))
def test_running_out_of_files_at_any_point_of_an_open_keeps_the_store(store, tmp_path, free_files):
    store.write({b"a": b"1"}, {}, at(1))
    store.close()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    lowest_free = os.dup(0)
    os.close(lowest_free)
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + free_files, limits[1]))
    try:
        with pytest.raises(StoreError) if free_files == 0 else suppress(StoreError):
            StateStore(tmp_path / "store", 1 << 20).close()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with reopened(store, tmp_path) as again:
        assert again.get(b"a") == b"1"


def test_a_reopened_store_shares_the_one_block_cache(store, tmp_path):
    capacity = store._db.property_int_value("rocksdb.block-cache-capacity")
    with reopened(store, tmp_path) as again:
        assert again._db.property_int_value("rocksdb.block-cache-capacity") == capacity
