"""A trace's calls, read from its workflows' histories: that needs no worker and no billed query."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import msgspec
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from turnstream.errors import TurnstreamError
from turnstream.model.limits import MAX_NAME_BYTES
from turnstream.model.tool_call import ToolCall
from turnstream.relay.connection import Target, explained
from turnstream.relay.signals import SIGNAL, call_id_in
from turnstream.settings import Settings

Signalled = tuple[str | None, ToolCall]

_NEEDS_ESCAPING = re.compile(r"""['"\\\x00-\x1f]""")


async def read_trajectory(settings: Settings, trace_id: str, client: Client | None = None) -> list[ToolCall]:
    """The calls of every run that Temporal still keeps, in order and without repeats; [] if there is none.

    Connects unless given a `client`. Raises `TurnstreamError`.
    """
    target = Target.of(settings)
    if not 0 < len(trace_id.encode(errors="replace")) <= MAX_NAME_BYTES:
        raise TurnstreamError(f"a trace id has 1 to {MAX_NAME_BYTES} bytes")
    client = client or await target.connect()
    workflow_id = target.workflow_id(trace_id.encode(errors="replace").decode())
    patience = timedelta(seconds=target.timeout_seconds)
    runs: dict[str, tuple[int, list[Signalled]]] = {}
    with explained("read the trajectory from Temporal"):
        unread = await _run_ids(client, workflow_id, patience)
        while unread:
            run_id = unread.pop()
            if not run_id or run_id in runs:
                continue
            if events := await _events(client, workflow_id, run_id, patience):
                runs[run_id] = events[0].event_time.ToNanoseconds(), list(signalled_in(events))
                unread.append(
                    events[0].workflow_execution_started_event_attributes.continued_execution_run_id
                )
    in_order = sorted(runs.values(), key=lambda run: run[0])
    return without_repeats(signal for _, signals in in_order for signal in signals)


def signalled_in(events: Iterable[HistoryEvent]) -> Iterator[Signalled]:
    """Each call in a run's history, with its id."""
    for event in events:
        signal = event.workflow_execution_signaled_event_attributes
        if signal.signal_name == SIGNAL and signal.input.payloads:
            # Anyone with access to the namespace can send a signal of this name.
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                call = msgspec.json.decode(signal.input.payloads[0].data, type=ToolCall)
                yield call_id_in(signal.header.fields), call


def without_repeats(signals: Iterable[Signalled]) -> list[ToolCall]:
    first: dict[object, ToolCall] = {}
    for place, (call_id, call) in enumerate(signals):
        first.setdefault(call_id or place, call)
    return list(first.values())


async def _run_ids(client: Client, workflow_id: str, patience: timedelta) -> list[str]:
    # Temporal's stores disagree on escapes in a query, so ask only for the part of the id that needs none.
    plain = _NEEDS_ESCAPING.split(workflow_id, maxsplit=1)[0]
    comparison = "=" if plain == workflow_id else "STARTS_WITH"
    listed = client.list_workflows(f"WorkflowId {comparison} '{plain}'", rpc_timeout=patience)
    run_ids = [run.run_id async for run in listed if run.id == workflow_id]
    # The list trails by a moment, so ask for the latest run too; each run names the one that it continues.
    with _unless_gone():
        run_ids.append((await client.get_workflow_handle(workflow_id).describe(rpc_timeout=patience)).run_id)
    return run_ids


async def _events(client: Client, workflow_id: str, run_id: str, patience: timedelta) -> list[HistoryEvent]:
    with _unless_gone():
        handle = client.get_workflow_handle(workflow_id, run_id=run_id)
        return [event async for event in handle.fetch_history_events(rpc_timeout=patience)]
    return []


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Passes over a run that never was, or that the namespace's retention has removed."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
