"""`ToolTrajectory`, its worker and the reader of its histories, on the real server."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from temporalio.api.enums.v1 import EventType

from tests.integration.relay.scene import call, mirror_variables, settings_of
from tests.support.processes import TURNSTREAM, run_cli
from tests.support.waiting import wait_for
from turnstream.errors import TurnstreamError
from turnstream.local import free_port
from turnstream.model.tool_call import ToolCall
from turnstream.relay.connection import Target, connect
from turnstream.relay.history import read_trajectory
from turnstream.relay.signaller import Signaller
from turnstream.relay.worker import serve


class Trace:
    def __init__(self, settings, client, trace_id):
        self._settings = settings
        self._client = client
        self._trace_id = trace_id
        self._signaller = Signaller(settings)
        self.handle = client.get_workflow_handle(Target.of(settings).workflow_id(trace_id))

    @classmethod
    async def of(cls, settings, trace_id="trace"):
        return cls(settings, await connect(settings), trace_id)

    async def send(self, *numbers, **fields):
        for number in numbers:
            await self._signaller.send(ToolCall(**call(self._trace_id, number) | fields), f"call-{number}")

    async def repeat(self, number):
        """As a server that has forgotten the request's id would take it."""
        request = self._signaller._request(ToolCall(**call(self._trace_id, number)), f"call-{number}")
        request.request_id = "another"
        await self._client.workflow_service.signal_with_start_workflow_execution(request)

    async def read(self):
        calls = await read_trajectory(self._settings, self._trace_id, self._client)
        return [one.elapsed_millis for one in calls]

    async def count(self, kind):
        events = (await self.handle.fetch_history()).events
        return sum(event.event_type == EventType.Value(f"EVENT_TYPE_{kind}") for event in events)


@asynccontextmanager
async def serving(settings):
    worker = asyncio.create_task(serve(settings))
    try:
        async with asyncio.timeout(60):
            yield
    finally:
        worker.cancel()
        await asyncio.wait([worker])


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


def numbers(result):
    return [one["elapsed_millis"] for one in result["calls"]]


@pytest.fixture
def variables(temporal):
    return mirror_variables(temporal.address) | {"TURNSTREAM_TRAJECTORY_IDLE_SECONDS": "1"}


def test_a_run_lists_its_calls_once_ignores_stray_signals_and_closes_when_idle(variables):
    async def main(settings):
        trace = await Trace.of(settings)
        await trace.send(0, 1)
        await trace.repeat(0)
        for stray in ([], ["text"], [{"server": 1}], [b"\xff", 2, 3]):
            await trace.handle.signal("tool-call", args=stray)
        await trace.send(2)
        async with serving(settings):
            result = await trace.handle.result()
        assert await trace.count("WORKFLOW_EXECUTION_SIGNALED") == 8
        assert result == {"earlier_calls": 0, "calls": [call("trace", number) for number in range(3)]}
        assert await trace.read() == [0, 1, 2]

    asyncio.run(main(settings_of(variables)))


def test_a_busy_trace_stays_open_at_about_one_action_a_call(variables):
    async def main(settings):
        trace, sent = await Trace.of(settings), 0
        async with serving(settings):
            while sent == 0 or await trace.count("TIMER_FIRED") < 2:
                await trace.send(sent)
                sent += 1
                await asyncio.sleep(0.03)
            assert numbers(await trace.handle.result()) == list(range(sent))
        assert await trace.count("TIMER_STARTED") <= 4 < sent / 4

    asyncio.run(main(settings_of(variables, trajectory_idle_seconds=1.5)))


def test_a_full_run_continues_and_still_knows_its_calls(variables):
    wide = {"server": "\x01" * 256, "tool": "\x01" * 256}  # 3 KB as JSON

    async def main(settings):
        trace = await Trace.of(settings)
        await trace.send(*range(70), **wide)

        async def has_continued():
            return (await trace.handle.query("calls"))["earlier_calls"] == 70

        async with serving(settings):
            await until(has_continued)
            await trace.repeat(69)
            await trace.send(70)
            assert numbers(await trace.handle.query("calls")) == [70]
        assert await trace.count("WORKFLOW_EXECUTION_SIGNALED") == 2
        assert await trace.read() == list(range(71))

    asyncio.run(main(settings_of(variables, trajectory_idle_seconds=600)))


def test_runs_are_merged_whatever_the_trace_id_and_without_a_query(variables, front):
    trace_ids = ["plain", "é ü", "it's", "it'd", 'a_%"b', "back\\", "new\nline\0", "x' OR WorkflowId != '"]

    async def merged(settings, trace_id):
        trace = await Trace.of(settings, trace_id)
        await trace.send(0, 1)
        await trace.handle.terminate()
        await trace.send(1, 2)

        async def is_whole():
            return await trace.read() == [0, 1, 2]

        await until(is_whole)

    async def main(settings):
        await asyncio.gather(*(merged(settings, trace_id) for trace_id in trace_ids))

    asyncio.run(main(settings_of(variables, temporal_host=front.address)))
    assert "GetWorkflowExecutionHistory" in front.methods
    assert "QueryWorkflow" not in front.methods


def test_the_commands_run_a_trajectory_and_print_it(variables, workers):
    worker = workers(variables, command=(*TURNSTREAM, "trajectory-worker"))

    async def main(settings):
        trace = await Trace.of(settings)
        await trace.send(0, 1)
        assert numbers(await asyncio.wait_for(trace.handle.result(), 60)) == [0, 1]

    asyncio.run(main(settings_of(variables)))
    shown = run_cli(variables, "trajectory", "trace")
    assert [json.loads(line) for line in shown.stdout.splitlines()] == [call("trace", 0), call("trace", 1)]
    missing = run_cli(variables, "trajectory", "other\x1b")
    assert (missing.returncode, missing.stdout) == (1, "")
    assert "no tool call of trace other\\x1b" in missing.stderr
    assert worker.stop() == 0


def test_the_worker_waits_for_temporal_and_the_reader_does_not(workers):
    variables = mirror_variables(f"127.0.0.1:{free_port()}")
    worker = workers(variables, command=(*TURNSTREAM, "trajectory-worker"))
    shown = run_cli(variables, "trajectory", "trace")
    assert shown.returncode == 2
    assert shown.stderr.startswith("turnstream: cannot reach Temporal at") and shown.stderr.count("\n") == 1
    wait_for(lambda: "waiting for Temporal" in worker.log(), "the worker to log the outage")
    assert worker.stop() == 0


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"temporal_namespace": "absent"}, "cannot use namespace absent"),
        ({"temporal_workflow_type": "Mine"}, "runs only ToolTrajectory"),
    ],
)
def test_the_worker_refuses_what_it_could_never_serve(variables, setting, complaint):
    with pytest.raises(TurnstreamError, match=complaint):
        asyncio.run(serve(settings_of(variables, **setting)))


def test_the_reader_tells_a_missing_namespace_from_a_missing_trace(variables):
    with pytest.raises(TurnstreamError, match="absent is not found"):
        asyncio.run(read_trajectory(settings_of(variables, temporal_namespace="absent"), "trace"))
