"""Runs that an earlier release started must replay and read under this one."""

import asyncio
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from turnstream.model.tool_call import ToolCall
from turnstream.relay.history import signalled_in
from turnstream.relay.worker import CallIds
from turnstream.relay.workflow import ToolTrajectory


@pytest.fixture
def history():
    """A run that continues one of 15 calls, and is sent the last of them again and then a new one."""
    return WorkflowHistory.from_json(
        "trajectory-trace", Path(__file__).with_name("history-format-1.json").read_text()
    )


def replay(history):
    results = []

    class Watching(CallIds):
        def workflow_interceptor_class(self, input):
            class KeepsResult(super().workflow_interceptor_class(input)):
                async def execute_workflow(self, input):
                    results.append(await super().execute_workflow(input))
                    return results[-1]

            return KeepsResult

    asyncio.run(Replayer(workflows=[ToolTrajectory], interceptors=[Watching()]).replay_workflow(history))
    return results


def test_format_1_replays_and_honours_the_ids_carried_over(history):
    [result] = replay(history)
    assert result.earlier_calls == 15
    assert result.calls == [
        {"server": "files", "tool": "read", "outcome": "ok", "elapsed_millis": 15, "trace_id": "trace"}
    ]


def test_format_1_reads(history):
    assert list(signalled_in(history.events)) == [
        (f"call-{number}", ToolCall("files", "read", "ok", number, "trace")) for number in (14, 15)
    ]


def test_an_unknown_format_waits_for_a_newer_worker(history):
    start = history.events[0].workflow_execution_started_event_attributes.input.payloads[0]
    start.data = start.data.replace(b'"format":1', b'"format":2')
    with pytest.raises(RuntimeError, match="upgrade the trajectory worker"):
        replay(history)
