"""A few weeks of made-up turns, for `dev --sample`."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from turnstream.model.events import (
    Event,
    ModelUsage,
    Observation,
    ObservationEvent,
    Outcome,
    OutcomeEvent,
    Transform,
    TransformEvent,
)
from turnstream.model.tool_call import ToolCall

DAYS = 28

_CUSTOMERS = {
    "acme": 26,
    "globex": 18,
    "initech": 13,
    "umbrella": 10,
    "hooli": 8,
    "northwind": 7,
    "contoso": 5,
    "fabrikam": 3,
    "tailspin": 2,
    "wingtip": 2,
}
_TOOLS = [("files", "search"), ("files", "read"), ("web", "fetch"), ("shell", "run_tests"), ("crm", "lookup")]
_FAILURES = {"timeout": 5, "provider_error": 3, "connection": 2, "content_filtered": 3, "incomplete": 4}
_WITHOUT_COUNTS = ("timeout", "provider_error", "connection")
# Each trace with tool calls is a Temporal workflow, so only the latest sessions have them.
_TOOLS_FOR = timedelta(hours=24)


@dataclass(frozen=True)
class _Model:
    name: str
    provider: str | None
    window: int


_SMALL = _Model("claude-haiku-4-5", "anthropic", 200_000)
_MODELS: dict[str, dict[_Model, float]] = {
    "support": {
        _SMALL: 5,
        _Model("gpt-4.1-mini", "openai", 1_000_000): 4,
        _Model("own-llama", None, 128_000): 0.2,
    },
    "coding": {_Model("claude-sonnet-4-5", "anthropic", 200_000): 7, _Model("gpt-5", "openai", 400_000): 3},
    "research": {
        _Model("claude-opus-4-5", "anthropic", 200_000): 3,
        _Model("gpt-4o", "openai", 128_000): 2,
        _Model("gpt-next-preview", "openai", 400_000): 0.15,  # too new to have a price
    },
}
_TOKENS_ADDED_BY_A_CALL = {"support": 1500, "coding": 7000, "research": 9000}


def weeks_until(now: datetime) -> Iterator[Event | ToolCall]:
    chance = random.Random(7)
    for days_ago in range(DAYS, -1, -1):
        midnight = (now - timedelta(days=days_ago)).replace(hour=0, minute=0, second=0, microsecond=0)
        sessions = (30 - days_ago / 2) * (0.5 if midnight.weekday() > 4 else 1) * chance.uniform(0.85, 1.15)
        for _ in range(round(sessions)):
            start = midnight + timedelta(hours=chance.triangular(0, 24, 13))
            yield from _Session(chance, start, has_tools=now - start < _TOOLS_FOR).turns(until=now)


class _Session:
    def __init__(self, chance: random.Random, start: datetime, *, has_tools: bool) -> None:
        self._chance, self._time, self._has_tools = chance, start, has_tools
        self._id = f"{chance.getrandbits(32):08x}"
        self._feature = self._pick({"support": 5, "coding": 3, "research": 2})
        self._labels = {"customer": self._pick(_CUSTOMERS), "feature": self._feature}
        self._model = self._pick(_MODELS[self._feature])
        self._context = chance.randint(3000, 9000)

    def turns(self, until: datetime) -> Iterator[Event | ToolCall]:
        for number in range(1, self._chance.randint(2, 9)):
            self._time += timedelta(seconds=self._chance.uniform(20, 400))
            if self._time > until - timedelta(minutes=10):
                return
            job = f"{self._id}-{number}"
            if self._feature != "support" and self._chance.random() < 0.15:
                for child in "ab":
                    context, self._context = self._context, 4000
                    yield from self._turn(f"{job}{child}", _SMALL, trace=job, parent=job)
                    self._context = context
            yield from self._turn(job, self._model, trace=job)

    def _turn(
        self, job: str, model: _Model, trace: str, parent: str | None = None
    ) -> Iterator[Event | ToolCall]:
        chance = self._chance
        calls = chance.randint(1, 3 if self._feature == "support" else 9)
        cause = self._pick(_FAILURES) if chance.random() < 0.025 else None
        searches = self._feature == "research" and model.provider == "anthropic"
        for number in range(1, calls + 1):
            cached = self._context if number > 1 or chance.random() < 0.7 else 0
            self._context += int(_TOKENS_ADDED_BY_A_CALL[self._feature] * chance.uniform(0.2, 1.8))
            if self._context > 0.97 * model.window:
                before, self._context, cached = self._context, self._context // 4, 0
                shrunk = Transform(
                    f"t{number}", "native_window", 4 * before, 4 * self._context, chance.randint(20, 90)
                )
                yield TransformEvent(**self._envelope(job, trace, parent), transform=shrunk)
            written = self._context - cached if model.provider == "anthropic" else 0
            usage = ModelUsage(True, self._context, chance.randint(80, 1600), cached, written, 0)
            failure = cause if number == calls else None
            call = Observation(
                f"c{number}",
                sequence=number,
                model=model.name,
                provider=model.provider,
                usage=None if failure in _WITHOUT_COUNTS else usage,
                failure_cause=failure,
                cache_write_1h_input_tokens=0,
                context_limit_tokens=model.window,
                billed_units={"web_searches": 2} if searches and number == 1 else None,
            )
            yield ObservationEvent(**self._envelope(job, trace, parent), observation=call)
            if self._has_tools and number < calls:
                result = self._pick({"ok": 12, "tool_error": 1})
                yield ToolCall(
                    *chance.choice(_TOOLS), result, int(chance.lognormvariate(5, 1.2)), f"trace-{trace}"
                )
        if model is not _SMALL and chance.random() < 0.3:  # a title or a summary, on the side
            calls, usage = (
                calls + 1,
                ModelUsage(True, chance.randint(500, 4000), chance.randint(20, 200), 0, 0, 0),
            )
            aside = Observation(
                "aside", model=_SMALL.name, provider=_SMALL.provider, usage=usage, auxiliary=True
            )
            yield ObservationEvent(**self._envelope(job, trace, parent), observation=aside)
        outcome = Outcome("failed" if cause else "completed", calls, failure_cause=cause)
        yield OutcomeEvent(**self._envelope(job, trace, parent), outcome=outcome)

    def _envelope(self, job: str, trace: str, parent: str | None) -> dict[str, Any]:
        self._time += timedelta(seconds=self._chance.uniform(2, 14))
        return {
            "runtime_job_id": f"turn-{job}",
            "session_id": f"session-{self._id}",
            "turn_id": job,
            "generation": 1,
            "occurred_at": self._time,
            "trace_id": f"trace-{trace}",
            "parent_job_id": parent and f"turn-{parent}",
            "labels": self._labels,
        }

    def _pick(self, weights: dict[Any, Any]) -> Any:
        return self._chance.choices(list(weights), list(weights.values()))[0]
