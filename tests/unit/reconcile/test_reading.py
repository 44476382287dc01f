import re
from decimal import Decimal

import pytest

from tests.unit.reconcile import reports
from tests.unit.reconcile.reports import DAYS, saved
from turnstream.errors import TurnstreamError
from turnstream.reconcile.theirs import Amounts, read_days

COSTS = reports.console_costs(dict.fromkeys(DAYS, "1234.5"))


def totals(paths, date_order=None):
    """The days with any use, and their input, cache reads, output and dollars."""
    tokens, cost, days = Amounts(), Amounts(), set()
    for (_, day), kinds in read_days(paths, date_order).items():
        for kind, reported in kinds.items():
            for amounts in reported.by_model.values():
                (cost if kind == "cost" else tokens).add(amounts)
                days.add(day // 1000)
    counts = (tokens.figures[f"{name}_tokens"] for name in ("input", "cache_read_input", "output"))
    assert days <= set(map(reports.seconds, DAYS))
    return len(days), *counts, cost.usd


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (reports.console_tokens(), (2, 60_000, 40_000, 2000, 0)),
        (COSTS, (2, 0, 0, 0, 2469)),
        (reports.anthropic_page(reports.ANTHROPIC_USAGE), (2, 60_000, 40_000, 2000, 0)),
        (reports.anthropic_page(reports.ANTHROPIC_COST), (2, 0, 0, 0, Decimal("0.102"))),
        (reports.openai_page(reports.openai_usage()), (2, 60_000, 40_000, 2000, 0)),
        (
            reports.openai_page(reports.openai_cost("0.06"), reports.openai_cost(1e-7)),
            (2, 0, 0, 0, Decimal("0.1200002")),
        ),
        (
            reports.openai_csv(reports.openai_usage() | {"output_tokens": 1000.0}),
            (2, 60_000, 40_000, 2000, 0),
        ),
        (reports.openai_csv({"amount_value": 0.06, "amount_currency": "usd"}), (2, 0, 0, 0, Decimal("0.12"))),
        (reports.openrouter_calls(), (1, 30_000, 20_000, 1000, Decimal("0.051"))),
        (reports.openrouter_days(), (2, 60_000, 0, 2000, Decimal("0.102"))),
        (
            "\n".join(reports.openai_page(reports.openai_cost(), days=[day]) for day in DAYS),
            (2, 0, 0, 0, Decimal("0.12")),
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_format_gives_its_totals_and_a_second_copy_adds_nothing(text, expected, tmp_path):
    assert totals(saved(tmp_path, text)) == totals(saved(tmp_path, text, text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        reports.openrouter_calls(),
        reports.openrouter_days(),
        reports.openai_csv(reports.openai_usage()),
        reports.openai_page(reports.openai_cost()),
        reports.anthropic_page(reports.ANTHROPIC_USAGE),
    ],
    ids=lambda value: value[:30],
)
def test_pages_or_exports_that_overlap_in_one_file_count_once(text, tmp_path):
    assert totals(saved(tmp_path, f"{text}\n{text}")) == totals(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + COSTS.replace("\n", "\r\n"),
        "Costs in November\n\n" + COSTS + ",,,\nTotal,,2469,\n",
        COSTS.replace("1234.5", '"$1,234.50"'),
        re.sub(r"2026-11-(\d\d)", r"\1.11.2026", COSTS.replace(",", ";").replace("1234.5", "1.234,5")),
        COSTS.replace("1234.5", "1.2345E+03").replace(",", "\t"),
    ],
)
def test_a_file_that_a_spreadsheet_saved(text, tmp_path):
    assert totals(saved(tmp_path, text)) == (2, 0, 0, 0, 2469)


def test_a_date_that_could_be_two_days_needs_the_order(tmp_path):
    paths = saved(tmp_path, re.sub(r"2026-11-0(\d)", r"11/\1/26", COSTS))
    with pytest.raises(TurnstreamError, match=r"line 2: usage_date_utc is '11/2/26'.*--date-order"):
        totals(paths)
    assert totals(paths, "mdy") == (2, 0, 0, 0, 2469)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a,b\n1,2\n"], "expected a usage or cost report"),
        (['{"data": [1]}'], "expected a usage or cost report"),
        (['{"data": [{"start_time"'], "expected JSON"),
        ([reports.openai_page()], "it has no result"),
        ([COSTS.partition("\n")[0]], "it has no row"),
        ([COSTS.replace("1234.5", "much")], "line 2: cost_usd is 'much'; expected a number"),
        ([COSTS.replace("1234.5", "")], "line 2: cost_usd is ''; expected a number"),
        ([COSTS.replace("2026-11-02", "2 Nov")], "line 2: usage_date_utc is '2 Nov'; expected a date"),
        ([COSTS.replace("1234.5", "1234,5")], "line 2: it has more cells"),
        ([COSTS[:-10]], "line 3: the file ends in the middle"),
        ([reports.console_tokens().replace("20000", "2E+04")], "which a spreadsheet has dropped"),
        ([reports.openai_page(reports.openai_cost()).replace("usd", "eur")], "expected USD"),
        ([COSTS, COSTS.replace("1234.5", "1")], "other figures for the same rows"),
        ([COSTS, reports.anthropic_page(reports.ANTHROPIC_COST)], "the same day in two ways"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(texts, message, tmp_path):
    with pytest.raises(TurnstreamError, match=message):
        totals(saved(tmp_path, *texts))
