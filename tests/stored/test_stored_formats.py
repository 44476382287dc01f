"""What any released version stored opens whole in this one."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from tests.stored.story import ENDINGS, EVENTS
from tests.support.cluster import Topics
from tests.support.events import observation
from tests.support.waiting import wait_for
from tests.unit.accounting.harness import Books
from turnstream.accounting import state
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, schemas
from turnstream.pipeline.table import TURN_CODEC
from turnstream.runtime.state import PartitionState
from turnstream.runtime.store import Store


@pytest.fixture(params=["format-1"])
def recorded(request):
    return Path(__file__).with_name(request.param)


def assert_finished_rightly(summaries):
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
    assert len(summaries) == 4


def test_the_data_folder_opens_with_its_digests_deadlines_and_tally(recorded, tmp_path):
    shutil.copytree(recorded / "data/turnstream.member/partition-0", tmp_path / "store")
    with closing(Store(tmp_path / "store", 1 << 20)) as store:
        assert store.checkpoint.offset > 0
        books = Books()
        books.turns = PartitionState(store, TURN_CODEC, 1 << 20)
        assert books.turns.tally == {"whole": 4}
        assert len(books.turns.due(2**62)) == 6
        books.take(*EVENTS)
        assert (books.duplicates, books.refused) == (len(EVENTS), [])
        assert_finished_rightly(books.take(*ENDINGS).summaries)


def test_a_worker_restores_the_changelog_and_finishes_its_turns(recorded, environment, workers):
    environment |= {"TURNSTREAM_PARTITIONS": "1"}
    app = Topics(environment)
    for topic in ("turns-changelog", "turn-usage", "schemas"):
        pairs = map(json.loads, (recorded / f"{topic}.jsonl").read_text().splitlines())
        records = {bytes.fromhex(key): bytes.fromhex(value) for key, value in pairs}
        clients.write_now(app.settings, app.settings.topics[topic], records)
    app.send([*EVENTS, observation("closed", "late"), *ENDINGS])
    worker = workers(environment)

    summaries = app.summaries(6)
    assert [(old["id"], old["usage"]["input_tokens"]) for old in summaries[:2]] == [
        ("closed/turn-usage", 200),
        ("long-closed/turn-usage", 7000),
    ]
    assert_finished_rightly(summaries[2:])
    assert [reject["reason"] for reject in app.read("rejects")] == ["late"]
    wait_for(lambda: worker.metric("duplicates_total") == len(EVENTS), "every old event known as a repeat")


@pytest.mark.parametrize("name", ["TurnUsage", "JobEvent"])
def test_each_schema_is_fully_compatible_with_its_first_version(recorded, name):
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
