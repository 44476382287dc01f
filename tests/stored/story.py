"""The events that each stored format was recorded from. Changing them would orphan the recordings."""

from tests.support.events import observation, outcome, priced, transform, turn, usage

CENTURY_SECONDS = 100 * 365 * 86400  # so that no deadline passes while the recordings are in use
RECORDED_AT = 1_700_000_000_000

EVERY_FIELD = observation(
    "open",
    "full",
    usage=usage(
        1000, 50, cache_read_input_tokens=600, cache_write_input_tokens=100, reasoning_output_tokens=5
    ),
    scope="per_call",
    sequence=7,
    model="large",
    service_tier="flex",
    finish_reason="length",
    failure_cause="incomplete",
    cache_write_1h_input_tokens=40,
    context_limit_tokens=4000,
    context_window_source="provider_reported",
    history_messages=1,
    history_bytes=2,
    model_messages=3,
    model_messages_bytes=4,
    estimated_input_tokens=5,
) | {"labels": {"customer": "acme"}, "trace_id": "trace", "parent_job_id": "parent"}

EVENTS = [
    EVERY_FIELD,
    observation("open", "side", model="small", auxiliary=True, multi_pass=True),
    transform(
        "open",
        "t",
        "tool_output_artifact",
        before_bytes=9,
        after_bytes=1,
        dropped_messages=0,
        artifact_sha256="a" * 64,
    ),
    *turn("long-open", 70)[:-1],
    *turn("closed", 2),
    *turn("long-closed", 70),
    outcome("in-grace", 1, "failed", fault_code="code", failure_cause="timeout", reported_usage=usage()),
    *(observation("overflowed", str(number), 2**63 - 1) for number in range(3)),
]

ENDINGS = [
    outcome("open", 2),
    outcome("long-open", 70),
    observation("in-grace", "a"),
    outcome("overflowed", 3),
]

# From format 2 on, which keeps prices.
PRICED_EVENTS = [
    priced("priced", "plain"),
    priced("priced", "extras", price_context={"processing": "batch"}, billed_units={"web_searches": 2})
    | {"occurred_at": "2027-01-01T00:00:00Z"},
    priced("bounded", "cut", usage=None, usage_at_least=usage(50, None, input_includes_cache=False)),
    priced("unpriced", "new", model="next-year"),
    priced("priced-closed", "a"),
    outcome("priced-closed", 1),
]
PRICED_ENDINGS = [outcome("priced", 2), outcome("bounded", 1), outcome("unpriced", 1)]

# From format 3 on, which keeps lines.
LINE_EVENTS = [
    priced("lines", "plain") | {"occurred_at": "2026-12-31T23:59:59Z"},
    priced("lines", "long", 300_000, 0) | {"occurred_at": "2027-01-01T00:00:00Z"},
    priced("lines", "stated", provider="openrouter", stated_cost_nano_usd=7),
    priced("disputed", "a"),
    priced("disputed", "b", model="claude-haiku-4-5"),
    outcome("disputed", 3, last_call={"id": "b", "model": "at-the-end"}),
]
LINE_REPEATS = [priced("disputed", "a", provider="google")]
LATE_EVENTS = [priced("priced-closed", "late", uncounted=True)]
LINE_ENDINGS = [outcome("lines", 3), priced("disputed", "c", model="claude-haiku-4-5")]
