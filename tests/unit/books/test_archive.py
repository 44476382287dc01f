import re
import shutil
from collections import Counter
from datetime import timedelta

import pyarrow.compute as pc
import pytest
from msgspec.structs import replace

from tests.support.books import DOLLAR, PAGE, Filler, in_duckdb, late_call, repriced, turn, varied_history
from tests.support.summaries import START
from turnstream.archive.delta import Overtaken
from turnstream.archive.history import ArchiveHistory
from turnstream.archive.lines import LINES
from turnstream.archive.tables import Archive
from turnstream.errors import TurnstreamError
from turnstream.kafka.avro_tables import table_of
from turnstream.model.figures import figures_of
from turnstream.model.limits import MAX_COUNT
from turnstream.settings import Settings
from turnstream.store.contents import SCHEMAS


def total(filler, column):
    return pc.sum(filler.archive.lines.read([column])[column]).as_py()


@pytest.mark.parametrize("revisions_first", [False, True])
def test_each_turns_rows_add_up_to_its_figures_in_any_order(filler, revisions_first):
    summaries, revisions = varied_history(200)
    steps = [("summaries", summaries[:90]), ("revisions", revisions[::2]), ("summaries", summaries[90:])]
    steps.insert(0 if revisions_first else 3, ("revisions", revisions[1::2]))
    for kind, records in steps:
        filler.put(kind, *records)

    first = {one.id: one for one in reversed(summaries)}
    for kind, ids in (("summaries", first), ("revisions", {one.id for one in revisions})):
        assert sorted(filler.archive.records[kind].read(["id"])["id"].to_pylist()) == sorted(ids)
    sums = {one.runtime_job_id: Counter() for one in summaries}
    for row in filler.archive.lines.read().to_pylist(maps_as_pydicts="strict"):
        assert row["labels"].get("customer") != "second"
        sums[row["runtime_job_id"]].update({name: one for name, one in row.items() if type(one) is int})
    for summary in first.values():
        job = summary.runtime_job_id
        figures = figures_of(summary, [one for one in revisions if one.runtime_job_id == job])
        assert sums[job]["call_count"] == figures.calls
        for name, bound in figures.at_least.items():
            unit = "_nano_usd" * (name == "cost")
            assert sums[job][f"cost_at_least{unit}" if unit else name] == bound
            assert bool(sums[job][f"unknown_{name}{unit}"]) == (name in figures.unknown)


def test_a_revision_adds_the_negative_of_a_row_and_an_outdated_one_adds_nothing(filler):
    filler.put("summaries", summary := turn("job", START))
    filler.put("revisions", repriced(summary, 2, 5))
    filler.put("revisions", repriced(summary, 1, 9))
    rows = filler.archive.lines.read(["sign", "call_count", "cost_at_least_nano_usd"]).to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == [
        (-1, -1, -DOLLAR),
        (1, 1, DOLLAR),
        (1, 1, 5 * DOLLAR),
    ]


def test_a_turn_that_may_lack_a_call_makes_each_of_its_days_inexact(filler):
    others = [turn(f"day-{day}", START + timedelta(day)) for day in range(5)]
    filler.put("summaries", *others)
    filler.put("revisions", late_call(others[1], START + timedelta(days=3), dollars=0))
    rows = sorted(in_duckdb(filler.archive.url), key=lambda row: row["day"])
    assert [row["cost_nano_usd"] for row in rows] == [DOLLAR, None, None, None, DOLLAR]
    assert {(row["turns"], row["cost_at_least_nano_usd"]) for row in rows} == {(1, DOLLAR)}


def test_a_wrong_clock_or_the_largest_counts_stop_nothing(filler):
    summary = turn("job", START)
    huge = replace(summary.lines[0], input_tokens=MAX_COUNT)
    filler.put(
        "summaries", summary := replace(summary, started_at=0, lines=[huge, huge], lines_are_complete=False)
    )
    assert len(filler.archive.lines.read(["sign"])) < 1010
    filler.put("revisions", repriced(summary, 1, 4))
    assert total(filler, "cost_at_least_nano_usd") == 8 * DOLLAR


def test_a_summary_of_an_earlier_version_gets_its_lines(filler):
    old = replace(turn("old", START, 3), lines=[], lines_are_complete=False)
    filler.put("summaries", old, turn("new", START + timedelta(1), 1, "globex"))
    found = {row["customer"]: row["cost_nano_usd"] for row in in_duckdb(filler.archive.url)}
    assert found == {"acme": 3 * DOLLAR, "globex": DOLLAR}


def test_nothing_is_added_to_an_archive_that_has_been_deleted(filler):
    filler.put("summaries", turn("a", START))
    shutil.rmtree(filler.archive.url)
    with pytest.raises(TurnstreamError, match="archive's table"):
        filler.put("summaries", turn("b", START))
    assert Filler(filler.archive.url).put("summaries", turn("a", START)) == 1
    with pytest.raises(TurnstreamError, match="replaced"):
        filler.put("summaries", turn("b", START))


def test_of_two_writers_with_the_same_records_one_loses(filler):
    other = Filler(filler.archive.url)
    filler.put("summaries", turn("a", START))
    with pytest.raises(Overtaken):
        other.put("summaries", turn("a", START))
    before = other.archive.progress("summaries")
    other.archive.refresh()
    with pytest.raises(Overtaken):  # although it is at the latest version now
        other.add("summaries", table_of([turn("b", START)], SCHEMAS["summaries"]), before, before)
    assert other.put("summaries", turn("a", START), turn("b", START)) == 1
    assert total(other, "call_count") == 2


def test_lines_that_a_writer_could_not_add_are_added_by_the_next(filler):
    filler.put("summaries", summary := turn("a", START))
    other = Filler(filler.archive.url)
    other.archive.lines.append(LINES.empty_table())
    with pytest.raises(Overtaken):
        filler.put("revisions", repriced(summary, 1, 5))
    assert total(other, "cost_at_least_nano_usd") == DOLLAR
    other.archive.refresh()
    other.finish()
    assert total(other, "cost_at_least_nano_usd") == 5 * DOLLAR


def test_small_files_are_joined_and_nothing_else_changes(filler):
    summaries = [turn(f"job-{number}", START) for number in range(33)]
    for summary in summaries:
        filler.put("summaries", summary)
    for table in filler.archive.tables:
        table.tidy()
    assert len(list(filler.archive.lines.batches(["sign"]))) == 1
    other = Filler(filler.archive.url)
    assert other.archive.progress("summaries").positions == {0: 33}
    assert other.put("summaries", *summaries) == 0
    other.put("revisions", repriced(summaries[7], 1, 2))
    assert total(other, "cost_at_least_nano_usd") == 34 * DOLLAR


def test_the_store_gets_the_records_back_as_they_were(filler):
    summaries = varied_history(40)[0][:40]
    filler.put("summaries", *summaries)
    archived = ArchiveHistory(filler.settings).read("summaries", "another topic")
    (batch,) = archived.batches
    assert batch.sort_by("id") == table_of(summaries, SCHEMAS["summaries"]).sort_by("id")
    assert (archived.positions, archived.gap_until) == ({}, None)


@pytest.mark.parametrize("url", [None, "gs://bucket", "s3://key:s3cret@bucket/path"])
def test_a_bad_address_is_refused_and_not_repeated(url):
    with pytest.raises(TurnstreamError, match="TURNSTREAM_ARCHIVE_URL") as refusal:
        Archive(Settings.load(archive_url=url))
    assert "s3cret" not in str(refusal.value)


def test_every_column_is_documented():
    assert set(LINES.names) <= set(re.findall(r"`(\w+)`", PAGE))
