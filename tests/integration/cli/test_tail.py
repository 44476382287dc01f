import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.cluster import Topics
from tests.support.events import observation, outcome
from tests.support.processes import TURNSTREAM, run_cli
from turnstream.kafka import schemas
from turnstream.kafka.framing import AvroReader
from turnstream.kafka.scanning import scan

NOW = datetime.now(UTC)


def turn(job, customer=None, model="large", days_ago=0, status="completed"):
    at = {"occurred_at": (NOW - timedelta(days=days_ago)).isoformat()}
    labels = {"labels": {"customer": customer}} if customer else {}
    ended = outcome(job, 1) | at
    ended["outcome"]["status"] = status
    return [observation(job, "a", model=model) | at | labels, ended]


def printed(environment, *arguments):
    run = run_cli(environment, "tail", *arguments)
    assert (run.returncode, run.stderr) == (0, "")
    return [json.loads(line) for line in run.stdout.splitlines()]


def jobs(environment, *arguments):
    return [row["usage"]["runtime_job_id"] for row in printed(environment, *arguments)]


@pytest.fixture
def app(environment, workers):
    app = Topics(environment)
    workers(environment, model_event_consumer="model-events-v1")
    app.send(turn("old", "acme", days_ago=9) + turn("small", model="small", status="failed"))
    app.summaries(2)
    app.send([event for number in range(200) for event in turn(f"filler-{number}", "other")])
    app.summaries(202)
    for count, job in enumerate(("late-1", "late-2"), 203):
        app.send(turn(job, "acme"))
        app.summaries(count)
    return app


def test_records_are_chosen_by_filter_time_and_number(app, environment):
    assert sorted(jobs(environment, "--where", "label.customer:acme")) == ["late-1", "late-2", "old"]
    assert sorted(jobs(environment, "--where", "label.customer:acme", "--since", "7d")) == [
        "late-1",
        "late-2",
    ]
    assert jobs(environment, "--where", "model:small", "--where", "label.customer:") == ["small"]
    assert jobs(environment, "--where", f"day:{NOW - timedelta(days=9):%Y-%m-%d}") == ["old"]
    assert jobs(environment, "--last", 2) == ["late-1", "late-2"]
    assert jobs(environment, "--last", 5, "--where", "status:failed") == ["small"]
    assert printed(environment, "observations", "--since", "2999-01-01") == []
    assert len(printed(environment, "observations", "--since", "1h", "--last", 1000)) == 408

    command = [*TURNSTREAM, "tail", "--last", "1", "--follow"]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE) as following:
        try:
            assert json.loads(following.stdout.readline())["usage"]["runtime_job_id"] == "late-2"
            app.send(turn("next"))
            assert json.loads(following.stdout.readline())["usage"]["runtime_job_id"] == "next"
        finally:
            following.kill()

    for topic, schema in (("turn-usage", "TurnUsage"), ("job-events", "JobEvent")):
        read = AvroReader(app.settings, schemas.packaged(schema)).read
        plainly = [
            read(one.value()) for some in scan(app.settings, app.settings.topics[topic]) for one in some
        ]
        rows = [row["usage"] if schema == "TurnUsage" else row for row in printed(environment, topic)]
        assert sorted(map(json.dumps, rows)) == sorted(map(json.dumps, msgspec.to_builtins(plainly)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--where", "acme"], "KEY:VALUE"),
        (["--since", "tomorrow"], "since: expected"),
        (["rejects", "--where", "status:failed"], "turn-usage"),
    ],
)
def test_a_bad_option_is_refused_before_kafka_is_asked(arguments, message):
    run = run_cli({"TURNSTREAM_BROKERS": "127.0.0.1:1"}, "tail", *arguments)
    assert run.returncode == 2
    assert message in run.stderr
