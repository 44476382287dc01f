from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.summaries import priced_turn
from turnstream.reports.hints import hints
from turnstream.reports.periods import parse_period, parse_zone
from turnstream.reports.query import Query, filter_text, key_text


@pytest.mark.parametrize(
    "slip, meant",
    [
        ({"by": ["customer, Model,", ""]}, {"by": ["label.customer,model"]}),
        ({"where": ["customer=acme"]}, {"where": ["label.customer:acme"]}),
        ({"where": ["Label.customer: acme ", " "]}, {"where": ["label.customer:acme"]}),
        ({"where": ["Status:Failed"]}, {"where": ["status:failed"]}),
        ({"zone": "utc"}, {}),
        ({"zone": " america/new york"}, {"zone": "America/New_York"}),
        (
            {"since": "2026/12/1 ", "until": "2026-12-02t09:30z"},
            {"since": "2026-12", "until": "2026-12-02T09:30"},
        ),
        ({"period": "2026/12"}, {"since": "2026-12", "until": "2027-01"}),
        ({"since": "7D"}, {"since": "1 week ago"}),
        ({"period": "Yesterday"}, {"since": "yesterday", "until": "today"}),
    ],
)
def test_a_slip_that_can_mean_one_thing_is_taken_as_that(slip, meant):
    assert Query.parse(**slip) == Query.parse(**meant)


@pytest.mark.parametrize(
    "name, since, until",
    [
        ("today", "2027-01-04", "2027-01-05"),
        ("yesterday", "2027-01-03", "2027-01-04"),
        ("this week", "2027-01-04", "2027-01-11"),
        ("last-week", "2026-12-28", "2027-01-04"),
        ("last month", "2026-12-01", "2027-01-01"),
    ],
)
def test_named_periods_follow_the_zone(name, since, until):
    found = parse_period(name, parse_zone("Asia/Tokyo"), datetime(2027, 1, 3, 20, tzinfo=UTC))
    assert found == tuple(datetime.fromisoformat(f"{day}T00:00+09:00") for day in (since, until))


@settings(max_examples=200, derandomize=True)
@given(st.text('a:=," \\.\né', min_size=1, max_size=6), st.text('a:=," \\\né', max_size=6))
def test_any_label_can_be_written_as_a_key_and_as_a_filter(name, value):
    key = f"label.{name}"
    query = Query.parse([f"{key_text(key)},day"], [filter_text(key, value)])
    assert (query.by, query.where) == ((key, "day"), {key: (value,)})


@pytest.mark.parametrize(
    "words, better",
    [
        ({"where": ["label.customer:Acme"]}, ["label.customer:acme"]),
        ({"where": ["provider:Anthropic"]}, ["provider:anthropic"]),
        ({"where": ["model:haiku"]}, ["model:claude-haiku-4-5"]),
        ({"by": ["label.Customer", "modle"]}, ["label.customer", "model"]),
        ({"where": ["label.org:id:7"]}, ['label."org:id":7']),
        ({"where": ["customer:zzz"]}, [None]),
        ({"by": ["customer"], "where": ['label."org:id":7', "customer:"], "until": "2020-01"}, []),
    ],
)
def test_a_name_that_no_turn_has_gets_a_hint(store, words, better):
    store.add_turns(priced_turn("a", labels={"customer": "acme", "org:id": "7"}))
    assert [hint.better for hint in store.ask(hints, Query.parse(**words))] == better
