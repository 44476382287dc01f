import json
import os
import pty
import subprocess
import time
import uuid
from contextlib import suppress

import pytest
from confluent_kafka import TopicPartition, murmur2
from confluent_kafka.admin import NewPartitions

from tests.integration.monitoring.tools import rows
from tests.support.cluster import Topics
from tests.support.events import observation, outcome, priced, transform, turn
from tests.support.processes import TURNSTREAM, Worker, run_cli
from tests.support.waiting import wait_for
from turnstream.explain import turn_records
from turnstream.explain.explanation import explain
from turnstream.kafka import clients, offsets
from turnstream.kafka.topics import find
from turnstream.pricing.loading import load_prices

ESCAPED = 'jöb "\x1b[2J'


def owner(job):
    return murmur2(job.encode(), 4)


@pytest.fixture(scope="module")
def environment(kafka):
    return {
        "TURNSTREAM_BROKERS": kafka.address,
        "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}",
        "TURNSTREAM_PARTITIONS": "4",
    }


@pytest.fixture(scope="module")
def topics(environment, tmp_path_factory):
    """Turns of every kind, after a worker has been through them and stopped."""
    topics = Topics(environment)
    topics.send(turn("old"), timestamp=round(time.time() - 3 * 3600) * 1000)
    topics.send([*turn("whole"), observation("whole", "call-0", sequence=0), *turn("whole-2")])
    topics.send([observation("short", "a"), observation("short", "b", -5), outcome("short", 2)])
    topics.send([observation("conflict", "a"), observation("conflict", "a", 7), outcome("conflict", 1)])
    topics.send([observation("gap", "a"), observation("gap", "b", None), outcome("gap", 2)])
    topics.send([observation("huge", "a", 2**63 - 1), observation("huge", "b"), outcome("huge", 2)])
    topics.send([observation("open", "a", prompt="private words"), transform("open", "cut")])
    cut = {"input_includes_cache": False, "input_tokens": 7, "cache_read_input_tokens": 1000}
    topics.send([priced("paid", "a") | {"trace_id": "trace-7"}, priced("paid", "b", 200), outcome("paid", 2)])
    topics.send([priced("cut", "a", billed_units={"image_generations": 1}), outcome("cut", 2)])
    topics.send(
        [priced("cut", "b", usage=None, usage_at_least=cut, failure_cause="timeout"), outcome("idle", 0)]
    )
    topics.send(turn("stray"), partition=(owner("stray") + 1) % 4)
    topics.send(turn("ahead"), timestamp=round(time.time() + 3000) * 1000)
    topics.send([*turn(ESCAPED), observation(ESCAPED, ESCAPED)])
    with Worker(tmp_path_factory.mktemp("worker"), environment, grace_seconds=0.5):
        topics.summaries(13)
        topics.send([observation("short", "b")])
        topics.wait("rejects", 4)
    return topics


def explained(topics, job, since=0):
    return explain(turn_records.TurnRecords(topics.settings, job), job, since, load_prices())


def fates(found):
    return [seen.fate for seen in found.events]


def test_a_whole_turn(environment, topics):
    (found,) = rows(run_cli(environment, "explain", "whole"))
    assert (found["state"], found["summary"]["usage"]["input_tokens"]) == ("closed", 200)
    assert [seen["fate"] for seen in found["events"]] == ["accepted"] * 3 + ["duplicate"]
    assert "[assume_provider]" in found["why"].pop()
    assert found["why"] == [
        "Every one of its 2 calls is accounted for.",
        "Its cost is unknown (no_provider): a call does not say which provider served it.",
    ]


def test_each_calls_cost_is_shown_and_adds_up_to_the_turns(environment, topics):
    (found,) = rows(run_cli(environment, "explain", "paid"))
    assert [call["cost_nano_usd"] for call in found["calls"]] == [450_000, 750_000]
    assert (found["summary"]["cost_nano_usd"], found["trace_id"]) == (1_200_000, "trace-7")


def test_no_calls_cost_is_shown_from_other_prices_than_the_workers(environment, topics, tmp_path):
    (tmp_path / "prices.toml").write_text("discount_percent.anthropic = 50")
    other = environment | {"TURNSTREAM_PRICES_FILE": str(tmp_path / "prices.toml")}
    (found,) = rows(run_cli(other, "explain", "paid"))
    assert [call.get("cost_at_least_nano_usd") for call in found["calls"]] == [None, None]
    assert "Give it the workers' TURNSTREAM_PRICES_FILE" in found["why"][-1]


def test_a_terminal_shows_each_calls_model_cache_cause_and_cost(environment, topics):
    shown = [" ".join(line.split()) for line in on_a_terminal(environment, "cut").decode().splitlines()]
    assert "a anthropic claude-sonnet-4-5 100 0 0 10 ≥ $0.00045" in shown
    assert "b anthropic claude-sonnet-4-5 ? ≥7 ? ≥1,000 ? ? ≥ $0.000321 timeout" in shown
    assert "Calls that lack a price: a (image_generations=1)." in shown
    assert b"Trace: trace-7" in on_a_terminal(environment, "paid")


def test_a_turn_without_calls_is_not_called_unknown(topics):
    (why,) = explained(topics, "idle").why
    assert why.startswith("It made no model call")


def test_an_unknown_turn_shows_what_was_missing_and_where_it_went(topics):
    found = explained(topics, "short")
    assert fates(found) == ["accepted", "accepted", "late"]
    assert [reject["reason"] for reject in found.rejects] == ["invalid", "late"]
    assert "missing_observations" in found.why[0]
    assert found.why[1] == "Its outcome counts 2 calls; 1 shown were accepted."


def test_a_conflict_points_at_the_second_event(topics):
    found = explained(topics, "conflict")
    assert (fates(found), "(conflict)" in found.why[0]) == (["accepted", "conflict", "accepted"], True)


def test_a_null_total_names_the_call_that_lacks_the_count(topics):
    _, verdict, share, culprit, *_ = explained(topics, "gap").why
    assert verdict.startswith("It is unknown (missing_counts)")
    assert (share, culprit) == (
        "Calls with both counts: 1 of 2.",
        "input_tokens is null: it is missing from b.",
    )


def test_a_total_too_large_to_publish_says_so(topics):
    assert f"input_tokens is null: its sum is over {2**63 - 1:,}." in explained(topics, "huge").why


def test_an_open_turn_shows_what_it_waits_for_and_no_content(environment, topics):
    run = run_cli(environment, "explain", "open")
    (found,) = rows(run)
    assert (found["state"], found["summary"], found["so_far"]["transform_count"]) == ("open", None, 1)
    assert "waits for an outcome" in found["why"][0]
    assert "private" not in run.stdout


def test_forwarded_events_show_once_where_their_producer_wrote_them(topics):
    found = explained(topics, "stray")
    assert [(seen.partition, seen.fate) for seen in found.events] == [
        ((owner("stray") + 1) % 4, "accepted")
    ] * 3


def test_events_that_no_worker_has_read_are_waiting_on_any_partition(topics):
    for number, event in enumerate(turn("unread")):
        topics.send([event], partition=(owner("unread") + number) % 4)
    found = explained(topics, "unread")
    assert (found.state, fates(found)) == ("waiting", ["waiting"] * 3)


def test_a_producer_whose_clock_is_ahead_does_not_hide_the_summary(topics):
    assert explained(topics, "ahead").summary.call_count == 2


def test_hours_leave_older_records_unread(environment, topics):
    (found,) = rows(run_cli(environment, "explain", "old", "--hours", 1))
    assert (found["events"], found["summary"]["call_count"]) == ([], 2)


def test_a_job_outside_the_hours_is_not_said_to_be_unheard_of(environment, topics):
    run = run_cli(environment, "explain", "absent", "--hours", 1)
    assert (run.returncode, "no record of job absent within --hours 1" in run.stderr) == (1, True)


def test_a_closed_turn_reads_the_same_after_a_late_event_and_a_replay(environment, workers):
    environment = environment | {"TURNSTREAM_APP_ID": environment["TURNSTREAM_APP_ID"] + "-replay"}
    topics = Topics(environment)
    settings = topics.settings
    topics.send([observation("job", "a"), observation("job", "a", 7), outcome("job", 1)])
    workers(environment)
    topics.summaries(1)
    since = round(time.time() * 1000) + 1
    topics.send([observation("job", "b")], timestamp=since)
    topics.wait("rejects", 2)

    found = explained(topics, "job", since)
    assert (found.state, found.summary.unknown_reason) == ("closed", "conflict")
    assert "were not read" in found.why[-1]

    # What a replay writes. A real rewind would first have to wait out the worker's seat.
    again = [json.dumps(reject | {"reason": "late"}).encode() for reject in topics.read("rejects")]
    producer = clients.producer(settings)
    for reject in again:
        producer.produce(settings.rejects_topic, reject)
    producer.flush()
    topics.wait("rejects", 4)
    found = explained(topics, "job")
    assert fates(found) == ["accepted", "conflict", "accepted", "late"]
    assert [reject["reason"] for reject in found.rejects] == ["conflict", "late"]


def test_a_closed_turn_costs_one_partition_of_each_topic(topics, monkeypatch):
    scanned, scan = [], turn_records.scan

    def watched(settings, topic, **options):
        scanned.append((topic.rpartition(".")[2], list(options["partitions"])))
        return scan(settings, topic, **options)

    monkeypatch.setattr(turn_records, "scan", watched)
    assert explained(topics, "whole").summary
    home = [owner("whole")]
    topic, partitions = scanned.pop()
    assert topic == "revisions" and owner("whole") in partitions
    assert scanned == [
        ("observations", home),
        ("turns-changelog", home),
        ("turn-usage", home),
        ("rejects", [0]),
    ]


def test_a_job_that_left_no_record_exits_1(environment, topics):
    run = run_cli(environment, "explain", "whol")
    assert (run.returncode, run.stdout, "no record of job whol" in run.stderr) == (1, "", True)


def on_a_terminal(environment, job):
    ours, theirs = pty.openpty()
    variables = os.environ | environment | {"COLUMNS": "140"}
    with subprocess.Popen([*TURNSTREAM, "explain", job], stdout=theirs, env=variables) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert child.returncode == 0
    return shown


def test_a_terminal_gets_tables_that_an_id_cannot_steer(environment, topics):
    shown = on_a_terminal(environment, ESCAPED)
    assert all(word in shown for word in (b"Events", b"Rejects", b"Summary", b"100 in, 10 out", b"\\x1b[2J"))
    assert b"\x1b[2J" not in shown


def test_the_summary_is_found_after_its_events_expire_and_partitions_are_added(topics):
    """Last in this file, since it changes the topics."""
    inputs, summaries = topics.settings.observations_topic, topics.settings.turn_usage_topic
    ends = offsets.ends(topics.admin, inputs, range(4))
    for answer in topics.admin.delete_records(
        [TopicPartition(inputs, *end) for end in ends.items()]
    ).values():
        answer.result()
    count = next(count for count in range(5, 20) if murmur2(b"whole", count) != owner("whole"))
    topics.admin.create_partitions([NewPartitions(summaries, count)])[summaries].result()
    wait_for(lambda: find(topics.admin, summaries).partitions == count, "the new partitions")
    found = explained(topics, "whole")
    assert (found.events, found.summary.call_count) == ([], 2)
