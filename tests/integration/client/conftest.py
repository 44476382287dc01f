import uuid

import pytest

from tests.integration.client.app import App
from tests.integration.client.provider import serving
from tests.support.processes import Worker
from tests.unit.providers.records import SECRET


@pytest.fixture(scope="package")
def running_app(kafka, tmp_path_factory):
    app = App({"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"client-{uuid.uuid4().hex[:8]}"})
    worker = Worker(tmp_path_factory.mktemp("worker"), app.environment, grace_seconds=0.3).start()
    try:
        worker.wait_ready()
        yield app
        for topic in ("observations", "tool-calls", "turn-usage", "rejects"):
            assert SECRET not in repr(app.read(topic)), topic
        assert SECRET not in worker.log()
    finally:
        app.close()
        worker.kill()


@pytest.fixture
def app(running_app, caplog, capfd):
    """One app with its worker, shared by these tests. None of them may leak content."""
    yield running_app
    assert SECRET not in repr([record.getMessage() for record in caplog.get_records("call")])
    assert SECRET not in "".join(capfd.readouterr())


# A new producer's first delivery takes half a second, so tests that need no counts share one.
@pytest.fixture(scope="package")
def emitter(running_app):
    with running_app.emitter() as emitter:
        yield emitter


@pytest.fixture(scope="package")
def strict(running_app):
    with running_app.emitter(strict=True) as emitter:
        yield emitter


@pytest.fixture
def counted(app):
    """An Emitter whose counts and warnings are one test's alone."""
    with app.emitter() as emitter:
        yield emitter


@pytest.fixture
def options(monkeypatch):
    """What points an SDK's client at the loopback provider."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as url:
        yield {"base_url": url, "api_key": "none", "max_retries": 0}
