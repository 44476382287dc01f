from datetime import UTC, datetime, timedelta

import pytest

from tests.support.summaries import priced_turn
from turnstream.errors import TurnstreamError
from turnstream.reports.budgets import at_risk, read_budgets, statuses
from turnstream.store.scope import Scope

NOW = datetime(2026, 12, 9, 12, tzinfo=UTC)  # a Wednesday
EACH = '[[budget]]\nlabel = "customer"\nperiod = "month"\namount = 2\n'


def budgets(tmp_path, text):
    (tmp_path / "budgets.toml").write_bytes(text.encode())
    return read_budgets(tmp_path / "budgets.toml")


def spent(customer, dollars, *, at=NOW, **more):
    labels = {"customer": customer}
    return priced_turn(f"{customer}{at}", int(dollars * 10**6), at=at, labels=labels, **more)


def states(store, wanted):
    return [{one.value: one.state for one in status.spends} for status in store.ask(statuses, wanted, NOW)]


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


@pytest.mark.parametrize("right, slip", [('"month"', '"Monthly"'), ("= 2", '= "$2"'), ('"42"', "42")])
def test_a_slip_that_can_mean_one_thing_is_taken_as_that(tmp_path, right, slip):
    text = EACH + 'value = "42"'
    assert budgets(tmp_path, text.replace(right, slip)) == budgets(tmp_path, text)


@pytest.mark.parametrize(
    "right, slip, advice",
    [
        ("= 2", "= $500", "amount = 1000"),
        ("= 2", "= 1,000", "amount = 1000"),
        ('"month"', "monthly", '"month"'),
    ],
)
def test_a_line_that_is_no_toml_gets_an_example(tmp_path, right, slip, advice):
    with pytest.raises(TurnstreamError, match=advice):
        budgets(tmp_path, EACH.replace(right, slip))


def test_a_mistyped_budget_is_unmatched_and_a_quiet_one_is_ok(store, tmp_path):
    store.add_turns(spent("quiet", 1, at=NOW - timedelta(days=40)))
    text = (
        EACH + 'value = "quiet"\n' + EACH + 'value = "Quiet"\n' + EACH + EACH.replace("customer", "custmer")
    )
    assert states(store, budgets(tmp_path, text)) == [
        {"quiet": "ok"},
        {"Quiet": "unmatched"},
        {},
        {None: "unmatched"},
    ]


def test_open_turns_count_and_alone_make_nothing_unknown(store, tmp_path):
    unpriced = spent("unpriced", 1)
    unpriced[0]["observation"]["model"] = "new"
    store.add([])
    store.add_open(spent("runaway", 32), spent("busy", 1), unpriced)
    assert states(store, budgets(tmp_path, EACH)) == [
        {"runaway": "over", "busy": "ok", "unpriced": "unknown"}
    ]


def test_a_budget_whose_records_have_expired_is_not_ok_and_not_complete(store, tmp_path):
    store.add_turns(spent("a", 1.5, at=NOW - timedelta(days=1)), spent("a", 1), spent("b", 1))
    wanted = budgets(tmp_path, EACH + EACH + 'value = "gone"\n' + EACH.replace("month", "day"))
    assert states(store, wanted)[0] == {"a": "over", "b": "ok"}
    store.add([], starts={0: 1})
    assert states(store, wanted) == [
        {"a": "unknown", "b": "unknown"},
        {"gone": "unknown"},
        {"a": "ok", "b": "ok"},
    ]
    found = store.ask(at_risk, wanted, NOW)
    assert found.is_current
    assert found.incomplete == {(one.title, one.amount_nano_usd) for one in wanted[:2]}


def risks(store, wanted, scope=None):
    def found(snapshot):
        return {
            (one.value, one.subject): (one.state, one.is_near)
            for one in at_risk(snapshot, wanted, NOW).spends
        }

    return store.ask(found, scope=scope)


def test_every_value_from_80_percent_is_at_risk(store, tmp_path):
    store.add_turns(spent("low", 1.599999), spent("near", 1.6), spent("full", 2), spent("over", 2.000001))
    wanted = budgets(tmp_path, EACH)
    assert risks(store, wanted) == {
        ("near", None): ("ok", True),
        ("full", None): ("ok", True),
        ("over", None): ("over", False),
    }
    (status,) = store.ask(statuses, wanted, NOW, 2, 1)
    assert [one.value for one in status.spends] == ["full", "near"]
    assert (status.states, status.near) == ({"ok": 3, "over": 1}, 2)


def test_budgets_for_each_turn_and_each_session(store, tmp_path):
    def turn(job, dollars, session, days_ago=0):
        at = NOW - timedelta(days=days_ago)
        return priced_turn(job, int(dollars * 10**6), at=at, session_id=session, labels={"customer": "a"})

    store.add_turns(turn("old", 1.5, "long", 50), turn("new", 1, "long"), turn("forgotten", 9, "idle", 2))
    store.add_open(turn("runaway", 3, "short", 2))
    per_turn = EACH.replace("month", "turn").replace('label = "customer"\n', "")
    assert risks(store, budgets(tmp_path, per_turn)) == {(None, "runaway"): ("over", False)}
    assert risks(store, budgets(tmp_path, EACH.replace("month", "session"))) == {
        ("a", "long"): ("over", False),
        ("a", "short"): ("over", False),
    }
    (status,) = store.ask(statuses, budgets(tmp_path, per_turn), NOW)
    assert [(one.subject, one.state) for one in status.spends] == [("runaway", "over"), ("new", "ok")]


def test_a_customer_sees_only_its_own_budgets(store, tmp_path):
    store.add_turns(spent("a", 3), spent("b", 3))
    wanted = budgets(tmp_path, EACH + EACH + 'value = "b"\n' + EACH.replace("customer", "team"))
    for value, title in (("a", "each customer per month"), ("b", "customer b per month")):
        (status,) = store.ask(statuses, wanted, NOW, scope=Scope("customer", value))
        assert (status.budget.title, [one.value for one in status.spends]) == (title, [value])
    assert store.ask(statuses, wanted, NOW, scope=Scope("customer", "a", hides_costs=True)) == []
