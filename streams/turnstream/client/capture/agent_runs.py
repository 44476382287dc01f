"""An agent SDK's program makes its calls where capture cannot see them, but reports what they add up to."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec.structs import replace

from turnstream.client.capture import calls
from turnstream.client.signals import raise_if_from_handler
from turnstream.client.turns.writer import TurnWriter
from turnstream.model.events import Observation
from turnstream.providers.agents import Report
from turnstream.providers.hosts import provider_at
from turnstream.recording.unread import Sign

# An SDK is starting its program, which does nothing until it is prompted.
is_launching = ContextVar("turnstream_launching", default=False)


@contextmanager
def launching() -> Iterator[None]:
    token = is_launching.set(True)
    try:
        yield
    finally:
        is_launching.reset(token)


@contextmanager
def harmlessly() -> Iterator[None]:
    """The turn has no total already, so a fault in here costs only a lower bound."""
    try:
        yield
    except Exception as fault:
        raise_if_from_handler(fault)


def prompted(sdk: str) -> list[TurnWriter]:
    """Before a prompt is sent. Gives the turns that its run is for."""
    cause = f"it ran {sdk}, whose figures are only a lower bound; `turnstream reconcile` shows what they lack"
    writers = calls.note_unread(Sign(cause, is_of_agent=True))
    for writer in writers:
        writer.matcher.follows_agent = True
    return writers


def send_bounds(writers: list[TurnWriter], reports: Iterable[Report], base_url: str | None = None) -> None:
    """`base_url` is where the program sends its requests, if that is not its provider's usual host."""
    for _, bound in reports:
        if isinstance(bound, Observation) and bound.scope == "per_call":
            for writer in writers:
                if base_url:
                    named = writer.state.provider_at(base_url.partition("//")[2].partition("/")[0].lower())
                    bound = replace(bound, provider=named or provider_at(base_url))
                writer.run_quietly(writer.matcher.add_bound, bound)
