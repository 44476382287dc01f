from datetime import UTC, datetime, timedelta

import pytest

from tests.support.store import as_open
from tests.support.summaries import START, priced_turn
from turnstream.model.times import to_millis
from turnstream.store.contents import now_millis


def figures(store, *by, **words):
    names = "turns", "open_turns", "unknown_turns", "input_tokens", "input_tokens_at_least"
    return [tuple(row[name] for name in names) for row in store.sums(*by, **words)]


def test_an_open_turn_is_a_bound_at_its_latest_record_until_its_summary_comes(store):
    store.add_turns(priced_turn("closed", 1))
    store.add_open(priced_turn("a", 10), priced_turn("a", 20))
    assert figures(store) == [(2, 1, 0, None, 21)]
    store.add_open(priced_turn("a", 30))
    assert figures(store, "status") == [(1, 0, 0, 1, 1), (1, 1, 0, None, 30)]
    assert figures(store, where=["status:open"]) == [(1, 1, 0, None, 30)]
    store.add_turns(priced_turn("a", 40))
    assert figures(store) == [(2, 0, 0, 41, 41)]


def test_an_open_turn_that_is_read_after_its_summary_adds_nothing(store):
    store.add_turns(priced_turn("a", 40))
    store.add_open(priced_turn("a", 10))
    assert figures(store) == [(1, 0, 0, 40, 40)]


def test_a_deleted_open_turn_stays_until_the_summaries_have_been_read_past_its_deletion(store):
    before = now_millis()
    store.add([as_open(priced_turn("a", 10))], "open", deleted=["a", "never seen"])
    store.add([], complete_at=before)
    assert figures(store) == [(1, 1, 0, None, 10)]
    store.add([], complete_at=now_millis() + 1)
    assert figures(store) == [(0, 0, 0, 0, 0)]


def test_every_period_since_an_open_turn_began_may_still_grow(store):
    store.add_open(priced_turn("a", 10))
    store.add_turns(*(priced_turn(str(days), 1, at=START + timedelta(days=days)) for days in (-1, 1)))
    assert [row["input_tokens"] for row in store.sums("day")] == [1, None, None]


@pytest.mark.parametrize("reads_summaries_first", [True, False])
def test_an_open_turn_that_nobody_deleted_goes_with_its_expired_summary(store, reads_summaries_first):
    now = datetime.now(UTC)
    steps = [
        lambda: store.add([], lost_until=to_millis(now)),
        lambda: store.add_open(
            priced_turn("left behind", 10, at=now - timedelta(days=401)), priced_turn("running", 1, at=now)
        ),
    ]
    for step in steps if reads_summaries_first else steps[::-1]:
        step()
    assert figures(store) == [(1, 1, 0, None, 1)]


def test_a_silent_open_turn_stays_while_its_summary_cannot_have_expired(store):
    store.add([], lost_until=to_millis(datetime.now(UTC) - timedelta(days=400)))
    store.add_open(priced_turn("slow", 10, at=datetime.now(UTC) - timedelta(days=30)))
    assert figures(store) == [(1, 1, 0, None, 10)]
