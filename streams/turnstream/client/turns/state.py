"""What all of one Emitter's turns have in common."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from turnstream.client.lock import LOCK
from turnstream.providers.agents import Recent
from turnstream.recording.requests import RecentRequests, Requests

if TYPE_CHECKING:
    from turnstream.client.delivery.budget_watch import BudgetWatch
    from turnstream.client.delivery.sender import Sender

capturing: tuple["EmitterState", ...] = ()
"""The open Emitters that capture. Replaced whole, so that it can be read without the lock."""
expects_handed_work = False
"""This is a pool's process, where capture is wanted before there is an Emitter."""


@dataclass(eq=False)
class EmitterState:
    sender: "Sender"
    # With it, turns are strict.
    ack_seconds: float | None
    captures: bool
    windows: dict[str, int]
    providers: dict[str, str]
    # Emitters with the same one add to the same sums.
    destination: object
    budgets: "BudgetWatch | None"
    enforces_budgets: bool
    # Two pickled functions, by which another process installs the hooks and makes a like Emitter.
    recipe: bytes | None

    recent_requests: RecentRequests = field(default_factory=RecentRequests)
    codex_threads: Recent[str, Any] = field(default_factory=Recent)
    # The turns that hold captured calls, each with the way to run a step on it.
    holding: dict[Requests, Callable[..., None]] = field(default_factory=dict)
    # A signal handler or a finalizer can call us while a recorder is half changed. Its step waits here.
    is_busy: bool = False
    waiting: deque[Callable[[], None]] = field(default_factory=deque)
    has_warned_of_outside_call: bool = False

    def start_capturing(self) -> None:
        global capturing
        with LOCK:
            capturing += (self,)

    def close(self) -> None:
        global capturing
        with LOCK:
            capturing = tuple(one for one in capturing if one is not self)
        if self.budgets:
            self.budgets.close()

    def provider_at(self, host: str) -> str | None:
        """Whom the user has named for a host, which may have a port."""
        return self.providers.get(host) or self.providers.get(host.rpartition(":")[0])

    def release(self, everything: bool) -> None:
        """Sends the captured calls that have been held long enough."""
        now = None if everything else datetime.now(UTC)
        with LOCK:
            for idle in [requests for requests in list(self.holding) if not requests.held]:
                self.holding.pop(idle, None)  # or a turn that is never ended would be kept for good
            due = [one for one in list(self.holding.items()) if now is None or one[0].has_held_long(now)]
        for requests, run in due:
            run(requests.release, now)
