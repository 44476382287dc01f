"""The demo's turns. Each teaches one rule."""

from typing import Any

from turnstream.model.events import Event, ModelUsage, Observation, ObservationEvent, Outcome, OutcomeEvent
from turnstream.model.tool_call import ToolCall

TRACE_ID = "demo-trace"
WINDOW = 200_000

LESSONS = {
    "plain-sum": "1,200 + 1,500 in and 80 + 120 out. How full is the last call's alone.",
    "resent": "Its one call was delivered three times, and counts once.",
    "no-count": "One call gave no output count: unknown, beside what is certain.",
    "two-models": "One total, and each model's share:",
    "overflow": "The last call did not fit and gave no usage. Unknown is not zero.",
    "snapshot": "An SDK's figures may be cumulative, so they are never added up.",
}

TOOL_CALLS = [
    ToolCall("files", "search", "ok", 41, TRACE_ID),
    ToolCall("files", "read", "ok", 12, TRACE_ID),
    ToolCall("shell", "run_tests", "tool_error", 3180, TRACE_ID),
]


def events() -> list[Event]:
    too_long = "context_window_exceeded"
    return [
        *_turn("plain-sum", [_call("a", 1200, 80), _call("b", 1500, 120)]),
        *_turn("resent", [_call("a", 900, 40)] * 3),
        *_turn("no-count", [_call("a", 2000, 150), _call("b", 2400, None)]),
        *_turn("two-models", [_call("a", 300, 20, model="small"), _call("b", 48_000, 700)]),
        *_turn(
            "overflow", [_call("a", 191_000, 900), _call("b", None, None, failure_cause=too_long)], "failed"
        ),
        *_turn(
            "snapshot",
            [
                _call("a", 5000, 60, scope="provider_snapshot"),
                _call("b", 11_000, 140, scope="provider_snapshot"),
            ],
        ),
    ]


def _call(
    id: str, tokens_in: int | None, tokens_out: int | None, model: str = "large", **more: Any
) -> Observation:
    usage = ModelUsage(True, tokens_in, tokens_out)
    return Observation(id, model=model, usage=usage, context_limit_tokens=WINDOW, **more)


def _turn(job: str, calls: list[Observation], status: Any = "completed") -> list[Event]:
    ids: dict[str, Any] = {"runtime_job_id": job, "session_id": "demo", "turn_id": job, "generation": 1}
    outcome = Outcome(status, observation_count=len({call.id for call in calls}))
    return [
        *(ObservationEvent(**ids, observation=call) for call in calls),
        OutcomeEvent(**ids, outcome=outcome),
    ]
