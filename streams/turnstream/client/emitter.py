"""An agent process's way to report its turns."""

import pickle
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from turnstream.client import capture as hooks
from turnstream.client.lock import LOCK
from turnstream.client.turns import arguments
from turnstream.client.turns.opening import open_turn
from turnstream.client.turns.state import EmitterState
from turnstream.client.turns.turn import Turn, in_thread
from turnstream.errors import TurnstreamError
from turnstream.providers.fields import name


class Emitter:
    """Make one for the process, and share it among threads, tasks and forked children.

    With `capture`, each model request that is made in a turn is counted by itself. `context_windows` maps
    models' names to their windows in tokens, and `providers` maps hosts to the price table's providers.

    `settings` override the `TURNSTREAM_*` variables, as in `Emitter(brokers="kafka:9092")`, or `url=` for a
    gateway. A bad setting raises `TurnstreamError` here; a broker that is down does not. Records wait for it,
    up to `max_queued_bytes` of them and, if that is given, `max_queued` in number.

    With `strict`, what cannot be recorded raises `RecordingError` and fails its turn, and a turn's end waits
    up to `ack_seconds` for the broker. Otherwise nothing in a turn blocks or raises: see `drops`.

    With `watch_budgets`, `Turn.over_budget` follows the budgets' alerts. With `enforce_budgets`, a turn that
    is over one also gets `LimitExceeded` in place of its next model request.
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
        enforce_budgets: bool = False,
        watch_budgets: bool = False,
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
        loaded = EmitterSettings.load(**settings)
        self._sender = Sender(loaded, max_queued, max_queued_bytes)
        budgets = None
        if enforce_budgets or watch_budgets:
            from turnstream.client.delivery.budget_watch import BudgetWatch

            budgets = BudgetWatch(self._sender)
        options = {
            "context_windows": windows,
            "providers": hosts,
            "strict": strict,
            "ack_seconds": ack_seconds,
        }
        options |= {"enforce_budgets": enforce_budgets, "watch_budgets": watch_budgets}
        self._state = EmitterState(
            sender=self._sender,
            ack_seconds=ack_seconds if strict else None,
            captures=bool(capture),
            windows=windows,
            providers=hosts,
            destination=(loaded.url or loaded.brokers, loaded.observations_topic),
            budgets=budgets,
            enforces_budgets=bool(enforce_budgets),
            recipe=_recipe(options | settings),
        )
        self._sender.on_tick = self._state.release
        if capture:
            self._state.start_capturing()
            hooks.install()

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
        parent: Mapping[str, Any] | None = None,
        max_calls: int | None = None,
        max_tokens: int | None = None,
    ) -> Turn:
        """Starts a turn, which ends when its `with` block is left or at `Turn.end`.

        The job id is made up unless given, and names one attempt: a retry needs a new one. `turn_id`
        defaults to it. `trace_id` defaults to the current OpenTelemetry trace, and else is made up.

        Within an open turn of the same session, which is assumed if `session_id` is left out, this is its
        child: `parent_job_id`, `trace_id` and each label come from there, unless they are given.
        `parent` is another turn's `carrier()`, and makes this its child in the same way.

        Once this turn and its children in this process have made `max_calls` calls or used `max_tokens`,
        `LimitExceeded` is raised in place of their next model request.
        """
        return open_turn(
            self._state,
            session_id=session_id,
            turn_id=turn_id,
            runtime_job_id=runtime_job_id,
            generation=generation,
            labels=labels,
            trace_id=trace_id,
            parent_job_id=parent_job_id,
            carrier=parent,
            max_calls=max_calls,
            max_tokens=max_tokens,
        )

    def flush(self, seconds: float = 10) -> bool:
        """Blocks until every record so far is delivered or dropped. False if that took too long."""
        return self._sender.flush(seconds)

    def close(self, seconds: float = 10) -> None:
        """Flushes for at most that long; the rest count as drops. A process that exits does this itself."""
        self._state.close()
        self._sender.close(seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close)


def _recipe(options: dict[str, Any]) -> bytes | None:
    """For a pool's process: how to hook its libraries, and how to make its Emitter once it needs one."""
    try:
        return pickle.dumps((partial(hooks.install, for_handed_work=True), partial(Emitter, **options)))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
