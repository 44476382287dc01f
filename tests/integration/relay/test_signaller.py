"""One attempt is one request, and each failure is sorted into "try again" or "for good"."""

import asyncio

import pytest

from tests.integration.relay.scene import call, mirror_variables, settings_of
from turnstream.model.tool_call import ToolCall
from turnstream.relay.signaller import NotSent, Signaller


def failure_of(front, **settings):
    signaller = Signaller(settings_of(mirror_variables(front.address), **settings))
    with pytest.raises(NotSent) as failure:
        asyncio.run(signaller.send(ToolCall(**call("trace")), "call-0"))
    assert len(front.signals) == 1
    return failure.value.reason, failure.value.for_good


@pytest.mark.parametrize(
    "status",
    [
        *("UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED", "INTERNAL", "UNKNOWN"),
        *("UNAUTHENTICATED", "PERMISSION_DENIED", "NOT_FOUND", "FAILED_PRECONDITION"),
    ],
)
def test_an_outage_or_a_wrong_setting_drops_nothing(front, status):
    front.fail(status)
    assert failure_of(front) == (status.lower(), False)


@pytest.mark.parametrize("status", ["INVALID_ARGUMENT", "ALREADY_EXISTS"])
def test_a_refusal_of_the_call_itself_is_for_good(front, status):
    front.fail(status)
    assert failure_of(front) == (status.lower(), True)


def test_an_answer_that_never_comes_is_a_timeout(front):
    front.before = lambda request, context: front.released.wait()
    assert failure_of(front, temporal_timeout_seconds=1) == ("timeout", False)
