"""Tokens and cost fall in the period of each call, and a period is exact only if nothing may be missing."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.support.events import observation, outcome
from tests.support.summaries import START, priced_turn, summaries_of
from turnstream.model.times import to_millis
from turnstream.store.contents import FollowerProgress, now_millis


def calls(job, *times, missing=0):
    """A dollar at each of these times."""
    made = [priced_turn(job, at=datetime.fromisoformat(time + "Z"))[0] for time in times]
    for number, call in enumerate(made):
        call["observation"]["id"] = f"call-{number}"
    return [*made, outcome(job, len(made) + missing) | {"occurred_at": made[-1]["occurred_at"]}]


def dollars(store, *by, **words):
    """Each row's turns, exact cost and bound."""
    return [
        (
            row["turns"],
            row["cost_nano_usd"] and row["cost_nano_usd"] / 1e9,
            row["cost_at_least_nano_usd"] / 1e9,
        )
        for row in store.sums(*by, **words)
    ]


def test_a_turn_across_midnight_is_in_both_days_and_once_in_their_week(store):
    store.add_turns(calls("a", "2026-12-01T23:50", "2026-12-02T00:10", "2026-12-02T00:40"))
    assert dollars(store, "day") == [(1, 1, 1), (1, 2, 2)]
    assert dollars(store, since="2026-12-02") == [(1, 2, 2)]
    assert [(row["week"], row["turns"], row["calls"]) for row in store.sums("week")] == [("2026-11-30", 1, 3)]


def test_a_turn_that_lacks_a_call_leaves_every_period_that_it_lasted_inexact(store):
    store.add_turns(
        calls("long", "2026-12-01T12:00", "2026-12-03T12:00", missing=1),
        *(calls(day, f"2026-12-{day}T12:00") for day in ("02", "04")),
    )
    assert dollars(store, "day") == [(1, None, 1), (1, None, 1), (1, None, 1), (1, 1, 1)]
    assert dollars(store, where=["day:2026-12-02"]) == [(1, None, 1)]
    assert dollars(store, where=["day:2026-12-02", "job:02"]) == [(1, 1, 1)]


def test_a_period_that_cuts_through_a_line_has_only_a_bound(store):
    store.add_turns(calls("cut", "2026-12-01T09:01", "2026-12-01T09:09"), calls("b", "2026-12-01T09:11"))
    assert dollars(store, since="2026-12-01T09:05") == [(1, None, 1)]
    assert dollars(store, until="2026-12-01T09:05") == [(0, None, 0)]
    assert dollars(store, "hour", since="2026-12-01T09:10") == [(1, 1, 1)]
    assert dollars(store, until="2026-12-01T09:10") == [(1, 2, 2)]


def test_a_model_is_exact_beside_one_that_has_no_price(store):
    priced, _ = priced_turn("a")
    unpriced = observation("a", "b", model="new", provider="openai") | {"occurred_at": START.isoformat()}
    store.add_turns([priced, unpriced, outcome("a", 2)])
    rows = store.sums("model")
    assert [(row["cost_nano_usd"], row["unknown_turns"]) for row in rows] == [(10**9, 0), (None, 1)]
    assert dollars(store) == [(1, None, 1)]


def test_a_turn_dated_2099_counts_when_it_closed(store):
    (summary,) = summaries_of(calls("a", "2099-01-01T00:00"))
    store.add([replace(summary, closed_at=to_millis(START))])
    assert dollars(store, since="1h") == [(0, 0, 0)]
    assert dollars(store, where=[f"day:{START:%Y-%m-%d}"]) == [(1, 1, 1)]


@pytest.mark.parametrize(
    "zone", ["America/Vancouver", "Africa/Casablanca", "America/Asuncion", "Asia/Almaty"]
)
def test_a_filter_and_a_grouping_agree_on_the_day_in_zones_whose_rules_have_changed(store, zone):
    first = datetime(2026, 12, 30, 0, 30, tzinfo=UTC)
    store.add_turns(*(calls(str(n), f"{first + timedelta(hours=n):%Y-%m-%dT%H:%M}") for n in range(72)))
    rows = store.sums("day", where=["day:2026-12-31"], zone=zone)
    assert [(row["day"], row["turns"]) for row in rows] == [("2026-12-31", 24)]


def test_periods_that_have_lost_records_are_bounds_and_later_ones_stay_exact(store):
    store.add_turns(
        *(calls(time, time) for time in ("2026-11-30T09:00", "2026-12-01T09:00", "2026-12-01T11:00"))
    )
    store.add_turns(calls("later", "2026-12-02T09:00"), starts={0: 2})
    assert dollars(store) == dollars(store, "month") == dollars(store, period="2026-12") == [(2, None, 2)]
    assert dollars(store, "day") == [(1, None, 1), (1, 1, 1)]
    assert dollars(store, "day", since="2026-12-01T10:00") == [(1, 1, 1), (1, 1, 1)]
    assert dollars(store, where=["job:2026-12-01T11:00"]) == [(1, 1, 1)]


@pytest.mark.parametrize("kind", ["summaries", "revisions", "open"])
@pytest.mark.parametrize("trouble", [{"problem": "its disk is full"}, {"complete_at": 1}])
def test_no_sum_is_exact_while_the_store_is_behind_on_any_topic(store, kind, trouble):
    store.is_final = False
    store.add_turns(priced_turn("a", at=datetime.now(UTC)))
    for one in ("revisions", "open"):
        store.add([], one)
    store.progress = dict.fromkeys(store.progress, FollowerProgress(now_millis() + 60_000))
    assert dollars(store) == [(1, 1, 1)]
    store.progress[kind] = FollowerProgress(**{"complete_at": now_millis()} | trouble)
    assert dollars(store) == [(1, None, 1)] and store.freshness().is_old
