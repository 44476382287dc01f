"""Turns whose events all expire before a worker reads them have no summary, and no sum may hide that."""

import json
import shutil

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from tests.support.books import printed
from tests.support.cluster import Topics
from tests.support.events import turn
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream.archive.archiver import Archiver
from turnstream.archive.tables import Archive
from turnstream.kafka import clients, topics


def report(environment):
    done = run_cli(environment, "report")
    row = json.loads(done.stdout)
    return done.returncode, row["input_tokens"], row["input_tokens_at_least"]


@pytest.mark.parametrize("lost", ["observations", pytest.param("spans", marks=pytest.mark.chaos)])
def test_input_that_was_deleted_unread_leaves_only_bounds(environment, workers, tmp_path, lost):
    environment |= {"TURNSTREAM_PARTITIONS": "1"}
    reader = environment | {"TURNSTREAM_DATA_DIR": str(tmp_path / "store")}
    archived = reader | {"TURNSTREAM_ARCHIVE_URL": str(tmp_path / "archive")}
    app = Topics(archived)
    topic = getattr(app.settings, f"{lost}_topic")
    topics.ensure(app.admin, app.settings, app.settings.trace_topics.values())
    worker = workers(environment).wait_ready()
    app.send(turn("kept"))
    clients.write_now(app.settings, topic, {b"read": b"and rejected"})
    tokens = app.summaries(1)[0]["usage"]["input_tokens"]
    app.wait("rejects", 1)
    assert report(reader) == (0, tokens, tokens)

    assert worker.stop() == 0
    clients.write_now(app.settings, topic, {b"never": b"read"})
    for answer in app.admin.delete_records([TopicPartition(topic, 0, OFFSET_END)]).values():
        answer.result()
    worker.start()
    [loss] = app.wait("revisions", 1)
    assert (loss["kind"], topic in loss["id"]) == ("lost_input", True)
    assert report(reader) == (1, None, tokens)
    assert printed(reader, "reprice") == []

    Archiver(app.settings).catch_up()
    archive = Archive(app.settings)
    archive.refresh()
    assert archive.gaps.read(["cause", "lost_until"]).to_pylist() == [
        {"cause": "lost_input", "lost_until": loss["revised_at"]}
    ]
    shutil.rmtree(app.settings.data_dir)
    assert report(archived) == (1, None, tokens)
    assert run_cli(archived, "archive", "--accept-gaps").stdout == "Accepted 1 gap.\n"
    shutil.rmtree(app.settings.data_dir)
    assert report(archived) == (0, tokens, tokens)

    assert worker.stop() == 0
    worker.start()
    app.send(turn("later"))
    wait_for(lambda: len(app.summaries()) == 2, "the next turn")
    assert app.read("revisions") == [loss]
