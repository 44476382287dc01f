import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.store import late_call, plain_sums, repriced
from tests.support.summaries import START, priced_turn, summaries_of, varied_events
from turnstream.model.times import to_datetime

SUMMARIES = summaries_of(varied_events(120))


def revisions_of(summaries, chance):
    for summary in summaries:
        targets = [summary]
        if chance.random() < 0.3:
            at = to_datetime(summary.ended_at) + timedelta(hours=chance.choice([0, 30]))
            (other,) = summaries_of(priced_turn("late", at=at))
            targets.append(late_call(summary, "x", chance.choice([other.lines, []]), at))
            yield from [targets[-1]] * 2
        for target in targets:
            yield from (repriced(target, n, chance.randrange(10**9)) for n in range(1, chance.randint(1, 3)))


@pytest.mark.parametrize("seed", range(3))
def test_revisions_count_once_whichever_topic_is_read_first(store, seed):
    chance = random.Random(seed)
    revisions = list(revisions_of(SUMMARIES, chance))
    chance.shuffle(revisions)
    steps = [(SUMMARIES[n::2], "summaries") for n in range(2)] + [
        (revisions[n::2], "revisions") for n in range(2)
    ]
    for records, kind in [steps, steps[::-1], [steps[n] for n in (2, 0, 3, 1)]][seed]:
        store.add(records, kind)
    for by in (["label.customer", "model"], ["day"]):
        assert store.sums(*by) == plain_sums(SUMMARIES, by, revisions=revisions) != plain_sums(SUMMARIES, by)


def test_a_late_call_adds_its_line_in_its_own_period_under_its_turns_labels(store):
    (summary,) = summaries_of(priced_turn("a", labels={"customer": "acme"}))
    at = START + timedelta(days=3)
    (other,) = summaries_of(priced_turn("late", 2_000_000, at=at))
    store.add([late_call(summary, "x", other.lines, at)], "revisions")
    assert store.sums()[0]["turns"] == 0
    store.add([replace(summary, closed_at=summary.ended_at)])
    rows = store.sums("day", where=["customer:acme", "unknown:late_call"])
    assert [(row["day"], row["cost_nano_usd"], row["cost_at_least_nano_usd"]) for row in rows] == [
        ("2026-10-24", None, 10**9),
        ("2026-10-27", None, 2 * 10**9),
    ]


def test_a_revision_stays_as_long_as_its_summary(store):
    (summary,) = summaries_of(priced_turn("a"))
    store.add([summary])
    store.add([repriced(summary, 2, 7)], "revisions")
    store.add([repriced(summary, 1, 5)], "revisions", starts={0: 1})
    assert store.sums()[0]["cost_nano_usd"] == 7
    store.add([], starts={0: 1})
    assert store.ask(lambda snapshot: snapshot.rows("FROM revisions")) == []


def test_a_late_call_with_no_line_leaves_its_own_day_inexact(store):
    store.add_turns(priced_turn("b", at=START + timedelta(days=1, hours=15)))
    store.add(summaries := summaries_of(priced_turn("a")))
    store.add([late_call(summaries[0], "x", at=START + timedelta(days=1, minutes=30))], "revisions")
    assert [row["cost_nano_usd"] for row in store.sums("day")] == [None, None]
