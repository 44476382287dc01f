import os
from fractions import Fraction

import pytest

from tests.support.events import observation, outcome
from tests.unit.accounting.harness import IDLE, LIST_PRICES, Books
from tests.unit.pricing.calls import counts, prices_from
from tests.unit.reconcile import reports
from tests.unit.reconcile.reports import CALLS, DAYS, saved
from turnstream.model.times import to_datetime
from turnstream.reconcile.comparing import compare
from turnstream.reconcile.theirs import read_days
from turnstream.reports import reporting

TOKENS = reports.console_tokens(calls=1000)
LISTED = dict.fromkeys(DAYS, "5.10")


def turn(
    day, calls=CALLS, scale=1, hour=10, count=None, provider="anthropic", model="claude-sonnet-4-5", **fields
):
    job, usage = f"{day}/{hour}/{model}", counts(3000 * scale, 100 * scale, read=2000 * scale)
    made = [
        observation(job, str(n), usage=usage, provider=provider, model=model, **fields) for n in range(calls)
    ]
    return [one | {"occurred_at": f"{day}T{hour}:00:05Z"} for one in (*made, outcome(job, count or calls))]


def thousand_calls(day, calls=20, **more):
    """As twenty large ones."""
    return turn(day, calls, 50, **more)


def compared(paths, events, prices=LIST_PRICES):
    books = Books(prices=prices)
    books.now = reports.seconds(DAYS[-1], 1) * 1000
    summaries = books.take(*events).wait(IDLE).typed

    def our_rows(since, until):
        period = {"since": to_datetime(since).isoformat(), "until": to_datetime(until).isoformat()}
        query = {"by": ["day", "provider", "model"], **period}
        return [row for batch in reporting.of_summaries([summaries], query).batches for row in batch]

    return compare(read_days(paths), our_rows, prices, Fraction(1, 100))


def verdicts(rows):
    return [(row.day[-1], row.model, row.verdict) for row in rows]


@pytest.mark.parametrize(
    ("first_day", "usd", "with_tokens", "without"),
    [
        (thousand_calls(DAYS[0]), "5.14", "agrees", "agrees"),
        (thousand_calls(DAYS[0], 19), "5.10", "unattributed", "cost_differs"),
        ([], "5.10", "unattributed", "unattributed"),
        (thousand_calls(DAYS[0], 21), "5.10", "overcounted", "cost_differs"),
        (thousand_calls(DAYS[0]), "5.61", "price_differs", "cost_differs"),
        (thousand_calls(DAYS[0], 19, count=20), "5.10", "unknown", "unknown"),
        (thousand_calls(DAYS[0], service_tier="priority"), "9", "unknown", "unknown"),
        (thousand_calls(DAYS[0], service_tier="priority"), "4", "cost_differs", "cost_differs"),
    ],
    ids=range(8),
)
def test_the_verdict_on_one_day_leaves_the_next_alone(first_day, usd, with_tokens, without, tmp_path):
    paths = saved(tmp_path, reports.console_costs(LISTED | {DAYS[0]: usd}), TOKENS)
    for files, expected in ((paths, with_tokens), (paths[:1], without)):
        first, second = compared(files, first_day + thousand_calls(DAYS[1]))
        assert (first.verdict, second.verdict) == (expected, "agrees")
        assert bool(first.suggested_prices) == (expected == "price_differs")


@pytest.mark.parametrize("costs", [("5.61", "5.61"), ("5.61", "5.10"), ("4.37", "6.02"), ("5.10", "0")])
@pytest.mark.parametrize("own", ["", '[[adjust]]\nprovider = "anthropic"\nmodel = "*"\npercent = -7\n'])
def test_the_suggested_lines_make_every_day_agree(costs, own, tmp_path):
    paths = saved(tmp_path, reports.console_costs(dict(zip(DAYS, costs, strict=True))), TOKENS)
    events = thousand_calls(DAYS[0]) + thousand_calls(DAYS[1])
    rows = compared(paths, events, prices_from(tmp_path, own))
    mended = prices_from(tmp_path, own + "".join(row.suggested_prices or "" for row in rows))
    assert {(row.verdict, row.suggested_prices) for row in compared(paths, events, mended)} == {
        ("agrees", None)
    }


def test_the_rounding_of_a_file_is_no_difference(tmp_path):
    paths = saved(tmp_path, reports.console_costs({DAYS[0]: "0.01", DAYS[1]: "0.02"}))
    rows = compared(paths, turn(DAYS[0], 1) + turn(DAYS[1], 1))  # $0.0051 each
    assert [row.verdict for row in rows] == ["agrees", "cost_differs"]


def test_searches_that_they_bill_for_no_model_count_in_the_days_sum(tmp_path):
    paths = saved(tmp_path, reports.console_costs({DAYS[0]: "5.10"}, searches="0.40"), TOKENS)
    for searches, verdict in ((2, "agrees"), (1, "price_differs")):
        rows = compared(paths, thousand_calls(DAYS[0], billed_units={"web_searches": searches}))[:2]
        assert verdicts(rows) == [("2", "claude-sonnet-4-5", "agrees"), ("2", "*", verdict)]
        assert not any(row.suggested_prices for row in rows)


def test_a_report_without_models_is_compared_as_a_whole_and_leaves_out_embeddings(tmp_path):
    events = turn(DAYS[0], provider="openai", model="gpt-4o")
    events += turn(DAYS[0], provider="openai", model="text-embedding-3-small")
    usage = reports.openai_page(reports.openai_usage(None), days=DAYS[:1])
    assert verdicts(compared(saved(tmp_path, usage), events)) == [("2", "*", "agrees")]


def test_a_price_difference_in_a_report_without_models_is_mended_for_all(tmp_path):
    events = turn(DAYS[0], provider="openai", model="gpt-4o")
    pages = (
        reports.openai_page(one, days=DAYS[:1])
        for one in (reports.openai_usage(), reports.openai_cost(0.066, None))
    )
    paths = saved(tmp_path, *pages)
    rows = compared(paths, events)
    assert verdicts(rows) == [("2", "gpt-4o", "agrees"), ("2", "*", "price_differs")]
    assert compared(paths, events, prices_from(tmp_path, rows[1].suggested_prices))[1].verdict == "agrees"


def test_only_whole_days_are_judged(tmp_path):
    start = reports.seconds(DAYS[0])
    late_start = reports.openai_page(reports.openai_usage()).replace(
        f'"start_time": {start}', f'"start_time": {start + 60}'
    )
    assert [row.verdict for row in compared(saved(tmp_path, late_start), [])] == [None, "unattributed"]
    (path,) = saved(tmp_path, TOKENS)
    os.utime(path, (0, reports.seconds(DAYS[1]) + 3600))
    assert [row.verdict for row in compared([path], [])] == ["unattributed", None]


def test_a_list_of_calls_is_a_whole_day_unless_we_have_calls_outside_it(tmp_path):
    paths = saved(tmp_path, reports.openrouter_calls())
    routed = {
        "provider": "openrouter",
        "model": "anthropic/claude-sonnet-4.5",
        "stated_cost_nano_usd": 5_100_000,
    }
    days = (
        turn(DAYS[0], **routed),
        turn(DAYS[0], 11, **routed),
        turn(DAYS[0], **routed) + turn(DAYS[0], hour=15, **routed),
    )
    assert [[row.verdict for row in compared(paths, events)] for events in days] == [
        ["agrees"],
        ["overcounted"],
        [None],
    ]
