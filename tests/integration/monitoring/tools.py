"""What the tests of the monitors share."""

import json
from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from tests.support.processes import TURNSTREAM, Worker, run_cli
from turnstream.local import free_port


def rows(run, code=0):
    assert run.returncode == code, run.stdout + run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def doctor(environment, *args, code=0):
    """The findings that are not ok, as text by check."""
    problems = {}
    for row in rows(run_cli(environment, "doctor", *args), code):
        if row["status"] != "ok":
            problems[row["check"]] = f"{problems.get(row['check'], '')}{row['status']}: {row['detail']}\n"
    return problems


def commit(brokers, group, topic, offsets):
    with closing(Consumer({"bootstrap.servers": brokers, "group.id": group, "log_level": 0})) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, *one) for one in offsets.items()], asynchronous=False)


def start_exporter(workers, environment, *args) -> Worker:
    port = free_port()
    command = (*TURNSTREAM, "lag", "--serve", port, "--interval", 0.2, *args)
    return workers(environment, command=command, web_port=port).wait_ready()
