import random
from itertools import permutations

import pytest

from tests.support.events import observation, outcome, priced, usage
from tests.unit.accounting.harness import Books, summary_of
from turnstream.accounting import chunks
from turnstream.pricing.loading import load_prices

CALL = 450_000
GPT = {"provider": "openai", "model": "gpt-4o"}


def cost(summary):
    return tuple(summary[f"cost_{name}"] for name in ("nano_usd", "at_least_nano_usd", "unknown_reason"))


def closed(*calls):
    return summary_of(*calls, outcome("j", len(calls)))


def test_each_call_is_priced_alone_so_a_long_turn_is_no_long_context():
    assert cost(closed(*(priced("j", id, 150_000, 0) for id in "ab")))[0] == 300_000 * 3000
    assert cost(closed(priced("j", "a", 300_000, 0)))[0] == 300_000 * 6000


def test_each_call_is_priced_at_its_own_time_or_else_its_records():
    call = {"provider": "anthropic", "model": "claude-opus-4-6"}
    before = priced("j", "a", 300_000, 0, **call) | {"occurred_at": "2026-03-12T23:59:59.9999Z"}
    after = priced("j", "b", 300_000, 0, **call)
    books = Books().take(before, after, outcome("j", 2), timestamps=[1_773_360_000_000] * 3)
    assert books.summary["cost_nano_usd"] == 300_000 * (10_000 + 5000)


@pytest.mark.parametrize(
    ("others", "reason"),
    [
        ([{"model": "next-year"}], "no_price"),
        ([{"model": "next-year"}, {"provider": None}], "no_provider"),
        ([{"model": "next-year"}, {"provider": None}, {"usage": None}], "usage_unknown"),
        ([{"provider": None, "usage": usage(None)}], "usage_unknown"),
        ([{"scope": "provider_snapshot"}], "usage_unknown"),
    ],
)
def test_the_first_reason_wins_and_what_was_priced_stays_as_a_bound(others, reason):
    calls = [priced("j", str(number), **fields) for number, fields in enumerate([{}, *others])]
    assert cost(closed(*calls)) == (None, CALL, reason)


def test_a_turn_without_a_total_has_no_cost():
    assert cost(summary_of(priced("j", "a"), outcome("j", 2))) == (None, CALL, "usage_unknown")
    assert cost(closed()) == (None, None, "usage_unknown")


def test_calls_of_both_cache_conventions_have_a_cost_but_no_input_total():
    apart = usage(input_includes_cache=False, cache_read_input_tokens=1000, cache_write_input_tokens=0)
    summary = closed(priced("j", "a"), priced("j", "b", usage=apart))
    assert (summary["usage"]["input_tokens"], summary["cost_nano_usd"]) == (None, 2 * CALL + 300_000)


def test_what_was_certain_of_a_cut_call_enters_the_bounds_and_no_total():
    certain = usage(
        50, None, cache_read_input_tokens=0, cache_write_input_tokens=0, input_includes_cache=False
    )
    summary = closed(priced("j", "a", usage=None, usage_at_least=certain))
    (entry,) = summary["observed_by_model"]
    assert entry["usage"] == certain | {"reasoning_output_tokens": None}
    assert (summary["usage"]["input_tokens"], summary["usage_known_calls"]) == (None, 0)
    assert cost(summary) == (None, 150_000, "usage_unknown")


def test_each_provider_of_a_model_has_its_own_entry():
    summary = closed(*(priced("j", id, provider=id, model="claude-sonnet-4-5") for id in ("x", "anthropic")))
    named = ("provider", "priced_as", "cost_at_least_nano_usd")
    assert [[entry[name] for name in named] for entry in summary["observed_by_model"]] == [
        ["anthropic", "claude-sonnet-4-5", CALL],
        ["x", None, None],
    ]


def test_models_past_the_last_entry_are_still_priced_also_when_repeated():
    calls = [priced("j", str(number), model=f"claude-sonnet-4-5-{1000 + number}") for number in range(100)]
    summary = summary_of(*calls, *calls, outcome("j", 100))
    assert (summary["cost_nano_usd"], len(summary["observed_by_model"])) == (100 * CALL, 65)


def test_a_cost_too_large_to_publish_is_null_also_in_the_feed_and_after_a_restart():
    books = Books("whole").take(priced("j", "a", 2**63 - 1)).reload().take(outcome("j", 1))
    assert cost(books.summary) == (None, None, "usage_unknown")
    assert books.feed[0].observation.cost_at_least_nano_usd is None


def mixed_calls(rng):
    models = [("openai", "gpt-4o"), ("deepseek", "deepseek-chat"), ("google", "gemini-1.5-flash")]
    for number in range(90):
        provider, model = rng.choice([*models, ("anthropic", "claude-sonnet-4-5")])
        call = priced(
            "j", str(number), rng.randrange(300_000), rng.randrange(999), provider=provider, model=model
        )
        if provider == "anthropic" and rng.random() < 0.5:
            call["observation"]["billed_units"] = {"web_searches": rng.randrange(1, 4)}
        yield call | {"occurred_at": f"2025-0{rng.randint(1, 9)}-15T{rng.randrange(24):02}:15:00Z"}


@pytest.mark.parametrize("seed", range(5))
def test_the_cost_is_the_sum_of_the_feeds_under_shuffles_repeats_and_restarts(seed):
    rng = random.Random(seed)
    calls = list(mixed_calls(rng))
    plain = Books("whole").take(*calls, outcome("j", len(calls)))
    each = [record.observation.cost_nano_usd for record in plain.feed if record.observation]
    assert plain.summary["cost_nano_usd"] == sum(each) > 0

    events = [*calls, *rng.choices(calls, k=60), outcome("j", len(calls))]
    rng.shuffle(events)
    books = Books()
    for event in events:
        books.take(event)
        if rng.random() < 0.2:
            books.reload().prices = load_prices()
    for name in ("cost_nano_usd", "cost_at_least_nano_usd", "observed_by_model", "price_table"):
        assert books.summary[name] == plain.summary[name]


@pytest.mark.parametrize("chunk_bytes", [8, chunks.CHUNK_BYTES])
@pytest.mark.parametrize(
    "other",
    [
        {"provider": "google"},
        {"billed_units": {"web_searches": 1}},
        {"service_tier": None, "price_context": {"processing": "batch"}},
    ],
)
def test_a_repeat_that_contradicts_the_price_nulls_the_cost_in_either_order(other, chunk_bytes, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    pair = [priced("j", "a"), priced("j", "a", **other)]
    for order in (pair, pair[::-1]):
        summary = summary_of(*order, outcome("j", 1))
        assert (summary["usage"]["input_tokens"], summary["cost_nano_usd"]) == (100, None)


def test_calls_with_short_ids_and_units_are_not_taken_for_each_other():
    calls = [priced("j", str(number), billed_units={"web_searches": 1}) for number in range(300)]
    books = Books().take(*calls, *calls, outcome("j", 300))
    assert (books.refused, books.summary["cost_nano_usd"]) == ([], 300 * (CALL + 10_000_000))


def test_a_repeat_from_a_producer_that_names_no_provider_is_only_a_repeat():
    books = Books().take(priced("j", "a"), priced("j", "a", provider=None), outcome("j", 1))
    assert (books.summary["cost_nano_usd"], books.duplicates) == (CALL, 1)


def test_a_turn_is_priced_by_the_prices_at_its_close(tmp_path):
    (tmp_path / "prices.toml").write_text("discount_percent.anthropic = 50")
    books = Books().take(priced("j", "a")).reload()
    books.prices = load_prices(tmp_path / "prices.toml")
    summary = books.take(priced("j", "a"), priced("j", "b"), outcome("j", 2)).summary
    assert (summary["cost_nano_usd"], summary["price_table"]) == (CALL, books.prices.name)


def costs_in_every_order(*events):
    """The last two are a call and its repeat."""
    orders = permutations(events)
    return {summary_of(*order, outcome("j", len(events) - 1))["cost_nano_usd"] for order in orders}


def test_a_repeat_that_names_the_turns_other_provider_leaves_no_exact_cost_in_any_order():
    served = [{"provider": name, "model": "gemini-2.5-flash"} for name in ("google", "openrouter")]
    others = [priced("j", id, **one) for id, one in zip("xy", served, strict=True)]
    assert costs_in_every_order(*others, *(priced("j", "a", **one) for one in served)) == {None}
    assert None not in costs_in_every_order(priced("j", "x", **GPT), priced("j", "a"), priced("j", "a"))


@pytest.mark.parametrize(
    "other",
    [
        {"service_tier": "batch"},
        {"model": "claude-haiku-4-5"},
        {"price_context": {"processing": "batch"}},
        {"stated_cost_nano_usd": 2},
        {"model": "claude-haiku-4-5", "tokens_in": 5},
    ],
)
def test_after_a_repeat_at_a_lower_price_the_higher_is_no_bound(other):
    first = priced("j", "a", stated_cost_nano_usd=CALL if "stated_cost_nano_usd" in other else None)
    pair = [first, priced("j", "a", **other)]
    for order in (pair, pair[::-1]):
        assert cost(summary_of(*order, outcome("j", 1))) == (None, None, "usage_unknown")


def test_a_disputed_call_takes_nothing_from_the_bound_of_another_model():
    events = priced("j", "x", **GPT), priced("j", "a"), priced("j", "a", service_tier="batch")
    bounds = {summary_of(*order, outcome("j", 2))["cost_at_least_nano_usd"] for order in permutations(events)}
    assert bounds == {350_000}


def test_a_stated_cost_that_an_older_gateway_dropped_from_a_repeat_stands():
    summary = summary_of(priced("j", "a", stated_cost_nano_usd=7), priced("j", "a"), outcome("j", 1))
    assert (summary["cost_nano_usd"], summary["lines"][0]["cost_source"]) == (7, "stated")


def test_a_snapshot_is_not_priced_in_the_feed():
    (record,) = Books("whole").take(priced("j", "a", scope="provider_snapshot")).feed
    assert record.observation.cost_at_least_nano_usd is None


def test_an_assumed_provider_prices_calls_that_name_none(tmp_path):
    (tmp_path / "prices.toml").write_text('assume_provider."GPT-*" = "openai"')
    books = Books(prices=load_prices(tmp_path / "prices.toml"))
    call = observation("j", "a", model="gpt-4o", usage=usage(cache_read_input_tokens=0))
    summary = books.take(call, outcome("j", 1)).summary
    assert (summary["cost_nano_usd"], summary["observed_by_model"][0]["provider"]) == (350_000, "openai")


def test_an_assumed_provider_leaves_only_a_bound_for_a_call_that_ran_tools(tmp_path):
    (tmp_path / "prices.toml").write_text('assume_provider."claude-*" = "anthropic"')
    books = Books(prices=load_prices(tmp_path / "prices.toml"))
    calls = priced("j", "a", provider=None), priced("j", "b", provider=None, multi_pass=True)
    books.take(*calls, outcome("j", 2), timestamps=[1_800_000_000_000] * 3)
    assert cost(books.summary) == (None, 2 * CALL, "usage_unknown")
