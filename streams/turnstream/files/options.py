"""What a command asks of a reading of files."""

from collections.abc import Callable
from dataclasses import dataclass, field

from turnstream.model.events import Event, ObservationEvent
from turnstream.model.summary import Summary

Summarizer = Callable[[list[Event]], Summary[int] | None]
"""From all of one turn's events. None if it would refuse one of them."""


@dataclass(frozen=True)
class Options:
    formats: tuple[str, ...]
    now_millis: int
    labels: dict[str, str] = field(default_factory=dict)
    provider: str | None = None
    # The records go to Kafka, so tool calls are wanted, and nothing that a later reading may change.
    to_send: bool = False
    trace_labels: tuple[str, ...] = ()
    # With this, the processes that read logs may give a turn's summary in place of its events.
    summarizer: Summarizer | None = None

    def amend(self, event: Event) -> None:
        """Adds the user's labels and provider. Only an event that was written with a provider keeps it."""
        if self.labels:
            event.labels = event.labels | self.labels if event.labels else self.labels
        if self.provider and isinstance(event, ObservationEvent):
            own = event.observation.provider if "events" in self.formats else None
            event.observation.provider = own or self.provider
