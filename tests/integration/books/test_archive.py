import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.support.books import (
    DOLLAR,
    archiver,
    assert_equal_to_report,
    in_duckdb,
    printed,
    send,
    turn,
    varied_history,
)
from tests.support.cluster import Topics
from tests.support.processes import run_cli
from tests.support.summaries import START
from tests.support.waiting import wait_for
from turnstream.archive.archiver import Archiver
from turnstream.archive.tables import Archive
from turnstream.books import statements
from turnstream.errors import TurnstreamError
from turnstream.kafka import topics

BY_DAY = ("report", "--by", "label.customer,day")


@pytest.fixture
def environment(environment, tmp_path):
    folders = {"TURNSTREAM_ARCHIVE_URL": tmp_path / "archive", "TURNSTREAM_DATA_DIR": tmp_path / "data"}
    return environment | {name: str(folder) for name, folder in folders.items()}


@pytest.fixture
def app(environment):
    return Topics(environment)


def delete_old_records(app):
    for topic in Archive(app.settings).topics.values():
        every = [TopicPartition(topic, one, OFFSET_END) for one in range(app.settings.partitions)]
        for answer in app.admin.delete_records(every).values():
            answer.result()


def test_the_sql_equals_the_report_which_outlasts_the_topics_and_the_store(environment, app):
    for kind, records in zip(("summaries", "revisions"), varied_history(300), strict=True):
        send(app.settings, kind, records)
    without_archive = environment | {"TURNSTREAM_ARCHIVE_URL": ""}
    questions = BY_DAY, ("report", "--by", "model,status,session")
    before = [printed(without_archive, *words) for words in questions]
    assert {row["cost_nano_usd"] is None for row in before[0]} == {True, False}

    assert printed(environment, "archive", "--once") == []
    assert_equal_to_report(in_duckdb(app.settings.archive_url), before[0])
    delete_old_records(app)
    shutil.rmtree(app.settings.data_dir)
    assert [printed(environment, *words) for words in questions] == before

    send(app.settings, "summaries", [turn("job-1-0", START, customer="second"), turn("new", START, 1, "new")])
    Archiver(app.settings).catch_up()
    after = printed(environment, *BY_DAY)
    assert [row["label.customer"] for row in after if row not in before[0]] == ["new"]
    assert_equal_to_report(in_duckdb(app.settings.archive_url), after)


def test_two_closes_at_once_wait_for_the_archive_and_give_one_statement(environment, app, tmp_path):
    send(app.settings, "summaries", [turn("a", START, 2), turn("b", START, 3)])
    with ThreadPoolExecutor() as threads:
        words = "statement", "2026-10", "--close", "--format", "json"
        closes = [threads.submit(printed, environment, *words) for _ in range(2)]
        with archiver(tmp_path / "archiver", environment) as process:
            (one,), (other,) = (close.result() for close in closes)
            process.wait_ready()
            assert process.metric("archive_records_total", kind="summaries") == 2
            assert process.metric("archive_current_timestamp_seconds") > 0
            lag = printed(environment, "lag", "--group", app.settings.archive_group)
            assert process.stop() == 0
    assert one == other
    assert [(row["turns"], row["cost_at_least_nano_usd"]) for row in one["rows"]] == [(2, 5 * DOLLAR)]
    assert {(row["topic"], row["lag_records"]) for row in lag} == {
        (topic, 0) for topic in Archive(app.settings).topics.values()
    }
    table = run_cli(environment, "statement", "2026-10", "--format", "table").stdout
    assert ("closed on" in table, "$5.00" in table) == (True, True)


def test_no_month_closes_and_no_row_is_exact_while_the_archive_is_behind(app, monkeypatch):
    monkeypatch.setattr(statements, "PATIENCE_SECONDS", 0)
    send(app.settings, "summaries", [turn("a", START)])
    Archiver(app.settings).catch_up()
    send(app.settings, "summaries", [turn("b", START)])
    with pytest.raises(TurnstreamError, match="is behind"):
        statements.close(app.settings, "2026-10")
    draft = statements.statement(app.settings, "2026-10", waits=True)
    assert ("is behind" in draft.warning, draft.rows[0]["is_exact"]) == (True, False)
    assert statements.statement(app.settings, "2026-10").warning is None  # the page allows it a minute


@pytest.mark.chaos
def test_records_that_expired_unread_are_a_gap_and_a_new_partition_is_not(environment, app):
    name, archiving = app.settings.turn_usage_topic, Archiver(app.settings)
    send(app.settings, "summaries", [turn("a", START)])
    archiving.catch_up()
    delete_old_records(app)
    app.admin.create_partitions([NewPartitions(name, 5)])[name].result()
    wait_for(lambda: topics.find(app.admin, name).partitions == 5, "the new partition")
    archiving.catch_up()
    assert [row["cost_nano_usd"] for row in in_duckdb(app.settings.archive_url)] == [DOLLAR]

    send(app.settings, "summaries", [turn(f"lost-{number}", START) for number in range(9)])
    delete_old_records(app)
    archiving.catch_up()
    assert [row["cost_nano_usd"] for row in in_duckdb(app.settings.archive_url)] == [None]
    assert not statements.statement(app.settings, "2026-10").rows[0]["is_exact"]
    assert json.loads(run_cli(environment, "report").stdout)["cost_nano_usd"] is None
    assert "records were lost" in printed(environment, "doctor", "--only", "archive")[0]["detail"]


@pytest.mark.chaos
def test_a_replaced_topic_is_read_from_its_start_and_noted_as_a_gap(environment, app):
    name = app.settings.turn_usage_topic
    send(app.settings, "summaries", [turn("a", START)])
    Archiver(app.settings).catch_up()
    app.admin.delete_topics([name])[name].result()
    wait_for(lambda: not topics.find(app.admin, name), "the deletion")
    Topics(environment)
    send(app.settings, "summaries", [turn("a", START), turn("b", START)])
    Archiver(app.settings).catch_up()
    (row,) = in_duckdb(app.settings.archive_url)
    assert (row["turns"], row["cost_at_least_nano_usd"], row["cost_nano_usd"]) == (2, 2 * DOLLAR, None)
