"""The Temporal worker that runs `ToolTrajectory`."""

import asyncio
from dataclasses import replace

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.worker import (
    HandleSignalInput,
    Interceptor,
    Worker,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from turnstream.errors import TurnstreamError
from turnstream.log_format import ThrottledLog, log
from turnstream.relay.connection import Target, Unreachable, explained
from turnstream.relay.signals import SIGNAL, call_id_in
from turnstream.relay.workflow import ToolTrajectory
from turnstream.settings import Settings

_RECONNECT_SECONDS = 1


class CallIds(Interceptor):
    """Hands a signal's call id to its handler, which cannot see headers."""

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type["_WithCallId"]:
        return _WithCallId


class _WithCallId(WorkflowInboundInterceptor):
    async def handle_signal(self, input: HandleSignalInput) -> None:
        if input.signal == SIGNAL and input.args:
            await super().handle_signal(replace(input, args=[input.args[0], call_id_in(input.headers)]))


async def serve(settings: Settings) -> None:
    """Runs until cancelled, and waits for a Temporal that cannot be reached. Raises `TurnstreamError`."""
    target = Target.of(settings)
    if target.workflow_type != ToolTrajectory.__name__:
        raise TurnstreamError(
            "TURNSTREAM_TEMPORAL_WORKFLOW_TYPE names a workflow of your own, and this worker runs only "
            "ToolTrajectory; unset it, or run your own worker"
        )
    client = await _once_reached(target)
    with explained(f"use namespace {target.namespace}"):
        await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=target.namespace), retry=True
        )
    log.info("serving trajectories", namespace=target.namespace, task_queue=target.task_queue)
    worker = Worker(
        client, task_queue=target.task_queue, workflows=[ToolTrajectory], interceptors=[CallIds()]
    )
    await worker.run()


async def _once_reached(target: Target) -> Client:
    seldom = ThrottledLog()
    while True:
        try:
            return await target.connect()
        except Unreachable as error:
            seldom.warning("waiting for Temporal", cause=str(error))
            await asyncio.sleep(_RECONNECT_SECONDS)
