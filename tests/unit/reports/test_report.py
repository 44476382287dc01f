"""`turnstream report` on files, and its formats."""

import csv
import io
import json
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.events import turn
from tests.support.processes import run_cli
from tests.support.store import as_bounds, plain_sums
from tests.support.summaries import START, priced_turn, summaries_of, varied_events
from turnstream.errors import BadQuery
from turnstream.reports import exports, words
from turnstream.reports.budgets import read_budgets
from turnstream.reports.exports import write_csv
from turnstream.reports.periods import parse_time
from turnstream.reports.query import Query
from turnstream.reports.sums import FIELDS, added

EVENTS = list(varied_events(40))
KEYS = ("label.odd", "model")
EXPECTED = plain_sums(summaries_of(EVENTS), KEYS)


def report(*words, events=EVENTS):
    lines = "\n".join(map(json.dumps, events))
    return run_cli({"TURNSTREAM_BROKERS": "127.0.0.1:1"}, "report", *words, "-", input=lines)


def as_csv(keys, rows):
    exports.write_csv(file := io.BytesIO(), keys, [rows])
    return file.getvalue().decode()


def test_files_need_no_broker_and_a_bad_line_leaves_only_bounds():
    run = report("--by", ",".join(KEYS), events=[*EVENTS, {"kind": "turn_outcome"}])
    assert list(map(json.loads, run.stdout.splitlines())) == as_bounds(EXPECTED) != EXPECTED
    assert run.returncode == 1 and "invalid" in run.stderr


def test_turns_without_a_time_are_not_left_out_of_a_period_in_silence():
    run = report("--since", "2026-01", events=turn("undated"))
    assert json.loads(run.stdout)["turns"] == 0
    assert run.returncode == 1 and "have no time" in run.stderr


def test_parquet_has_the_same_rows(tmp_path):
    run = report("--by", ",".join(KEYS), "--output", tmp_path / "usage.parquet")
    assert run.returncode == 0, run.stderr
    assert pq.read_table(tmp_path / "usage.parquet").to_pylist() == EXPECTED


def test_a_providers_reply_gets_the_label_and_the_provider_that_are_given():
    usage = {
        "input_tokens": 10**6,
        "output_tokens": 10**5,
        "cache_read_input_tokens": 0,
        "cache_creation_input_tokens": 0,
    }
    reply = {
        "type": "message",
        "id": "m",
        "model": "claude-haiku-4-5",
        "stop_reason": "end_turn",
        "usage": usage,
    }
    options = "--from anthropic --provider anthropic --label team=a\x1b --by label.team --format table"
    figures = ["1", "0", "0", "1", "1,000,000", "0", "100,000", "$1.50"]
    run = report(*options.split(" "), events=[reply])
    assert run.stdout.split()[-18:] == ["a\\x1b", *figures, "Total", *figures], run.stderr


def test_csv_has_the_same_rows_and_exact_dollars():
    rows = list(csv.DictReader(io.StringIO(as_csv(KEYS, EXPECTED))))
    for row, expected in zip(rows, EXPECTED, strict=True):
        assert {name: row[name] for name in expected} == {
            k: "" if v is None else str(v) for k, v in expected.items()
        }
        assert int(row["cost_at_least_usd"].replace(".", "")) == expected["cost_at_least_nano_usd"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "\r=1", "a;=1", 'a;"=1', "a\t@1", "a\n=1"]
)
def test_no_cell_of_a_csv_is_a_formula_however_it_is_split(text, delimiter):
    written = as_csv(["status", "model"], [added([], are_all=True) | {"status": text, "model": text}])
    cells = [
        cell for row in csv.reader(io.StringIO(written, newline=""), delimiter=delimiter) for cell in row
    ]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert list(csv.reader(io.StringIO(written, newline="")))[1][0].replace("'", "") == text


def test_a_lower_bound_is_marked_and_never_rounded_up():
    row = added([], are_all=True) | {"cost_nano_usd": None, "input_tokens": None}
    assert (words.cost(row), words.tokens(row, "input")) == ("unknown", "unknown")
    row |= {"cost_at_least_nano_usd": 12_349_000_000, "input_tokens_at_least": 1_999_999}
    assert (words.cost(row), words.short_tokens(row, "input")) == ("≥ $12.34", "≥ 1.9M")


@pytest.mark.parametrize(
    "text", ["2026-12", "2026-12-01", "2026-12-01T01:00+01:00", "2026-12-01T01:00 01:00", "48h", "2d"]
)
def test_ways_to_write_a_time(text):
    assert parse_time(text, UTC, datetime(2026, 12, 3, tzinfo=UTC)) == datetime(2026, 12, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "words",
    [
        *({"by": [text]} for text in ("job", "label.", "label." + "x" * 257, "label.\udcff")),
        {"by": [",".join(f"label.{n}" for n in range(7))]},
        *(
            {"where": [text]}
            for text in ("model", "status:fine", "day:1d", "day:2026-13-01", "month:9999-12")
        ),
        {"where": ["model:m"] * 33},
        *({"since": text} for text in ("tomorrow", "7M", "01/02/2026", "999999w", "0001-01-01T00:00+05:00")),
        *({"zone": text} for text in ("Mars", "../x", "Europe", "a\0", "x" * 5000)),
        {"since": "2026-12-01", "until": "2026-12-01"},
    ],
)
def test_a_bad_question_names_its_part(words):
    with pytest.raises(BadQuery, match=f"^{list(words)[-1]}: expected"):
        Query.parse(**words)


def test_a_labels_name_is_no_formula_in_the_heading_of_a_csv():
    write_csv(file := io.BytesIO(), ["label.x;=1+1"], [])
    assert file.getvalue().startswith(b"label.x;'=1+1,turns,")


def test_an_output_that_would_not_be_what_its_name_says_is_refused(tmp_path):
    run = report("--output", tmp_path / "usage.xlsx")
    assert (run.returncode, ".csv" in run.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_value_that_no_turn_has_is_named_beside_its_empty_sum():
    run = report("--where", "customer=Acme", "--format", "CSV")
    assert run.stdout.startswith("turns,") and "Did you mean label.customer:acme?" in run.stderr


def table(run):
    assert run.returncode == 0, run.stderr
    return [" ".join(line.split()) for line in run.stdout.splitlines()]


def test_it_says_who_made_the_difference_from_the_period_before():
    spent = [("acme", 10, 1), ("acme", 11, 4), ("globex", 10, 2)]
    events = [
        event
        for name, month, dollars in spent
        for event in priced_turn(
            f"{name}{month}", dollars * 10**6, at=START.replace(month=month), labels={"customer": name}
        )
    ]
    shown = table(report("--show", "changes", "--period", "2026-11", "--format", "table", events=events))
    assert {"acme $1.00 $4.00 +$3.00", "globex $2.00 $0.00 \u2212$2.00", "Total $3.00 $4.00 +$1.00"} <= set(
        shown
    )


def test_it_gives_the_median_and_p95_of_a_turn():
    events = [event for n in range(1, 21) for event in priced_turn(str(n), n * 10**6, count=1 + (n == 20))]
    shown = table(report("--show", "turn-costs", "--format", "table", events=events))
    assert shown[-1] == "Total 20 5.0% $10.00 $19.00 ≥ $20.00"


def test_it_says_what_the_cache_saved_and_cost():
    events = priced_turn("a", 2_000_000)
    events[0]["observation"]["usage"] |= {"cache_read_input_tokens": 10**6, "cache_write_input_tokens": 10**6}
    events[0]["observation"]["cache_write_1h_input_tokens"] = 0
    assert (
        table(report("--show", "cache", "--format", "table", events=events))[-1]
        == "Total 50.0% $0.90 $0.25 $0.65 $1.35"
    )
    assert json.loads(report("--show", "cache", events=events).stdout)["total"]["net_nano_usd"] == 650_000_000


def test_the_documented_commands_and_budgets_work_and_every_field_is_explained(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/reference/answers.md").read_text()
    assert set(FIELDS) <= set(re.findall(r"`(\w+)`", page))
    (tmp_path / "budgets.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert len(read_budgets(tmp_path / "budgets.toml")) == 3
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^turnstream report (.*)", page, re.MULTILINE)
    assert [report(*shlex.split(words)).returncode for words in commands] == [0] * 4
