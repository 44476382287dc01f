import json

import pytest
from confluent_kafka import TopicPartition

from tests.integration.client.output import Output, summary
from tests.support.registry import schema_registry
from tests.support.waiting import wait_for
from turnstream import TurnstreamError, read_summaries
from turnstream.kafka import clients, offsets
from turnstream.kafka.schemas import Schema, packaged


@pytest.fixture
def output(environment):
    return Output(environment | {"TURNSTREAM_PARTITIONS": "2"})


def test_only_committed_summaries_are_read_typed_and_no_lag_is_left(output):
    output.write("a")
    output.write("aborted", commit=False)
    output.write("b")
    topic = output.settings.turn_usage_topic
    wait_for(
        lambda: offsets.stable_ends(output.admin, topic, [0]) == {0: 6}, "three records and their markers"
    )
    with output.reader() as reader:
        assert list(reader) == [summary("a"), summary("b")]
    consumer = clients.consumer(output.settings, "billing")
    assert consumer.committed([TopicPartition(topic, 0)], 10)[0].offset == 6
    consumer.close()
    assert output.unread() == []


def test_a_summary_is_committed_only_once_the_next_is_asked_for(output):
    output.write("a", "b", "c")
    for one in output.reader():
        if one.id == "b":
            break
    assert output.unread() == ["b", "c"]


def test_without_auto_commit_the_caller_commits(output):
    output.write("a", "b", "c")
    with output.reader(auto_commit=False) as reader:
        next(reader)
        reader.commit()
        assert len(list(reader)) == 2
    assert output.unread() == ["b", "c"]
    with pytest.raises(TurnstreamError, match="closed"):
        reader.commit()


def test_a_newer_schema_is_read(output):
    newer = json.loads(packaged("TurnUsage").text)
    newer["fields"].insert(0, {"name": "added", "type": "long", "default": 7})
    output.write("a", schema=Schema.parse(json.dumps(newer)))
    assert list(output.reader()) == [summary("a")]


def test_both_framings_are_read(output):
    output.write("single-object")
    with schema_registry() as (url, subjects):
        Output(output.environment | {"TURNSTREAM_SCHEMA_REGISTRY_URL": url}).write("confluent")
        assert subjects
        assert list(output.reader(schema_registry_url=url)) == [
            summary("single-object"),
            summary("confluent"),
        ]


def test_a_record_that_is_no_summary_is_never_skipped(output):
    output.write("a", None, "b")
    with output.reader() as reader:
        assert next(reader).id == "a"
        for _ in range(2):
            with pytest.raises(TurnstreamError, match=r"partition 0 offset 1: .*not Avro"):
                next(reader)


def test_mistakes_are_named(output):
    with pytest.raises(TurnstreamError, match="not one of the workers' groups"):
        read_summaries(output.settings.app_id, **output.arguments)
    with pytest.raises(TurnstreamError, match=r"no topic nobody\.turn-usage"):
        read_summaries("billing", **output.arguments | {"app_id": "nobody"})
