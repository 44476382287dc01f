"""Turns that are mostly well formed, so that known totals are common and each fault stands alone."""

from hypothesis import strategies as st

from tests.support.events import envelope
from tests.unit.accounting.reference import COUNTS


def mostly(usual, *others):
    return st.sampled_from([usual] * 8 + list(others))


counts = st.sampled_from([1, 7, 30, 400, 5000, 60_000, 0, None, 2**62, 2**63 - 1])
usages = st.fixed_dictionaries(
    {"input_includes_cache": mostly(True, False, False, None), **dict.fromkeys(COUNTS, counts)}
)
causes = mostly(None, "incomplete", "timeout", "rate_limited")
calls = st.fixed_dictionaries(
    {"usage": st.one_of(usages, usages, usages, st.sampled_from([None, {}]))},
    optional={
        "scope": mostly("per_call", None, "provider_snapshot"),
        "sequence": st.none() | st.integers(0, 2),
        "model": st.sampled_from(["a", "b", "é", None]),
        "usage_at_least": mostly(
            None, {"input_includes_cache": False, "input_tokens": 9, "output_tokens": 1}
        ),
        "service_tier": mostly(None, "flex"),
        "finish_reason": st.sampled_from(["stop", "length"]),
        "failure_cause": causes,
        "cache_write_1h_input_tokens": counts,
        "auxiliary": mostly(False, True, True),
        "multi_pass": mostly(False, True),
        "context_limit_tokens": st.sampled_from([1000, 200_000, 0, None]),
    },
)
contexts = st.fixed_dictionaries(
    {},
    optional={
        "occurred_at": st.sampled_from(["1970-01-01T00:00:02Z", "2027-01-01T01:00:00+02:00", None]),
        "trace_id": st.just("trace"),
        "parent_job_id": st.just("parent"),
        "labels": st.sampled_from([{"customer": "acme"}, {"feature": "chat"}, {}]),
    },
)
clashes = st.sampled_from(
    [{"session_id": "x"}, {"turn_id": "x"}, {"generation": 0}, {"trace_id": "x"}, {"parent_job_id": "x"}]
) | st.just({"labels": {"customer": "x"}})


@st.composite
def turns(draw, job, faults=True):
    def event(kind, **payload):
        return envelope(kind, job, **payload, **draw(contexts))

    events = [
        event("model_observation", observation={"id": f"e{number}", **call})
        for number, call in enumerate(draw(st.lists(calls, max_size=5)))
    ]
    count = len(events)
    if draw(st.booleans()):
        events.append(event("context_transform", transform={"id": "e0", "source": "native_window"}))
    ending = {
        "status": draw(mostly("completed", "failed", "failed", "failed", "cancelled", "uncertain")),
        "observation_count": draw(mostly(count, None, count + 1, max(count - 1, 0))) if faults else count,
        "fault_code": draw(mostly(None, "tool_crashed")),
        "failure_cause": draw(causes),
        "reported_usage": draw(st.none() | usages),
    }
    if not events or not faults or draw(mostly(True, False)):
        events.append(event("turn_outcome", outcome=ending))
    match draw(mostly(None, "call", "outcome", "context")) if faults else None:
        case "call":
            events.append(event("model_observation", observation={"id": "e0", **draw(calls)}))
        case "outcome":
            events.append(event("turn_outcome", outcome={**ending, "status": "cancelled"}))
        case "context":
            events.append(draw(st.sampled_from(events)) | draw(clashes))
    return events + draw(st.lists(st.sampled_from(events), max_size=3))
