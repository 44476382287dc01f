import csv
import io
import tempfile
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.books import DOLLAR, Filler, late_call, repriced, turn
from tests.unit.books.reporting import report_of
from turnstream.archive.delta import Overtaken
from turnstream.books import erasure, statements
from turnstream.books.statements import Books
from turnstream.books.sums import FIELDS
from turnstream.errors import BadQuery

MONTHS = ["2026-07", "2026-08", "2026-09", "2026-10", "2026-11"]
JULY, AUGUST, SEPTEMBER = (datetime(2026, month, 10, tzinfo=UTC) for month in (7, 8, 9))
COST = "cost_at_least_nano_usd"


def books(filler, month, by=(), zone=None):
    filler.archive.refresh()
    return Books(filler.archive, month, by, zone)


def close(filler, month, by=(), zone=None):
    closing = books(filler, month, by, zone)
    closing.check_closable()
    closing.freeze()
    return statements.statement(filler.settings, month)


def short(statement):
    return [
        (*(row[key] for key in statement.by), row["period"], row[COST] // DOLLAR, row["is_exact"])
        for row in statement.rows
    ]


# Around the months' ends, where the zone decides.
moments = st.builds(
    lambda month, hours: datetime(2026, month, 1, tzinfo=UTC) + timedelta(hours=hours),
    st.integers(8, 10),
    st.integers(-12, 12),
)
changes = st.one_of(
    st.tuples(st.just("turn"), moments, st.sampled_from(["acme", "globex", None])),
    st.tuples(st.just("late"), st.integers(0, 99), st.integers(0, 1000), st.integers(0, 2)),
    st.tuples(st.just("price"), st.integers(0, 99), st.none() | st.integers(0, 5)),
)


def statements_add_up(between_closes, by, zone):
    with tempfile.TemporaryDirectory() as folder:
        filler, closed, numbers = Filler(folder), {}, Counter()
        summaries, revisions, targets = [], [], []
        for month, some in zip(MONTHS, [*between_closes, []], strict=True):
            counts = len(summaries), len(revisions)
            for kind, *values in some:
                if kind == "turn" or not summaries:
                    at, customer = values if kind == "turn" else (JULY, "acme")
                    summaries.append(turn(f"job-{len(summaries)}", at, customer=customer))
                    targets.append(summaries[-1])
                elif kind == "late":
                    summary = summaries[values[0] % len(summaries)]
                    at = datetime.fromtimestamp(summary.ended_at / 1000, UTC) + timedelta(hours=values[1])
                    revisions.append(late_call(summary, at, values[2], f"late-{len(revisions)}"))
                    targets.append(revisions[-1])
                else:
                    target = targets[values[0] % len(targets)]
                    numbers[target.id] += 1
                    revisions.append(repriced(target, numbers[target.id], values[1]))
            filler.put("summaries", *summaries[counts[0] :])
            filler.put("revisions", *revisions[counts[1] :])
            closed[month] = close(filler, month, by, zone)
        assert {month: statements.statement(filler.settings, month) for month in MONTHS} == closed
        rows = [row for statement in closed.values() for row in statement.rows]
        assert len({row["id"] for row in rows}) == len(rows)
        stated, is_exact = defaultdict(Counter), {}
        for row in rows:
            stated[group := (row["period"], *map(row.get, by))].update({name: row[name] for name in FIELDS})
            is_exact[group] = row["is_exact"]
        for row in report_of(Path(folder, "store"), summaries, revisions, ["month", *by], zone):
            group = (row["month"], *map(row.get, by))
            assert dict(stated.pop(group)) == {name: row[name] for name in FIELDS}
            exact = [row[name] for name in ("input_tokens", "output_tokens", "cost_nano_usd")]
            assert is_exact[group] == (None not in exact)
        assert not any(any(amounts.values()) for amounts in stated.values())


@pytest.mark.parametrize(
    "examples", [3, pytest.param(100, marks=[pytest.mark.chaos, pytest.mark.timeout(900)])]
)
def test_closed_statements_never_change_and_add_up_to_the_report(examples):
    cases = given(
        st.lists(st.lists(changes, min_size=2, max_size=8), min_size=4, max_size=4),
        st.sampled_from([["label.customer"], ["label.customer", "model"]]),
        st.sampled_from(["UTC", "Asia/Kolkata", "America/Los_Angeles"]),
    )
    settings(max_examples=examples, phases=[Phase.generate])(cases(statements_add_up))()


def test_what_changes_a_closed_month_is_in_the_next_statement(filler):
    cheaper, late = turn("a", JULY, 5), turn("b", JULY, 2, "globex")
    filler.put(
        "summaries", cheaper, late, turn("c", JULY, 1, "initech"), turn("early", JULY.replace(month=6))
    )
    july = close(filler, "2026-07")
    filler.put("revisions", repriced(cheaper, 1, 3), late_call(late, JULY, dollars=0))
    filler.put("summaries", turn("d", AUGUST), turn("earlier", JULY.replace(month=6)), turn("e", SEPTEMBER))

    assert short(books(filler, "2026-09").draft()) == [("acme", "2026-09", 1, True)]
    assert short(close(filler, "2026-08")) == [
        ("acme", "2026-07", -2, True),
        ("acme", "2026-08", 1, True),
        ("globex", "2026-07", 0, False),
    ]
    assert short(close(filler, "2026-09")) == [("acme", "2026-09", 1, True)]
    assert statements.statement(filler.settings, "2026-07") == july
    assert statements.months(filler.settings)[-4:] == [(one, one < "2026-10") for one in MONTHS[3::-1]]


def test_a_turn_that_repricing_moves_to_a_provider_leaves_its_old_row(filler):
    moved, stays = turn("a", JULY, 5), turn("b", JULY, 2)
    revision = repriced(moved, 1, 3)
    moved.lines[0].provider = stays.lines[0].provider = None
    filler.put("summaries", moved, stays)
    close(filler, "2026-07", ["provider"])
    filler.put("revisions", revision)
    rows = close(filler, "2026-08").rows
    assert [(row["provider"], row["turns"], row[COST] // DOLLAR) for row in rows] == [
        ("anthropic", 1, 3),
        (None, -1, -5),
    ]


@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_closes_at_once_one_is_the_statement(filler, is_first):
    if not is_first:
        close(filler, "2026-06")
    filler.put("summaries", turn("a", JULY))
    slower = books(filler, "2026-07")
    july = close(filler, "2026-07")
    filler.put("summaries", turn("b", JULY))
    with pytest.raises(Overtaken):
        slower.freeze()
    assert statements.close(filler.settings, "2026-07") == july


def test_a_close_that_breaks_a_rule_says_which(filler):
    close(filler, "2026-07", ["label.customer", "model"], "Europe/Paris")
    for month, by, zone, cause in [
        ("2026-09", (), None, "the next is 2026-08"),
        ("2026-06", (), None, "the next is 2026-08"),
        ("2999-01", (), None, "not over yet"),
        ("2026-08", ["model"], None, "by label.customer,model in Europe/Paris"),
        ("2026-07", (), "UTC", "by label.customer,model in Europe/Paris"),
        ("2026-08", ["day"], None, "a statement's keys"),
        ("2026-13", (), None, "expected a month"),
        ("2026-08' OR '", (), None, "expected a month"),
    ]:
        with pytest.raises(BadQuery, match=cause):
            statements.close(filler.settings, month, by, zone)
    assert close(filler, "2026-08", ["model,label.customer"]).by == ["label.customer", "model"]


def test_labels_stay_text_and_a_customer_sees_only_its_own_rows(filler):
    name = 'it\'s "x" --'
    summary = turn("a", JULY, 2, "=cmd()", **{name: "x"})
    filler.put("summaries", summary, turn("b", JULY))
    close(filler, "2026-07", ["label.customer", f"label.{name}"])
    filler.put("revisions", repriced(summary, 1, 1))
    statements.write_csv(file := io.BytesIO(), close(filler, "2026-08"))
    (row,) = csv.DictReader(io.StringIO(file.getvalue().decode()))
    assert (row["label.customer"], row[f"label.{name}"]) == ("'=cmd()", "x")
    assert (row["cost_at_least_usd"], row[COST]) == ("-1.000000000", str(-DOLLAR))
    for scope, count in ((("customer", "acme"), 1), (("team", "acme"), 0)):
        assert len(statements.statement(filler.settings, "2026-07", scope=scope).rows) == count


def test_a_gap_makes_the_months_up_to_it_inexact_until_it_is_accepted(filler):
    filler.put("summaries", turn("a", JULY), turn("b", AUGUST + timedelta(1)), turn("c", SEPTEMBER))
    filler.archive.gaps.append(
        pa.Table.from_pylist([{"id": "a", "lost_until": AUGUST}], filler.archive.gaps.schema)
    )
    assert [books(filler, month).draft().rows[0]["is_exact"] for month in MONTHS[:3]] == [False, False, True]
    assert filler.archive.accept_gaps() == 1
    assert books(filler, "2026-07").draft().rows[0]["is_exact"]


@pytest.mark.parametrize("key", ["label.customer", "model"])
def test_an_erased_customer_is_in_no_file_and_is_not_credited(filler, key):
    gone, kept = turn("job-of-doe", JULY, 5, "jane-doe"), turn("kept", JULY, 2)
    filler.put("summaries", gone, kept)
    filler.put("revisions", repriced(gone, 1, 6))
    july = close(filler, "2026-07", [key])
    filler.put("revisions", repriced(gone, 2, 9), repriced(kept, 1, 3))

    assert [erasure.erase(filler.archive, "customer", "jane-doe") for _ in range(2)] == [1, 0]

    for path in filter(Path.is_file, Path(filler.archive.url).rglob("*")):
        text = str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()
        assert "-doe" not in text, path
    assert statements.statement(filler.settings, "2026-07").rows == [
        row for row in july.rows if row[key] != "jane-doe"
    ]
    assert [row[1:] for row in short(close(filler, "2026-08"))] == [("2026-07", 1, True)]
