from math import ceil

import pytest

from tests.support.summaries import priced_turn, summaries_of, varied_events
from turnstream.model.figures import figures_of
from turnstream.reports.query import Query
from turnstream.reports.turn_costs import turn_costs


@pytest.mark.parametrize("key", ["label.customer", "model"])
def test_the_median_and_p95_are_those_of_the_sorted_turns(store, key):
    store.add(summaries := summaries_of(varied_events(300)))
    store.add_open(priced_turn("running"))
    found = store.ask(turn_costs, Query((key,)))
    assert len(found.rows) > 3
    for row in (found.total, *found.rows):
        own = [
            figures
            for one in summaries
            if not (figures := figures_of(one)).is_empty
            if key not in row
            or row[key]
            in ([one.labels.get("customer")] if key != "model" else [line.model for line in one.lines])
        ]
        costs = sorted(figures.at_least["cost"] for figures in own)
        assert (row["turns"], row["bounded_turns"]) == (len(own), sum("cost" in one.unknown for one in own))
        for name, share in (("median", 0.5), ("p95", 0.95), ("highest", 1)):
            assert row[f"{name}_at_least_nano_usd"] == costs[ceil(share * len(costs)) - 1]


@pytest.mark.parametrize("bounded, median", [(1, None), (2, None), (3, 2000)])
def test_a_median_is_exact_if_only_turns_above_it_may_have_cost_more(store, bounded, median):
    store.add_turns(*(priced_turn(str(n), n, count=1 + (n == bounded)) for n in (1, 2, 3)))
    total = store.ask(turn_costs, Query()).total
    assert (total["median_nano_usd"], total["median_at_least_nano_usd"], total["p95_nano_usd"]) == (
        median,
        2000,
        None,
    )


def test_while_turns_are_missing_a_median_is_not_even_a_bound(store):
    store.add_turns(priced_turn("a"), complete_at=None)
    total = store.ask(turn_costs, Query()).total
    assert (total["median_nano_usd"], total["median_at_least_nano_usd"]) == (None, 0)
