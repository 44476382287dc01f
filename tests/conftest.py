"""Real servers, each started when a test first asks for it, and workers to run against them."""

import os
import shutil
import uuid

import pytest
from hypothesis import settings

from tests.support.processes import Worker
from turnstream import compiled
from turnstream.local import Kafka, Redis, Temporal

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

STARTED_WORKERS = pytest.StashKey[list[Worker]]()

compiled.prefer()
BUILD = f"pure Python, as {reason}" if (reason := compiled.why_not()) else "compiled"


def pytest_report_header():
    return f"turnstream: {BUILD}"


def serve(server_class, tmp_path_factory):
    folder = tmp_path_factory.mktemp(server_class.__name__.lower())
    server = server_class(folder).start()
    yield server
    server.kill()  # Nothing reads its data again, so an orderly stop would only cost time.
    for data in folder.glob("*/data"):
        shutil.rmtree(data)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from serve(Kafka, tmp_path_factory)


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    yield from serve(Temporal, tmp_path_factory)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    yield from serve(Redis, tmp_path_factory)


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """`send` notes there what it has sent."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("TURNSTREAM_") and name != "TURNSTREAM_BUILD":
            monkeypatch.delenv(name)


@pytest.fixture
def environment(kafka):
    """Settings for an app of this test's own on the shared broker."""
    return {
        "TURNSTREAM_BROKERS": kafka.address,
        "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}",
        "TURNSTREAM_PARTITIONS": "4",
    }


@pytest.fixture
def workers(request, tmp_path):
    """Starts a Worker per call, without waiting for it, and kills those left at the end."""
    started = request.node.stash[STARTED_WORKERS] = []

    def start(environment, *args, **options):
        worker = Worker(tmp_path / f"worker-{len(started) + 1}", environment, *args, **options)
        started.append(worker)
        return worker.start()

    yield start
    for worker in started:
        worker.kill()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for worker in item.stash.get(STARTED_WORKERS, []):
            tail = "\n".join(worker.log().splitlines()[-40:])
            report.sections.append((f"End of {worker.log_path}", tail))
    return report


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that a parallel run does not end by waiting for it alone."""
    items.sort(key=lambda item: "200_random_faults" not in item.name)
