"""An agent process's way to report its turns."""

import os
from collections.abc import Mapping
from typing import Any, Self

from turnstream.client import arguments
from turnstream.client.arguments import identifier
from turnstream.client.forks import LOCK
from turnstream.client.ledger import Ledger, RecordingError
from turnstream.client.turn import Turn, in_thread
from turnstream.errors import TurnstreamError
from turnstream.providers.agents import AgentReader, Recent
from turnstream.providers.codex import Codex
from turnstream.providers.formats import AGENT_READERS


class Emitter:
    """Make one for the process, and share it among threads, tasks and forked children.

    `settings` override the `TURNSTREAM_*` variables, as in `Emitter(brokers="kafka:9092")`. A bad setting
    raises `TurnstreamError` here; a broker that is down does not. At most `max_queued` records wait for it.

    With `strict`, what cannot be recorded raises `RecordingError` and fails its turn, and a turn's end waits
    up to `ack_seconds` for the broker. Otherwise nothing in a turn blocks or raises: see `drops`.
    """

    def __init__(
        self, *, strict: bool = False, max_queued: int = 20_000, ack_seconds: float = 10, **settings: Any
    ) -> None:
        # Kafka's client and the settings take most of the time to import, and only an instance needs them.
        from turnstream.client.sender import Sender
        from turnstream.settings import Settings

        if type(max_queued) is not int or max_queued < 1:
            raise TurnstreamError("max_queued: expected a whole number of at least 1")
        if not (isinstance(ack_seconds, int | float) and 0 < ack_seconds <= 86400):
            raise TurnstreamError("ack_seconds: expected more than 0 seconds and at most a day")
        self._ack_seconds = ack_seconds if strict else None
        self._sender = Sender(Settings.load(**settings), max_queued)
        self._codex_threads = Recent[str, Any]()

    @property
    def drops(self) -> dict[str, int]:
        """How many records this process has lost, by reason."""
        with LOCK:
            return dict(self._sender.losses.drops)

    @property
    def delivered(self) -> int:
        """How many of this process's records the broker has acknowledged."""
        return self._sender.delivered

    def turn(
        self,
        *,
        session_id: str,
        turn_id: str | None = None,
        runtime_job_id: str | None = None,
        generation: int = 0,
        labels: Mapping[str, str] | None = None,
        trace_id: str | None = None,
        parent_job_id: str | None = None,
    ) -> Turn:
        """Starts a turn, which ends when its `with` block is left or at `Turn.end`.

        The job id is made up unless given, and names one attempt: a retry needs a new one. `turn_id`
        defaults to it. `trace_id` defaults to the current OpenTelemetry trace, and else is made up.
        """
        complain = self._complain
        job_id = identifier("runtime_job_id", runtime_job_id, complain) or _made_up_id()
        trace = identifier("trace_id", trace_id, complain) or arguments.current_trace_id() or _made_up_id()
        envelope = {
            "runtime_job_id": job_id,
            "session_id": identifier("session_id", session_id, complain) or job_id,
            "turn_id": identifier("turn_id", turn_id, complain) or job_id,
            "generation": arguments.optional("generation", generation, arguments.whole_number, complain) or 0,
            "trace_id": trace,
            "parent_job_id": identifier("parent_job_id", parent_job_id, complain),
            "labels": arguments.labels(labels, complain),
        }
        receipt = self._sender.new_receipt() if self._ack_seconds else None
        ledger = Ledger(self._sender, envelope, receipt)
        return Turn(self._sender, ledger, job_id, trace, self._ack_seconds, self._new_agent_reader)

    def flush(self, seconds: float = 10) -> bool:
        """Blocks until every record so far is delivered or dropped. False if that took too long."""
        return self._sender.flush(seconds)

    def close(self, seconds: float = 10) -> None:
        """Flushes for at most that long; the rest count as drops. A process that exits does this itself."""
        self._sender.close(seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close)

    def _complain(self, problem: str) -> None:
        if self._ack_seconds:
            raise RecordingError(f"cannot start a turn: {problem}")
        self._sender.losses.warn(f"ignores part of a turn: {problem}")

    def _new_agent_reader(self, format: str) -> AgentReader:
        # Codex reports a thread's running total, so each turn needs to know where the last one ended.
        return Codex(self._codex_threads) if format == "codex" else AGENT_READERS[format]()


def _made_up_id() -> str:
    return os.urandom(16).hex()
