"""What `dev --sample` starts with: some weeks of turns, and budgets that fit them on any day."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Any

from turnstream import accounting
from turnstream.demo.sample_weeks import weeks_until
from turnstream.model.events import Event, ModelUsage, Observation, ObservationEvent, Outcome, OutcomeEvent
from turnstream.model.money import NANO_PER_USD
from turnstream.model.tool_call import ToolCall

_BUDGETS = """\
[[budget]]
name = "Each customer"
label = "customer"
period = "month"
amount = {each:.2f}

[[budget]]
name = "Globex's contract"
label = "customer"
value = "globex"
period = "month"
amount = {globex:.2f}

[[budget]]
name = "Runaway turns"
label = "customer"
period = "turn"
amount = 5

[[budget]]
name = "Long research sessions"
label = "feature"
value = "research"
period = "session"
amount = 20

[[budget]]
name = "Hooli's trial, mistyped"
label = "customer"
value = "Hooli"
period = "week"
amount = 50
"""


class Sample:
    def __init__(self, now: datetime) -> None:
        self.records: list[Event | ToolCall] = [*weeks_until(now), *_turn_with_a_late_call(now)]
        spent = _spent_this_month(self.records, now)
        globex = spent.pop("globex")
        # The largest customer is over, and globex is near.
        self.budgets = _BUDGETS.format(
            each=max(0.9 * max(spent.values(), default=0), 1), globex=globex / 0.88
        )


def _turn_with_a_late_call(now: datetime) -> list[Event]:
    """It ends now, so that globex has some spend even in a month's first minutes."""
    envelope: dict[str, Any] = {
        "runtime_job_id": "turn-late-call",
        "session_id": "session-late-call",
        "turn_id": "late-call",
        "generation": 1,
        "labels": {"customer": "globex", "feature": "coding"},
    }
    model: dict[str, Any] = {"model": "gpt-5", "provider": "openai", "context_limit_tokens": 400_000}
    call = Observation("c1", sequence=1, usage=ModelUsage(True, 240_000, 9000, 0, 0, 6000), **model)
    late = Observation("c2", usage=ModelUsage(True, 3000, 200, 0, 0, 0), uncounted=True, **model)
    return [
        ObservationEvent(**envelope, occurred_at=now, observation=call),
        OutcomeEvent(**envelope, occurred_at=now, outcome=Outcome("completed", 1)),
        ObservationEvent(**envelope, occurred_at=now + timedelta(seconds=1), observation=late),
    ]


def _spent_this_month(records: list[Event | ToolCall], now: datetime) -> dict[str, float]:
    """Dollars, by customer."""
    start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    arrivals = [
        (event.runtime_job_id.encode(), event, None, None)
        for event in records
        if not isinstance(event, ToolCall) and (event.occurred_at or now) >= start
    ]
    rules = accounting.Rules(grace_millis=1, idle_millis=1, closed_retention_millis=2, projection="off")
    spent: Counter[str] = Counter()
    for turn in accounting.apply(accounting.MemoryTurns(), arrivals, rules, None, settled_until=1).summaries:
        spent[turn.labels["customer"]] += turn.cost_at_least_nano_usd or 0
    return {customer: nano_usd / NANO_PER_USD for customer, nano_usd in spent.items()}
