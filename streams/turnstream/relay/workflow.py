"""The `ToolTrajectory` workflow. Open runs replay this code, so a change must keep their commands."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import msgspec

    from turnstream.model.tool_call import ToolCall
    from turnstream.relay.signals import FORMAT, SIGNAL

# More than the relay can send again, which is the uncommitted records of one partition.
CARRIED_IDS = 2_000
_RUN_SIGNALS = 1_000
_RUN_BYTES = 200_000  # a run's calls are its result, and Temporal warns of a payload over 256 KiB


@dataclass
class Start:
    """A run's input. The relay gives the first two fields; a full run hands on the rest."""

    format: int
    idle_seconds: float
    earlier_calls: int = 0
    seen: list[str] = field(default_factory=list)


@dataclass
class Calls:
    """A run's calls, and how many the runs that it continues had."""

    earlier_calls: int
    calls: list[dict[str, Any]]


@workflow.defn
class ToolTrajectory:
    """One trace's tool calls, in order and without repeats. Its worker needs the `CallIds` interceptor."""

    @workflow.init
    def __init__(self, start: Start) -> None:
        self._kept = Calls(start.earlier_calls, [])
        self._seen = dict.fromkeys(start.seen)
        self._signals = 0
        self._bytes = 0
        self._signalled_at = workflow.time()

    @workflow.run
    async def run(self, start: Start) -> Calls:
        if start.format != FORMAT:  # fails the task and not the run, so a newer worker can take it up
            raise RuntimeError(f"this run has format {start.format}; upgrade the trajectory worker")
        while True:
            # One timer a period: a timer that each signal reset would double the billed actions.
            with suppress(TimeoutError):
                await workflow.wait_condition(self._is_full, timeout=start.idle_seconds)
            if self._is_full():
                total = start.earlier_calls + len(self._kept.calls)
                seen = list(self._seen)[-CARRIED_IDS:]
                workflow.continue_as_new(Start(FORMAT, start.idle_seconds, total, seen))
            if workflow.time() - self._signalled_at >= start.idle_seconds / 2:
                return self._kept

    @workflow.signal(name=SIGNAL)
    def receive(self, argument: Any, call_id: str | None = None) -> None:
        self._signals += 1
        self._signalled_at = workflow.time()
        try:
            call = msgspec.convert(argument, ToolCall)
        except msgspec.ValidationError:  # a stray signal must not fail the run's tasks
            return
        if call_id in self._seen:
            return
        if call_id is not None:
            self._seen[call_id] = None
        self._kept.calls.append(msgspec.structs.asdict(call))
        self._bytes += len(msgspec.json.encode(call))

    @workflow.query
    def calls(self) -> Calls:
        return self._kept

    def _is_full(self) -> bool:
        return (
            self._signals >= _RUN_SIGNALS
            or self._bytes >= _RUN_BYTES
            or workflow.info().is_continue_as_new_suggested()
        )
