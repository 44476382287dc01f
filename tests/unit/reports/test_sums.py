"""Every report equals a plain sum over the summaries."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.events import observation, outcome
from tests.support.store import FilledStore, plain_sums
from tests.support.summaries import priced_turn, summaries_of, varied_events
from turnstream.errors import BadQuery
from turnstream.kafka.avro_tables import AvroTableReader
from turnstream.kafka.framing import AvroReader
from turnstream.kafka.schemas import Schema
from turnstream.model.limits import MAX_COUNT
from turnstream.reports import sums
from turnstream.reports.query import Query, filter_text
from turnstream.settings import Settings
from turnstream.store.contents import SCHEMAS, Coverage
from turnstream.store.tables import placed

SUMMARIES = summaries_of(varied_events(600))


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    with closing(FilledStore(tmp_path_factory.mktemp("varied") / "store")) as store:
        store.add(SUMMARIES[:250])
        store.add(SUMMARIES[250:])
        yield store


@pytest.mark.parametrize(
    "by, words",
    [
        ("", {}),
        ("label.customer,label.odd", {}),
        ("label.never", {}),
        ("model", {}),
        ("provider,status", {"where": ["label.odd:False"]}),
        ("model,provider,hour", {}),
        ("session", {"where": ["label.customer:", "label.customer:acme"]}),
        ("", {"where": ["provider:openai"]}),
        ("model", {"where": ["provider:azure", "provider:openai"]}),
        ("day", {"where": ["model:gpt-4o", "model:own"], "since": "2026-10-25", "until": "2026-10-28"}),
        ("month,day", {"zone": "America/Los_Angeles", "since": "2026-10-26"}),
        ("hour", {"zone": "Europe/Paris"}),
        ("hour,model", {"zone": "Asia/Kathmandu", "where": ["day:2026-10-26"]}),
        ("status", {"where": ["month:2026-11"]}),
        ("week,provider", {"zone": "Australia/Lord_Howe"}),
        ("label.customer", {"where": ["day:2026-10-25", "day:2026-10-27"]}),
        ("day,model", {"where": ["week:2026-10-26"]}),
        ("model", {"since": "2026-10-26T09:15", "until": "2026-10-26T19:45"}),
        ("", {"where": ["session:nobody's"]}),
    ],
)
def test_a_report_is_the_plain_sum(varied, by, words):
    assert varied.sums(by, **words) == plain_sums(SUMMARIES, **vars(Query.parse([by], **words)))


def test_the_turns_above_have_exact_rows_and_every_kind_of_gap(varied):
    whole, odd = varied.sums("label.odd")
    assert whole["cost_nano_usd"] > 0 and whole["input_tokens"] > 0 and whole["empty_turns"] > 0
    assert odd["cost_nano_usd"] is None and odd["cost_at_least_nano_usd"] > 0


def test_a_snapshot_adds_what_its_provider_reported_and_no_total(store):
    reported = {"input_includes_cache": False, "input_tokens": 5, "cache_read_input_tokens": 70}
    store.add_turns(
        [observation("a", "a", scope="provider_snapshot"), outcome("a", 1, reported_usage=reported)]
    )
    (row,) = store.sums()
    assert (row["input_tokens"], row["input_tokens_at_least"], row["unknown_turns"]) == (None, 75, 1)


@pytest.mark.parametrize("reported", [None, {"input_includes_cache": True, "input_tokens": 70}])
def test_the_model_of_a_snapshot_has_no_exact_sum(store, reported):
    snapshot = observation("b", "a", scope="provider_snapshot", model="m")
    store.add_turns(
        [observation("a", "a", 5, model="m"), outcome("a", 1)],
        [snapshot, outcome("b", 1, reported_usage=reported)],
    )
    (row,) = store.sums(where=["model:m"])
    assert (row["turns"], row["input_tokens"], row["input_tokens_at_least"]) == (2, None, 5)
    assert [row["turns"] for row in store.sums("provider")] == [2]


def test_a_sum_too_large_to_hold_is_a_lower_bound(store):
    store.add_turns(*([observation(job, "a", MAX_COUNT - 1), outcome(job, 1)] for job in "ab"))
    (row,) = store.sums()
    assert (row["input_tokens"], row["input_tokens_at_least"], row["output_tokens"]) == (None, MAX_COUNT, 20)


def test_until_the_topic_has_been_read_to_its_end_no_sum_is_exact(store):
    store.add_turns(priced_turn("a"), complete_at=None)
    assert [(row["cost_nano_usd"], row["cost_at_least_nano_usd"]) for row in store.sums()] == [(None, 10**9)]


def test_labels_beyond_the_columns_and_with_sql_in_them_work_like_any(store):
    hostile = "x'); DROP TABLE turns; -- $p0_"
    store.add_turns(priced_turn("a", labels={f"l{n}": "v" for n in range(7)}))
    store.add_turns(priced_turn("b", labels={"l7": "v"}))
    store.add_turns(priced_turn("c", labels={"l0": "v", hostile: hostile}))
    for also in ([], ["model"]):
        rows = store.sums(f"label.{hostile}", *also)
        assert [(row[f"label.{hostile}"], row["turns"]) for row in rows] == [(hostile, 1), (None, 2)]
        assert store.sums(*also, where=[f"label.{hostile}:{hostile}"])[0]["turns"] == 1


@pytest.mark.parametrize("folder", ["format-1", "release-0.1.0", "release-0.2.0"])
def test_released_summaries_keep_their_figures(store, monkeypatch, folder):
    stored = Path(__file__).parents[2] / "stored" / folder
    released = Schema.parse((stored / "TurnUsage.avsc").read_text())
    monkeypatch.setattr(AvroReader, "writer", lambda *_: released)
    values = [bytes.fromhex(json.loads(line)[1]) for line in (stored / "turn-usage.jsonl").open()]
    decoded = AvroTableReader(Settings.load(), SCHEMAS["summaries"]).read(values)
    store.advance("summaries", Coverage(), Coverage(complete_at=1), placed(decoded.table, range(len(values))))
    assert store.sums()[0]["turns"] == len(values) > 0
    for summary in decoded.rows():
        (row,) = store.sums(where=[filter_text("job", summary["runtime_job_id"])])
        if not row["empty_turns"]:
            assert row["cost_nano_usd"] == summary["cost_nano_usd"]
            assert row["output_tokens"] == summary["usage"]["output_tokens"]
        assert row["cost_at_least_nano_usd"] == (summary["cost_at_least_nano_usd"] or 0)


def test_too_many_rows_are_refused(varied, monkeypatch):
    monkeypatch.setattr(sums, "MAX_ROWS", 49)
    with pytest.raises(BadQuery, match="over 49 rows"):
        varied.sums("session")
