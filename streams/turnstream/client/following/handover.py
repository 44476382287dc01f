"""A job that a turn has handed to another process. Its calls form a child turn, opened at the first."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from turnstream.client.lock import LOCK
from turnstream.client.turns import carriers, current, state
from turnstream.client.turns.opening import open_turn
from turnstream.client.turns.state import EmitterState
from turnstream.client.turns.turn import Turn

# Where a job system's message has the carrier.
KEY = "turnstream"


def _latest_emitter() -> EmitterState | None:
    return state.capturing[-1] if state.capturing else None


class Handover(current.Binding):
    """Hides whatever turn the process was in. It is a block, or else call `begin` and `end`."""

    is_borrowed = True

    def __init__(self, carrier: object, emitter: Callable[[], EmitterState | None] = _latest_emitter) -> None:
        super().__init__()
        self.remote_parent = carriers.parent_in(carrier)
        self._carrier, self._emitter = carrier, emitter
        self._child: Turn | None = None

    def begin(self) -> None:
        self._token = current.variable.set(self)

    def end(self, error: BaseException | None) -> None:
        self.finish()
        with suppress(ValueError):  # it began in another context
            current.variable.reset(self._token)
        if self._child:
            self._child.__exit__(type(error) if error else None, error, None)

    def find_turn(self, for_call: bool) -> None:
        if self.remote_parent and not (self._child or self.done()) and (emitter := self._emitter()):
            with LOCK:
                if self._child is None:
                    self._child = child = open_turn(emitter, carrier=self._carrier)
                    child._writer.was_current = True
                    self.outer = current.Binding(child._writer, child)

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end(error)


def to_hand_over() -> tuple[Mapping[str, str], EmitterState | None] | None:
    """The carrier of the turn that the running code works for, and its Emitter if it is in this process."""
    head = current.handed_on()
    for binding in current.chain(head):
        if (writer := binding.writer) and writer.state.captures:
            return (carriers.carrier_of(writer.envelope), writer.state) if writer.takes_calls() else None
        if binding.remote_parent:  # so the steps of a chain are all children of one turn
            return carriers.carrier_of(binding.remote_parent), None
    return None
