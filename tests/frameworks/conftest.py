"""Agent frameworks against the stand-in provider. `make frameworks` runs these in their own environment."""

import os
import sys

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
for name in [
    name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("TURNSTREAM_")
]:
    del os.environ[name]

from tests.support.capturing import emitter, provider  # noqa: E402

__all__ = ["emitter", "provider"]

_refused = []


def _keep_to_loopback(event, arguments):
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
