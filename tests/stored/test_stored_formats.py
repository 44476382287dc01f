"""What any released version stored opens whole in this one.

A `release-` folder was recorded by that release, and also has what its `summarize` made of the whole story.
"""

import io
import json
import shutil
from contextlib import closing
from pathlib import Path

import avro.schema
import fastavro
import msgspec
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from tests.stored.story import (
    ENDINGS,
    EVENTS,
    LINE_ENDINGS,
    LINE_EVENTS,
    PRICED_ENDINGS,
    PRICED_EVENTS,
    RECORDED_AT,
)
from tests.support.cluster import Topics
from tests.support.events import observation, outcome, priced
from tests.support.waiting import wait_for
from tests.unit.accounting.harness import Books
from turnstream.accounting import state
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, schemas
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.model.figures import figures_of
from turnstream.model.lines import TOKEN_COUNTS
from turnstream.model.revision import TurnRevision
from turnstream.model.summary import TurnUsage
from turnstream.pipeline.table import TURN_CODEC
from turnstream.runtime.codec import RESERVED
from turnstream.runtime.state import PartitionState
from turnstream.runtime.store import StateStore

RELEASES = ["release-0.1.0", "release-0.2.0"]


@pytest.fixture(params=["format-1", "format-2", *RELEASES, "format-3"])
def recorded(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def story(recorded):
    """The events that were recorded, and those that end their turns."""
    if recorded.name in ("format-1", "release-0.1.0"):
        return EVENTS, ENDINGS
    if recorded.name in ("format-2", "release-0.2.0"):
        return [*EVENTS, *PRICED_EVENTS], [*ENDINGS, *PRICED_ENDINGS]
    return [*EVENTS, *PRICED_EVENTS, *LINE_EVENTS], [*ENDINGS, *PRICED_ENDINGS, *LINE_ENDINGS]


def records_of(recorded, topic):
    pairs = map(json.loads, (recorded / f"{topic}.jsonl").read_text().splitlines())
    return {bytes.fromhex(key): bytes.fromhex(value) for key, value in pairs}


def restored(recorded):
    books = Books()
    values = records_of(recorded, "turns-changelog").items()
    books.turns.changes = {key: state.decode(value) for key, value in values if key < RESERVED}
    return books


def summarized(recorded):
    rows = map(json.loads, (recorded / "summarized.jsonl").read_text().splitlines())
    return {row["usage"]["id"]: row["usage"] for row in rows}


def assert_finished_rightly(summaries, endings):
    assert len(summaries) == len(endings)
    costs = [
        (one["cost_nano_usd"], one["cost_at_least_nano_usd"], one["cost_unknown_reason"]) for one in summaries
    ]
    priced_costs = [
        (20_675_000, 20_675_000, None),
        (None, 150_000, "usage_unknown"),
        (None, None, "no_price"),
        (1_800_450_007, 1_800_450_007, None),
        (None, 300_000, "usage_unknown"),
    ]
    assert {cost[:2] for cost in costs[: len(ENDINGS)]} == {(None, None)}
    assert costs[len(ENDINGS) :] == priced_costs[: len(endings) - len(ENDINGS)]
    summaries = summaries[: len(ENDINGS)]
    by_job = {summary["runtime_job_id"]: summary for summary in summaries}
    totals = {job: (one["call_count"], one["usage"]["input_tokens"]) for job, one in by_job.items()}
    assert totals == {
        "open": (2, 1100),
        "long-open": (70, 7000),
        "in-grace": (1, 100),
        "overflowed": (3, None),
    }
    full = by_job["open"]
    assert (full["labels"], full["trace_id"], full["parent_job_id"]) == (
        {"customer": "acme"},
        "trace",
        "parent",
    )
    assert (full["last_model"], full["context_occupancy_percent"], full["transform_count"]) == (
        "large",
        25,
        1,
    )
    assert [entry["cache_write_1h_input_tokens"] for entry in full["observed_by_model"]] == [40, None]
    assert by_job["in-grace"]["terminal_code"] == "timeout"


def test_the_data_folder_opens_with_its_digests_deadlines_and_tally(recorded, story, tmp_path):
    events, endings = story
    shutil.copytree(recorded / "data/turnstream.member/partition-0", tmp_path / "store")
    with closing(StateStore(tmp_path / "store", 1 << 20)) as store:
        assert store.checkpoint.offset > 0
        books = Books()
        books.turns = PartitionState(store, TURN_CODEC, 1 << 20)
        assert books.turns.tally == {"whole": len(endings)}
        assert len(books.turns.due(2**62)) == len({event["runtime_job_id"] for event in events})
        books.take(*events)
        assert (books.duplicates, books.refused) == (len(events), [])
        assert_finished_rightly(books.take(*endings).summaries, endings)


@pytest.mark.parametrize("recorded", [*RELEASES, "format-3"], indirect=True)
def test_a_worker_restores_the_changelog_and_finishes_its_turns(recorded, story, environment, workers):
    events, endings = story
    environment |= {"TURNSTREAM_PARTITIONS": "1"}
    app = Topics(environment)
    for topic in ("turns-changelog", "turn-usage", "schemas"):
        clients.write_now(app.settings, app.settings.topics[topic], records_of(recorded, topic))
    app.send([*events, observation("closed", "late"), *endings])
    worker = workers(environment)

    summaries = app.summaries(len({event["runtime_job_id"] for event in events}))
    assert [(old["id"], old["usage"]["input_tokens"]) for old in summaries[:2]] == [
        ("closed/turn-usage", 200),
        ("long-closed/turn-usage", 7000),
    ]
    assert [old["cost_nano_usd"] for old in summaries[: -len(endings)]] in ([None] * 2, [None, None, 450_000])
    assert_finished_rightly(summaries[-len(endings) :], endings)
    assert [reject["reason"] for reject in app.read("rejects")] == ["late"]
    wait_for(lambda: worker.metric("duplicates_total") == len(events), "every old event known as a repeat")


def test_a_turn_that_the_first_version_left_open_has_right_tokens_and_a_null_cost():
    books = restored(Path(__file__).with_name("release-0.1.0"))
    summary = books.take(priced("open", "new"), outcome("open", 3)).summary
    assert (summary["usage"]["input_tokens"], summary["cost_nano_usd"]) == (1200, None)
    assert (summary["cost_at_least_nano_usd"], summary["cost_unknown_reason"]) == (450_000, "no_provider")


@pytest.mark.parametrize("recorded", RELEASES, indirect=True)
def test_an_open_turn_finishes_as_its_release_would_have_finished_it(recorded, story):
    events, endings = story
    expected = summarized(recorded)
    books = (
        restored(recorded).reload().take(*events, *endings, timestamps=[RECORDED_AT] * len(events + endings))
    )
    assert len(books.summaries) == len(endings)
    for summary in books.summaries:
        old = expected[summary["id"]]
        assert as_far_as(old, summary | {"closed_at": None, "price_table": old.get("price_table")}) == old
        assert {line["kind"] for line in summary["lines"]} <= {"carried_over", "calls"}


def as_far_as(old, new):
    """Without the fields that the old one lacks."""
    if isinstance(old, dict):
        return {name: as_far_as(field, new[name]) for name, field in old.items()}
    return [as_far_as(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


@pytest.mark.parametrize("recorded", RELEASES, indirect=True)
def test_a_releases_summaries_get_lines_with_the_same_tokens_and_cost(recorded):
    for old in summarized(recorded).values():
        figures = figures_of(msgspec.convert(old, TurnUsage))
        assert {name: figures.exact(name) for name in TOKEN_COUNTS} == {
            name: old["usage"][name] for name in TOKEN_COUNTS
        }
        assert figures.exact("cost") == old.get("cost_nano_usd")
        assert figures.at_least["cost"] == (old.get("cost_at_least_nano_usd") or 0)
        assert figures.calls == old["call_count"]


@pytest.mark.parametrize(
    ("recorded", "lines"), [("release-0.2.0", 0), ("format-3", 1)], indirect=["recorded"]
)
def test_a_late_call_is_added_only_to_a_turn_that_closed_with_its_ids(recorded, lines):
    (revision,) = restored(recorded).take(priced("priced-closed", "new", uncounted=True)).revisions
    assert len(revision.lines) == lines


def test_recorded_revisions_and_open_turns_are_read():
    recorded = Path(__file__).with_name("format-3")

    def read(topic, name, kind):
        writer = schemas.Schema.parse((recorded / f"{name}.avsc").read_text()).parsed
        bodies = {key: io.BytesIO(value[10:]) for key, value in records_of(recorded, topic).items()}
        return {
            key: msgspec.convert(
                fastavro.schemaless_reader(body, writer, schemas.packaged(name).parsed), kind
            )
            for key, body in bodies.items()
        }

    (late,) = read("revisions", "Revision", TurnRevision).values()
    assert (late.id, late.lines[0].cost_at_least_nano_usd) == ("priced-closed/late/late", 450_000)
    assert figures_of(read("open-turns", "TurnUsage", TurnUsage)[b"lines"]).at_least["cost"] == 1_800_450_007


def test_the_first_versions_schemas_read_todays_records():
    def read(name, records):
        today = schemas.packaged(name)
        first = schemas.Schema.parse((Path(__file__).with_name("format-1") / f"{name}.avsc").read_text())
        bodies = map(io.BytesIO, AvroWriter(today, b"").write(records))
        return [fastavro.schemaless_reader(body, today.parsed, first.parsed) for body in bodies]

    feed = Books("whole").take(*PRICED_EVENTS, *PRICED_ENDINGS).feed
    summaries = read("TurnUsage", [record.usage for record in feed if record.usage])
    assert [one["usage"]["input_tokens"] for one in summaries] == [100, 200, None, 100]
    assert [record["usage"] for record in read("JobEvent", feed) if record["usage"]] == summaries


@pytest.mark.parametrize("name", ["TurnUsage", "JobEvent"])
def test_each_schema_is_fully_compatible_with_its_earlier_versions(recorded, name):
    def is_fully_compatible(text):
        first, other = map(avro.schema.parse, ((recorded / f"{name}.avsc").read_text(), text))
        results = [
            ReaderWriterCompatibilityChecker().get_compatibility(*pair)
            for pair in ((first, other), (other, first))
        ]
        return {result.compatibility for result in results} == {SchemaCompatibilityType.compatible}

    today = schemas.packaged(name).text
    assert is_fully_compatible(today)
    assert not is_fully_compatible(today.replace('"session_id"', '"renamed"'))


@pytest.mark.parametrize("read", [state.decode, state.stored_deadline])
def test_a_value_in_a_later_format_is_refused_by_name(read):
    stored = state.encode(state.Chunk(None, b"", b""))
    with pytest.raises(TurnstreamError, match="format that this version does not know"):
        read(stored.replace(b"chunk.1", b"chunk.2"))
