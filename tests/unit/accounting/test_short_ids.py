"""An observation and a transform with neighbouring short ids have one identity digest."""

import json
import random

import pytest

from tests.support.events import observation, outcome, transform
from tests.unit.accounting.harness import Books
from turnstream.accounting import digests
from turnstream.model.decoding import decode_event

PAIR = observation("j", "e17"), transform("j", "e10")


def test_the_pair_has_one_identity():
    assert len({digests.of_event(decode_event(json.dumps(one).encode()))[0] for one in PAIR}) == 1


@pytest.mark.parametrize("form", ["e{:02}", "{}"])
def test_neighbours_are_told_apart_in_any_order_and_their_repeats_are_known(form):
    ids = [form.format(number) for number in range(200)]
    events = [make("j", id) for id in ids for make in (observation, transform)] * 2
    random.Random(form).shuffle(events)
    books = Books().take(*events[:300]).reload().take(*events[300:], outcome("j", 200))
    assert (books.refused, books.duplicates) == ([], 400)
    assert (books.summary["call_count"], books.summary["transform_count"]) == (200, 200)


@pytest.mark.parametrize("pair", [PAIR, PAIR[::-1]])
@pytest.mark.parametrize("other", [observation("j", "e17", model="x"), transform("j", "e10", after_bytes=1)])
def test_either_of_them_still_cannot_be_redefined(pair, other):
    assert [reason for reason, _ in Books().take(*pair, other).refused] == ["conflict"]


def test_a_transform_that_a_released_worker_accepted_cannot_be_redefined():
    books = Books().take(PAIR[1])
    turn = books.turns.changes[b"j"]
    turn.identities, turn.meanings = turn.identities[-digests.SIZE :], turn.meanings[-digests.SIZE :]
    turn.marked_transforms = 0
    books.take(PAIR[1], transform("j", "e10", after_bytes=1))
    assert (books.duplicates, books.refused) == (1, [("conflict", "transform")])
