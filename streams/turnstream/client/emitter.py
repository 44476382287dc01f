"""An agent process's way to report its turns."""

import os
from collections.abc import Mapping
from typing import Any, Self

from turnstream.client import arguments, captured, current
from turnstream.client.arguments import identifier
from turnstream.client.lock import LOCK
from turnstream.client.turn import Turn, in_thread
from turnstream.client.turn_writer import RecordingError, Shared, TurnWriter
from turnstream.errors import TurnstreamError
from turnstream.providers.fields import name


class Emitter:
    """Make one for the process, and share it among threads, tasks and forked children.

    With `capture`, each model request that is made in a turn is counted by itself. `context_windows` maps
    models' names to their windows in tokens, and `providers` maps hosts to the price table's providers.

    `settings` override the `TURNSTREAM_*` variables, as in `Emitter(brokers="kafka:9092")`. A bad setting
    raises `TurnstreamError` here; a broker that is down does not. Records wait for it, up to
    `max_queued_bytes` of them and, if that is given, `max_queued` in number.

    With `strict`, what cannot be recorded raises `RecordingError` and fails its turn, and a turn's end waits
    up to `ack_seconds` for the broker. Otherwise nothing in a turn blocks or raises: see `drops`.
    """

    def __init__(
        self,
        *,
        capture: bool = True,
        context_windows: Mapping[str, int] | None = None,
        providers: Mapping[str, str] | None = None,
        strict: bool = False,
        max_queued: int | None = None,
        max_queued_bytes: int = 100_000_000,
        ack_seconds: float = 10,
        **settings: Any,
    ) -> None:
        # Kafka's client and the settings take most of the time to import, and only an instance needs them.
        from turnstream.client.delivery.sender import Sender
        from turnstream.settings import EmitterSettings

        if not (isinstance(ack_seconds, int | float) and 0 < ack_seconds <= 86400):
            raise TurnstreamError("ack_seconds: expected more than 0 seconds and at most a day")
        windows = arguments.table(
            "context_windows", context_windows, arguments.whole_number, "models to whole numbers above 0"
        )
        hosts = arguments.table("providers", providers, name, "hosts to providers, such as openai")
        if any("/" in host for host in hosts):
            raise TurnstreamError("providers: expected hosts, such as llm.example.com, rather than URLs")
        hosts = {host.lower(): provider for host, provider in hosts.items()}
        self._sender = Sender(EmitterSettings.load(**settings), max_queued, max_queued_bytes)
        self._shared = Shared(self._sender, ack_seconds if strict else None, bool(capture), windows, hosts)
        self._sender.on_tick = self._shared.release
        if capture:
            captured.start(self._shared)

    @property
    def drops(self) -> dict[str, int]:
        """How many records this process has lost, by reason."""
        with LOCK:
            return dict(self._sender.losses.drops)

    @property
    def delivered(self) -> int:
        """How many of this process's records the broker has acknowledged."""
        return self._sender.delivered

    @property
    def lost_turns(self) -> int:
        """How many of this process's turns have lost their outcome."""
        return self._sender.losses.lost_turns

    def turn(
        self,
        *,
        session_id: str | None = None,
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

        Within an open turn of the same session, which is assumed if `session_id` is left out, this is its
        child: `parent_job_id`, `trace_id` and each label come from there, unless they are given.
        """
        complain = self._complain
        session = identifier("session_id", session_id, complain)
        parent = self._parent(session) if session or session_id is None else None
        inherited = parent.envelope if parent else {}
        if session_id is None and parent is None:
            self._sender.losses.warn("makes up a session for a turn: only a child can leave out session_id")
        job_id = identifier("runtime_job_id", runtime_job_id, complain) or _made_up_id()
        trace = identifier("trace_id", trace_id, complain) or inherited.get("trace_id")
        envelope = {
            "runtime_job_id": job_id,
            "session_id": session or inherited.get("session_id") or job_id,
            "turn_id": identifier("turn_id", turn_id, complain) or job_id,
            "generation": arguments.optional("generation", generation, arguments.whole_number, complain) or 0,
            "trace_id": trace or arguments.current_trace_id() or _made_up_id(),
            "parent_job_id": identifier("parent_job_id", parent_job_id, complain)
            or inherited.get("runtime_job_id"),
            "labels": arguments.labels(labels, inherited.get("labels"), complain),
        }
        return Turn(TurnWriter(self._shared, envelope, parent))

    def flush(self, seconds: float = 10) -> bool:
        """Blocks until every record so far is delivered or dropped. False if that took too long."""
        return self._sender.flush(seconds)

    def close(self, seconds: float = 10) -> None:
        """Flushes for at most that long; the rest count as drops. A process that exits does this itself."""
        captured.stop(self._shared)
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
        if self._shared.ack_seconds:
            raise RecordingError(f"cannot start a turn: {problem}")
        self._sender.losses.warn(f"ignores part of a turn: {problem}")

    def _parent(self, session: str | None) -> TurnWriter | None:
        for binding in current.chain(current.innermost()):
            turn = binding.turn
            if turn and turn._writer.shared is self._shared and session in (None, turn.session_id):
                return None if turn.ended else turn._writer
        return None


def _made_up_id() -> str:
    return os.urandom(16).hex()
