from datetime import UTC, datetime, timedelta

import pytest

from tests.support.summaries import START, priced_turn
from turnstream.errors import BadQuery
from turnstream.reports.comparison import MOVERS, comparison
from turnstream.reports.query import Query

DAY = timedelta(days=1)


def spent(customer, tokens, at, **more):
    return priced_turn(f"{customer}{at}", tokens, at=at, labels={"customer": customer}, **more)


def test_the_largest_changes_come_first_and_all_add_up_to_the_whole(store):
    store.add_turns(
        *(spent("up", 10, START - DAY), spent("up", 500, START)),
        *(spent("gone", 900, START - DAY), spent("new", 70, START), spent("earlier", 5000, START - 2 * DAY)),
        *(spent(f"small{n}", n, START) for n in range(1, 11)),
    )
    found = store.ask(comparison, Query(since=START, until=START + DAY))
    movers = found.movers["label.customer"]
    changes = [(one.value, one.change_nano_usd) for one in movers]
    assert changes[:3] == [("gone", -900_000), ("up", 490_000), ("new", 70_000)]
    assert len(movers) == MOVERS + 1 and movers[-1].is_the_rest
    assert sum(change for _, change in changes) == found.total.change_nano_usd == -285_000
    assert [(one.value, one.change_nano_usd) for one in found.movers["model"]] == [
        ("claude-haiku-4-5", -285_000)
    ]


def test_a_change_is_exact_only_if_both_costs_are(store):
    store.add_turns(spent("a", 10, START - DAY, count=2), spent("a", 30, START), spent("b", 5, START))
    found = store.ask(comparison, Query(since=START, until=START + DAY))
    changes = [
        (one.change_nano_usd, one.known_change_nano_usd)
        for one in (found.total, *found.movers["label.customer"])
    ]
    assert changes == [(None, 25_000), (None, 20_000), (5000, 5000)]


@pytest.mark.parametrize(
    "words, before",
    [
        ({"period": "2026-03"}, ("2026-02-01T00:00Z", "2026-03-01T00:00Z")),
        ({"since": "2026-01", "until": "2026-04"}, ("2025-10-01T00:00Z", "2026-01-01T00:00Z")),
        ({"period": "2026-12"}, ("2026-11-01T00:00Z", "2026-11-04T09:15Z")),  # it is still running
        ({}, ("2026-11-21T00:00Z", "2026-11-27T09:15Z")),
        ({"since": "2026-12-03T09:00"}, ("2026-12-02T09:00Z", "2026-12-03T09:00Z")),
        ({"period": "2026-10-26", "zone": "Europe/Paris"}, ("2026-10-24T22:00Z", "2026-10-25T23:00Z")),
    ],
)
def test_the_period_before_follows_the_calendar(store, words, before):
    found = store.ask(comparison, Query.parse(**words), datetime(2026, 12, 4, 9, 5, tzinfo=UTC))
    assert (found.before_since, found.before_until) == tuple(map(datetime.fromisoformat, before))


@pytest.mark.parametrize("words", [{"by": ["day"]}, {"where": ["day:2026-12-01"]}, {"since": "0001-01-01"}])
def test_a_question_with_no_period_before_it_is_refused(store, words):
    with pytest.raises(BadQuery):
        store.ask(comparison, Query.parse(**words))
