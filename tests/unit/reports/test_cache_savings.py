from tests.support.events import outcome, priced, usage
from turnstream.reports.cache_savings import cache_savings
from turnstream.reports.query import Query

AMOUNTS = ("saved", "write_premium", "net")


def cached(job, **fields):
    counts = usage(2000, 0, cache_read_input_tokens=1000, cache_write_input_tokens=400)
    return [priced(job, "a", usage=counts, cache_write_1h_input_tokens=0, **fields), outcome(job, 1)]


def test_reads_and_writes_are_held_against_the_price_of_plain_input(store):
    store.add_turns(cached("a"), [priced("b", "a", 2000, 0), outcome("b", 1)])
    total = store.ask(cache_savings, Query()).total
    # A token costs 3,000 as input, 300 to read and 3,750 to write.
    assert [total[f"{name}_nano_usd"] for name in AMOUNTS] == [2_700_000, 300_000, 2_400_000]
    assert total["cost_nano_usd"] + total["net_nano_usd"] == 4000 * 3000
    assert total["hit_rate"] == 0.25


def test_a_model_with_no_price_leaves_only_its_own_row_and_the_total_unknown(store):
    store.add_turns(cached("a"), cached("b", model="too-new"))
    found = store.ask(cache_savings, Query())
    saved = [(row["saved_nano_usd"], row["known_saved_nano_usd"]) for row in (found.total, *found.rows)]
    assert saved == [(None, 2_700_000), (2_700_000, 2_700_000), (None, 0)]
