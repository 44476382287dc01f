"""One attempt to signal one call. Everything that reaches Temporal is put together here."""

import asyncio
from datetime import timedelta

from temporalio.api.common.v1 import Header, Payloads, WorkflowType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import SignalWithStartWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from turnstream.model.tool_call import ToolCall
from turnstream.relay.connection import IDENTITY, Target
from turnstream.relay.signals import CALL_ID_HEADER, FORMAT, SIGNAL, payload
from turnstream.settings import Settings

# Any other status, a wrong key or namespace included, would fail every call: dropping would empty the topic.
_FOR_GOOD = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.ALREADY_EXISTS)
_TOO_SLOW = (RPCStatusCode.CANCELLED, RPCStatusCode.DEADLINE_EXCEEDED)


class NotSent(Exception):
    """`reason` is one of a fixed few, fit for a metric's label. The call may have arrived all the same."""

    def __init__(self, reason: str, detail: str, *, for_good: bool = False) -> None:
        super().__init__(detail)
        self.reason = reason
        self.for_good = for_good


class Signaller:
    def __init__(self, settings: Settings) -> None:
        self._target = Target.of(settings)
        self._start = Payloads(
            payloads=[payload({"format": FORMAT, "idle_seconds": float(settings.trajectory_idle_seconds)})]
        )
        self._client: Client | None = None

    async def connect(self) -> Client:
        """Immediate after the first success. Raises `Unreachable`."""
        self._client = self._client or await self._target.connect()
        return self._client

    async def send(self, call: ToolCall, call_id: str) -> None:
        """Makes exactly one request, and ends within the timeout. Raises `NotSent`."""
        client = await self.connect()
        request = self._request(call, call_id)
        seconds = self._target.timeout_seconds
        try:
            # Not `start_workflow`: its own retries would pass both the timeout and the rate bound.
            async with asyncio.timeout(seconds):
                await client.workflow_service.signal_with_start_workflow_execution(
                    request, retry=False, timeout=timedelta(seconds=seconds)
                )
        except TimeoutError:
            raise NotSent("timeout", f"no answer in {seconds:g} s") from None
        except RPCError as error:
            reason = "timeout" if error.status in _TOO_SLOW else error.status.name.lower()
            raise NotSent(reason, error.message, for_good=error.status in _FOR_GOOD) from None
        except Exception as error:  # its text is unknown, and could hold the request
            raise NotSent("client_error", type(error).__name__) from None

    def _request(self, call: ToolCall, call_id: str) -> SignalWithStartWorkflowExecutionRequest:
        return SignalWithStartWorkflowExecutionRequest(
            namespace=self._target.namespace,
            workflow_id=self._target.workflow_id(call.trace_id),
            workflow_type=WorkflowType(name=self._target.workflow_type),
            task_queue=TaskQueue(name=self._target.task_queue),
            input=self._start,
            identity=IDENTITY,
            request_id=call_id,
            signal_name=SIGNAL,
            signal_input=Payloads(payloads=[payload(call)]),
            header=Header(fields={CALL_ID_HEADER: payload(call_id)}),
        )
