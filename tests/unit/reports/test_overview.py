from collections import Counter

import pytest

from tests.support.events import observation, outcome, priced
from tests.support.store import plain_sums
from tests.support.summaries import summaries_of, varied_events
from turnstream.reports.overview import overview
from turnstream.reports.query import Query


@pytest.mark.parametrize("key", ["label.customer", "model", "session"])
def test_the_overview_adds_up(store, key):
    store.add(summaries := summaries_of(varied_events(200)))
    found = store.ask(overview, Query((key,)))
    assert found.total.items() <= plain_sums(summaries)[0].items()
    for field in ("cost_at_least_nano_usd", "input_tokens_at_least"):
        assert sum(row[field] for one in found.series for row in one.by_time.values()) == found.total[field]
    assert sum(found.unknown.values()) == found.total["unknown_turns"]
    assert found.failures == Counter(one.failure_cause for one in summaries if one.status == "failed")
    assert found.series[-1].is_the_rest == (key == "session")
    expected = {row[key]: row for row in plain_sums(summaries, (key,))}
    assert all(one.total.items() <= expected[one.value].items() for one in found.series[:7])


def test_the_cache_hit_rate_leaves_out_turns_that_do_not_report_it(store):
    cached = observation("a", "a", 1000)
    cached["observation"]["usage"]["cache_read_input_tokens"] = 250
    store.add_turns([cached, outcome("a", 1)], [observation("b", "a", 9000), outcome("b", 1)])
    assert store.ask(overview, Query()).cache_hit_rate == 0.25


def test_a_reason_names_only_the_models_that_it_touches(store):
    store.add_turns([priced("a", "a"), priced("a", "b", model="too-new"), outcome("a", 2)])
    found = store.ask(overview, Query())
    assert (found.unknown, found.unknown_models) == ({"no_price": 1}, {"no_price": ["too-new"]})
