"""Agent frameworks against the stand-in provider. `make frameworks` runs these in their own environment."""

import os
import sys
from unittest import mock

import pytest

# These are read when the frameworks are imported. Without them they fetch price lists and send traces.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_MODE="PRODUCTION",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    HF_HUB_OFFLINE="1",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
)
_inherited = {
    name: os.environ.pop(name)
    for name in list(os.environ)
    if name.lower().endswith("_proxy") or name.startswith("TURNSTREAM_")
}

from tests.support.capturing import emitter, provider  # noqa: E402
from tests.support.handed_work import Observed  # noqa: E402
from turnstream.local.kafka import Kafka  # noqa: E402
from turnstream.local.redis import Redis  # noqa: E402

__all__ = ["emitter", "provider"]

_refused = []
# A server may have to be fetched first.
_is_setting_up = []


def _keep_to_loopback(event, arguments):
    if _is_setting_up:
        return
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1", None):
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] != "127.0.0.1":
        host = arguments[1][0]
    else:
        return
    _refused.append(host)
    raise PermissionError(f"tests stay on loopback, and {host} is not")


sys.addaudithook(_keep_to_loopback)


@pytest.fixture(autouse=True)
def nothing_tries_to_leave_loopback():
    yield
    assert not _refused


def _serving(kind, tmp_path_factory):
    _is_setting_up.append(True)
    try:
        with mock.patch.dict(os.environ, _inherited):
            server = kind(tmp_path_factory.mktemp(kind.__name__.lower())).start()
    finally:
        _is_setting_up.clear()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from _serving(Kafka, tmp_path_factory)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    yield from _serving(Redis, tmp_path_factory)


@pytest.fixture
def app(kafka):
    with Observed(kafka) as app:
        yield app
