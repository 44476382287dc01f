"""Every model of the table, against the table's own arithmetic."""

import random
from collections import Counter
from datetime import UTC, datetime, time, timedelta

import pytest
from genai_prices import Usage, calc_price, types
from genai_prices.data import providers

from tests.unit.pricing.calls import charge, counts
from turnstream.pricing.loading import load_prices
from turnstream.pricing.prices import Prices
from turnstream.pricing.rules import PriceRules

# Without our corrections, and in the places that the table's prices are for.
PRICES = Prices("uncorrected", lambda: (load_prices().table, PriceRules()), PriceRules(), load_prices().today)
PLACES = {"aws": {"region": "global", "profile": "regional"}, "azure": {"region": "global"}}
UNITS = PRICES.units
BY_RATE = {unit.rate_name: unit for unit in UNITS.values()}
MILLISECOND = timedelta(milliseconds=1)


def names_in(clause):
    if isinstance(clause, types.ClauseOr | types.ClauseAnd):
        return [name for inner in next(iter(vars(clause).values())) for name in names_in(inner)]
    (text,) = vars(clause).values()
    if isinstance(clause, types.ClauseRegex):
        digits = {r"\d{8}": "20260101", r"\d{4}": "2026", r"\d{2}": "01", r"\d": "1", "\\": ""}
        for pattern, example in digits.items():
            text = text.replace(pattern, example)
        return [text.strip("^$")]
    return [text] if isinstance(clause, types.ClauseEquals) else [text, f"x.{text}", f"{text}-x"]


def offers_of(model):
    standard = (
        model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    )
    return [*standard, *(model.price_variants or ())]


def times_for(model):
    """Both sides of each date and hour at which its price changes."""
    edges = []
    for offer in offers_of(model):
        if isinstance(offer.constraint, types.StartDateConstraint):
            edges.append(datetime.combine(offer.constraint.start_date, time(), UTC))
        elif offer.constraint:
            for day in (datetime(2025, 3, 1, tzinfo=UTC), datetime(2027, 1, 4, tzinfo=UTC)):
                edges += [datetime.combine(day, hour) for hour in vars(offer.constraint).values()]
    return [datetime(2027, 1, 4, tzinfo=UTC), *edges, *(edge - MILLISECOND for edge in edges)]


def scenes(model, rng):
    offers = offers_of(model)
    rates = [(name, rate) for offer in offers for name, rate in vars(offer.prices).items()]
    starts = sorted({tier.start for _, rate in rates for tier in getattr(rate, "tiers", ())})
    sizes = [rng.randrange(1000, 30_000), *(start + step for start in starts for step in (0, 1))]
    contexts = [{}, *(variant.when for variant in model.price_variants or ())]
    times = times_for(model)
    units = sorted({BY_RATE[name].name for name, _ in rates})
    chosen = [(size, {}, times[0]) for size in sizes]
    chosen += [(rng.choice(sizes), rng.choice(contexts), at) for at in times[1:]]
    chosen += [(rng.choice(sizes), context, times[0]) for context in contexts[1:]]
    for size, context, at in chosen:
        yield used(size, units, rng), context, at


def used(size, units, rng):
    """Counts under the table's names, each within its whole."""
    by_token = "input_tokens" in units or not units
    usage = {"input_tokens": size * by_token, "output_tokens": 0}
    if "output_tokens" in units or rng.random() < 0.1:
        usage["output_tokens"] = rng.randrange(100, 5000)
    usage["cache_read_tokens"] = rng.choice([0, rng.randrange(size // 4)]) * by_token
    usage["cache_write_tokens"] = rng.choice([0, rng.randrange(size // 4)]) * by_token
    usage["cache_write_1h_tokens"] = rng.randint(0, usage["cache_write_tokens"])
    usage["output_reasoning_tokens"] = rng.randint(0, usage["output_tokens"] // 4)
    if rng.random() < 0.5 or not by_token:
        for name in sorted(
            set(units) - {*usage, "requests"}, key=lambda name: (len(UNITS[name].traits), name)
        ):
            room = min([usage.get(whole, 0) for whole in UNITS[name].wholes], default=800)
            usage[name] = rng.randint(room // 16, room // 8)
    return usage


def as_call(usage, rng):
    billed = dict(usage)
    total, read, write = (billed.pop(f"{name}_tokens") for name in ("input", "cache_read", "cache_write"))
    includes = rng.random() < 0.5
    output, reasoning = billed.pop("output_tokens"), billed.pop("output_reasoning_tokens")
    return {
        "usage": counts(
            total if includes else total - read - write, output, read, write, reasoning, includes
        ),
        "cache_write_1h_input_tokens": billed.pop("cache_write_1h_tokens"),
        "billed_units": billed,
    }


def with_a_count_hidden(call, rng):
    call = {**call, "usage": dict(call["usage"]), "billed_units": dict(call["billed_units"])}
    places = [(call["usage"], name) for name in call["usage"]] + [(call, "cache_write_1h_input_tokens")]
    places += [(call["billed_units"], name) for name in call["billed_units"]]
    for holder, name in rng.sample(places, rng.randint(1, 2)):
        holder[name] = None
    return call


def why_it_has_no_price(model, reference, usage, context, at):
    """From the table itself. None if it has one."""
    rated = {BY_RATE[name].name for name, rate in vars(reference.model_price).items() if rate is not None}
    variants = [one for one in model.price_variants or () if not one.constraint or one.constraint.active(at)]
    if context not in ({}, {"service_tier": "default"}, *(variant.when for variant in variants)):
        return "its variant has not begun"
    if any(count and not rated & {name, *UNITS[name].wholes} for name, count in usage.items()) or not rated:
        return "a count has no rate"
    if usage["cache_read_tokens"] and "cache_read_tokens" not in rated:
        return "the cache has no rate"
    if reference.provider.id == "groq" and "whisper-large" in model.id:
        return "a least length is billed"
    if reference.provider.id != "openrouter" and (model.price_comments or "").startswith(
        "Imported from OpenR"
    ):
        return "it is another vendor's price"
    return None


def test_each_cost_equals_calc_price_or_is_null_for_a_reason_and_no_bound_is_above_it():
    rng, seen = random.Random(14), Counter()
    for provider in providers:
        for model in provider.models:
            names = (one for one in [*names_in(model.match), model.id] if provider.find_model(one) is model)
            if (
                name := next((one for one in names if PRICES.table.find(provider.id, one.lower())), None)
            ) is None:
                seen["an earlier model takes all its names"] += 1
                continue
            seen["models"] += 1
            for usage, context, at in scenes(model, rng):
                reference = calc_price(
                    Usage(**usage),
                    name,
                    provider_id=provider.id,
                    genai_request_timestamp=at,
                    price_context=context,
                )
                truth, call = round(reference.total_price * 10**9), as_call(usage, rng)
                where = {"at": at.isoformat(), "price_context": context | PLACES.get(provider.id, {})}
                cost, reason = charge(PRICES, provider.id, name, **call, **where)
                why = why_it_has_no_price(model, reference, usage, context, at)
                seen[why or "equal"] += 1
                if why:
                    assert reason == "no_price", (provider.id, name, why)
                    continue
                assert (cost, reason) == (truth, None), (provider.id, name, call, where)
                hidden = with_a_count_hidden(call, rng)
                bound, reason = charge(PRICES, provider.id, name, **hidden, **where)
                seen[f"with a count hidden: {reason}"] += 1
                if reason:
                    assert reason == "usage_unknown" and (bound or 0) <= truth, (provider.id, name, hidden)
                elif hidden["usage"]["input_includes_cache"] is not None:
                    assert bound == truth, (provider.id, name, hidden)
    print(dict(seen))
    assert seen["models"] > 0.98 * sum(len(provider.models) for provider in providers)
    assert seen["equal"] > seen["models"]
    assert min(seen["with a count hidden: usage_unknown"], seen["with a count hidden: None"]) > 500


@pytest.mark.parametrize("provider", ["anthropic", "aws", "azure", "google", "openai", "x-ai", "cursor"])
def test_a_name_finds_the_model_that_the_table_would_or_none(provider):
    rng = random.Random(provider)
    by_id = {one.id: one for one in providers}
    served = [provider, *(by_id[provider].fallback_model_providers or ())]
    names = [name for one in served for model in by_id[one].models for name in names_in(model.match)]
    names, found = rng.sample(names, min(len(names), 300)), 0
    for name in [name + rng.choice(["", "-20260101", "-20261301"]) for name in names] + ["made-up"]:
        expected = by_id[provider].find_model(name, all_providers=providers)
        if listing := PRICES.table.find(provider, name.lower()):
            assert listing.name == expected.id, name
            found += 1
    assert found > len(names) / 4
    assert not any(PRICES.table.find(provider, name.lower() + "-ultra") for name in names if "ft" not in name)
