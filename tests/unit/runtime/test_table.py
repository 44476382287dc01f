"""Faust's own table would answer each of these from its empty memory store, without an error."""

import asyncio

import pytest

from tests.unit.runtime.notes import CODEC, Note, commit, state_over
from turnstream.runtime.app import App
from turnstream.runtime.table import TransactionalTable
from turnstream.settings import Settings

NOTES = {b"stored": Note("a"), b"uncommitted": Note("b")}


@pytest.fixture
def table(store):
    async def build():
        return TransactionalTable(App(Settings.load()), "notes", codec=CODEC)

    table = asyncio.run(build())
    table.bound = state_over(store)
    table[b"stored"], table[b"deleted"] = NOTES[b"stored"], Note("c")
    commit(table.bound)
    table.bound = state_over(store)
    table[b"uncommitted"] = NOTES[b"uncommitted"]
    del table[b"deleted"]
    return table


def test_indexing(table):
    assert {key: table[key] for key in NOTES} == NOTES
    assert table.get(b"deleted") is None
    with pytest.raises(KeyError):
        table[b"deleted"]


def test_membership(table):
    assert [key for key in (*NOTES, b"deleted", b"unheard of") if key in table] == list(NOTES)


def test_length_and_iteration(table):
    assert len(table) == 2
    assert sorted(table) == sorted(table.keys()) == sorted(NOTES)
    assert dict(table.items()) == NOTES
    assert sorted(note.text for note in table.values()) == ["a", "b"]


@pytest.mark.parametrize("use", [len, list, lambda table: b"stored" in table, lambda table: table[b"stored"]])
def test_use_outside_a_batch_is_an_error(table, use):
    table.bound = None
    with pytest.raises(LookupError, match="outside a batch"):
        use(table)
