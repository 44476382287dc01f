import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.events import observation, outcome, priced
from tests.unit.accounting.harness import IDLE, LIST_PRICES, Books
from tests.unit.pricing.calls import counts, prices_from
from turnstream.model.figures import figures_of
from turnstream.model.summary_lines import with_lines
from turnstream.repricing.changes import PricedTurn, Repricer

START = datetime(2026, 8, 22, 23, tzinfo=UTC)
MODELS = [
    ("anthropic", "claude-sonnet-4-5"),
    ("deepseek", "deepseek-v4-pro"),
    ("azure", "gpt-5.4"),
    ("openai", "gpt-4o"),
    ("in-house", "new"),
    (None, "gpt-4o"),
]
# Each is a part of a prices file. The last has a threshold that the table lacks.
PARTS = [
    'assume.azure.region = "eu"\nassume.anthropic.cache_ttl = "1h"\n',
    '[assume_provider]\n"gpt-*" = "openai"\n',
    "[discount_percent]\ndeepseek = 12.5\n",
    '[[adjust]]\nprovider = "openai"\nmodel = "*"\nhours = ["23:30-00:45"]\npercent = 33.3333\n',
    '[[price]]\nprovider = "in-house"\nmodel = "new"\nfrom = 2026-08-23\ninput_mtok = 0.0007\n'
    "output_mtok = 3\nlong_context = { above_input_tokens = 128_000, input_mtok = 2 }\n",
    '[[price]]\nprovider = "openai"\nmodel = "gpt-4o"\ninput_mtok = 1\noutput_mtok = 3\n'
    "long_context = { above_input_tokens = 70_000, input_mtok = 2 }\n",
]
OWN = '[[price]]\nprovider = "anthropic"\nmodel = "claude-sonnet-4-5"\ninput_mtok = 1\noutput_mtok = 1\n'


def random_turn(rng):
    models = rng.sample(MODELS, 2)
    for number in range(calls := rng.randint(1, 10)):
        provider, model = rng.choice(models)
        size, includes = rng.choice([900, 60_000, 90_000, 150_000, 290_000]), rng.random() < 0.8
        usage = counts(
            size, rng.randrange(999), rng.choice([0, 400, 400, None]), rng.choice([0, 300]), 0, includes
        )
        rare = [
            {"service_tier": "priority"},
            {"multi_pass": True},
            {"stated_cost_nano_usd": 5},
            {"usage": None},
        ]
        rare += [{"billed_units": {"web_searches": 2}}, *[{}] * 20]
        call = observation(
            "j", str(number), **{"provider": provider, "model": model, "usage": usage} | rng.choice(rare)
        )
        at = START + timedelta(minutes=rng.choice([0, 40, 65, 185, 1625]))
        yield call | {"occurred_at": at.isoformat()}
    yield outcome("j", calls)


def closed(events, prices=LIST_PRICES):
    (summary,) = Books(prices=prices).take(*events).wait(IDLE).typed
    return summary


def revised(summary, prices, revisions=(), force=False, selected=None):
    repricer = Repricer(prices, force)
    turn = PricedTurn(
        summary.id,
        summary.runtime_job_id,
        with_lines(summary).lines,
        summary.price_table,
        revisions,
        selected,
    )
    return [*revisions, *repricer.revise(turn)], repricer


def cost(summary, revisions):
    return figures_of(summary, revisions).exact("cost")


def test_repricing_gives_what_a_worker_with_those_prices_would_have_or_a_bound(tmp_path):
    rng, seen = random.Random(21), Counter()
    files = ["".join(part for part in PARTS if rng.random() < 0.5) for _ in range(10)]
    choices = [prices_from(tmp_path, text) for text in ["", "".join(PARTS), *files]]
    for _ in range(600):
        events, (before, between, after) = list(random_turn(rng)), rng.sample(choices, 3)
        summary, wanted = closed(events, before), figures_of(closed(events, after))
        revisions, _ = revised(summary, between, force=True)
        revisions, _ = revised(summary, after, revisions, force=True)
        got = figures_of(summary, rng.sample(revisions * 2, 2 * len(revisions)))
        rounding = len(got.lines) + len(wanted.lines)
        assert got.at_least["cost"] <= wanted.at_least["cost"] + rounding
        if any("price:threshold" in line.cost_missing for line in got.lines):
            assert got.exact("cost") is None
            seen["straddles"] += 1
        elif len(got.lines) == len(wanted.lines):
            assert sorted(map(repr, got.lines)) == sorted(map(repr, wanted.lines))
            seen["the same lines", bool(revisions), wanted.why] += 1
        else:  # they were parted at other thresholds
            assert got.why == wanted.why
            if wanted.why is None:
                assert wanted.exact("cost") == pytest.approx(got.exact("cost"), abs=rounding / 2)
            seen["other lines"] += 1
        assert revised(summary, after, revisions, force=True)[0] == revisions
    assert min(seen["straddles"], seen["other lines"], seen["the same lines", True, None]) > 3, seen


def test_an_own_price_and_an_exact_cost_give_way_only_to_force(tmp_path):
    for model, forced in (("claude-sonnet-4-5", 450_000), ("new", None)):
        own = prices_from(tmp_path, OWN.replace("claude-sonnet-4-5", model))
        summary = closed([priced("j", "a", model=model), outcome("j", 1)], own)
        revisions, repricer = revised(summary, LIST_PRICES)
        assert (revisions, repricer.by_model[0].kept_lines) == ([], 1)
        assert cost(summary, revised(summary, LIST_PRICES, force=True)[0]) == forced
    assumed = prices_from(tmp_path, PARTS[0])
    summary = closed([priced("j", "a", provider="azure", model="gpt-4o"), outcome("j", 1)], assumed)
    assert revised(summary, LIST_PRICES)[0] == []


def test_a_late_call_is_a_target_of_its_own_and_only_selected_lines_change(tmp_path):
    first, second = (priced("j", id) | {"occurred_at": f"2026-12-0{id}T10:00:00Z"} for id in "12")
    late = priced("j", "3", uncounted=True) | {"occurred_at": "2026-12-03T10:00:00Z"}
    books = Books().take(first, second, outcome("j", 2)).wait(IDLE).take(late)
    (summary,), own = books.typed, prices_from(tmp_path, OWN)
    revisions, repricer = revised(summary, own, books.revisions, selected={1, 2})
    assert [one.id for one in revisions[1:]] == ["j/turn-usage/repriced/1", "j/late/3/repriced/1"]
    assert figures_of(summary, revisions).at_least["cost"] == 450_000 + 2 * 110_000
    assert [(one.turns, one.calls, one.new_cost_at_least_nano_usd) for one in repricer.by_model] == [
        (1, 2, 220_000)
    ]
    *_, last = revised(summary, own, revisions)[0]
    assert (last.id, last.old_lines) == ("j/turn-usage/repriced/2", revisions[1].lines)


def test_a_turn_of_an_older_version_is_counted_and_left_alone(tmp_path):
    older = msgspec.structs.replace(closed([priced("j", "a"), outcome("j", 1)]), lines=[])
    revisions, repricer = revised(older, prices_from(tmp_path, OWN), force=True)
    assert (revisions, repricer.unrepriceable_turns) == ([], 1)


def test_a_run_without_the_prices_file_keeps_a_discount(tmp_path):
    discounted = prices_from(tmp_path, "[discount_percent]\nanthropic = 10\n")
    events = [priced("j", "a"), outcome("j", 1)]
    summary, listed = closed(events, discounted), closed(events)
    assert revised(summary, LIST_PRICES)[0] == []
    assert cost(summary, revised(summary, LIST_PRICES, force=True)[0]) == 450_000
    earlier = revised(listed, discounted)[0]
    assert revised(listed, LIST_PRICES, earlier)[0] == earlier
