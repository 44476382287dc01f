"""Made-up turns that are running now, for `dev --sample`."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from turnstream.kafka import clients
from turnstream.kafka.inputs import record_of
from turnstream.model.events import Event, ModelUsage, Observation, ObservationEvent, Outcome, OutcomeEvent
from turnstream.settings import Settings

_CALL_SECONDS = 12
_WINDOW = 200_000


class _Agent(NamedTuple):
    customer: str
    feature: str
    model: str
    calls_so_far: int
    calls_in_all: int


# The first is stuck in a loop, and is already over the budget for one turn.
_AGENTS = (
    _Agent("initech", "research", "claude-opus-4-5", 130, 400),
    _Agent("acme", "coding", "claude-sonnet-4-5", 40, 90),
    _Agent("hooli", "coding", "claude-sonnet-4-5", 12, 45),
    _Agent("umbrella", "support", "claude-haiku-4-5", 3, 20),
)


@contextmanager
def keep_running(settings: Settings) -> Iterator[None]:
    """During the block, a few agents make a call every few seconds, in one long turn after another."""
    stop = threading.Event()
    thread = threading.Thread(target=_run, args=[settings, stop], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(1)


def _run(settings: Settings, stop: threading.Event) -> None:
    producer, agents = clients.producer(settings), [_turns(agent) for agent in _AGENTS]
    due = [next(events) for events in agents]
    while not stop.wait(1):
        for place, events in enumerate(agents):
            while (due[place].occurred_at or datetime.now(UTC)) <= datetime.now(UTC):
                topic, key, value = record_of(settings, due[place])
                producer.produce(topic, value, key)
                due[place] = next(events)
        producer.poll(0)


def _turns(agent: _Agent) -> Iterator[Event]:
    chance = random.Random(agent.customer)
    time = datetime.now(UTC) - timedelta(seconds=_CALL_SECONDS * agent.calls_so_far)
    while True:
        name = f"{chance.getrandbits(32):08x}"
        envelope: dict[str, Any] = {
            "runtime_job_id": f"turn-{name}-1",
            "session_id": f"session-{name}",
            "turn_id": name,
            "generation": 1,
            "labels": {"customer": agent.customer, "feature": agent.feature},
        }
        context = 0
        for number in range(1, agent.calls_in_all + 1):
            time += timedelta(seconds=_CALL_SECONDS * chance.uniform(0.5, 1.5))
            cached = context if context < 0.9 * _WINDOW else 0
            context = (cached or 20_000) + chance.randint(400, 2000)
            call = Observation(
                f"c{number}",
                sequence=number,
                model=agent.model,
                provider="anthropic",
                usage=ModelUsage(True, context, chance.randint(200, 1400), cached, context - cached, 0),
                cache_write_1h_input_tokens=0,
                context_limit_tokens=_WINDOW,
            )
            yield ObservationEvent(**envelope, occurred_at=time, observation=call)
        yield OutcomeEvent(**envelope, occurred_at=time, outcome=Outcome("completed", agent.calls_in_all))
