from datetime import UTC, datetime

import pytest

from tests.support.summaries import priced_turn
from turnstream.errors import TurnstreamError
from turnstream.reports.budgets import read_budgets, standings

NOW = datetime(2026, 12, 9, 12, tzinfo=UTC)  # a Wednesday
EACH = '[[budget]]\nlabel = "customer"\nperiod = "month"\namount = 2\n'


def budgets(tmp_path, text):
    (tmp_path / "budgets.toml").write_bytes(text.encode())
    return read_budgets(tmp_path / "budgets.toml")


def spent(customer, dollars, *, at=NOW, **more):
    labels = {"customer": customer}
    return priced_turn(f"{customer}{at}", int(dollars * 10**6), at=at, labels=labels, **more)


def states(store, wanted):
    return [
        {one.value: one.state for one in standing.spends} for standing in store.ask(standings, wanted, NOW)
    ]


def test_a_budget_is_over_by_its_lower_bound_and_never_ok_with_an_unknown_turn(store, tmp_path):
    store.add_turns(
        *(spent("over", 2.5), spent("exactly", 2), spent("unsure", 1, count=2), spent("surely", 3, count=2)),
        *(spent("own", 5), spent(None, 9), spent("last month", 9, at=datetime(2026, 11, 30, 23, tzinfo=UTC))),
    )
    own = EACH.replace("amount = 2", 'amount = 5.5\nvalue = "own"') + EACH + 'value = "quiet"\n'
    assert states(store, budgets(tmp_path, EACH + own)) == [
        {"over": "over", "exactly": "ok", "unsure": "unknown", "surely": "over"},
        {"own": "ok"},
        {"quiet": "unmatched"},
    ]


def test_nothing_is_ok_before_the_topic_has_been_read(store, tmp_path):
    store.add_turns(spent("a", 1), complete_at=None)
    assert states(store, budgets(tmp_path, EACH + EACH + 'value = "b"')) == [
        {"a": "unknown"},
        {"b": "unknown"},
    ]


def test_a_week_starts_on_monday_in_the_budgets_zone(store, tmp_path):
    store.add_turns(spent("a", 3, at=datetime(2026, 12, 6, 23, 30, tzinfo=UTC)))
    weekly = EACH.replace("month", "week")
    paris = weekly + 'name = "Paris"\nzone = "Europe/Paris"'
    assert states(store, budgets(tmp_path, weekly + paris)) == [{}, {"a": "over"}]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert budgets(tmp_path, "\ufeff" + EACH.replace("\n", "\r\n")) == budgets(tmp_path, EACH)


@pytest.mark.parametrize(
    "text, said",
    [
        *(
            (EACH.replace("= 2", f"= {amount}"), r"line 4: .*amount")
            for amount in ("0", "-1", "nan", "1e999999", "$500", "1,000", '"5 euros"')
        ),
        (EACH.replace("month", "year"), r"line 3: .*period"),
        (EACH + 'zone = "Mars"', r"line 5: .*zone"),
        (EACH + 'valeu = "acme"', "valeu"),
        (EACH + EACH, "name"),
    ],
)
def test_a_bad_file_names_its_line_and_field(tmp_path, text, said):
    with pytest.raises(TurnstreamError, match=said):
        budgets(tmp_path, text)
